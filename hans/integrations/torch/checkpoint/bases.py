"""What a save checks of its base: that it is not about to destroy it, and that it is still there."""

import os

from hans.core.errors import CorruptDataError, MismatchError, ParameterError
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import INDEX_NAME
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint


def open_base(chain: list[Folder], target: Folder) -> StoredCheckpoint:
    *earlier, base = chain
    if not base.system.is_same_as(target.system):
        raise ParameterError(f"base {base} must be on the same file system as {target}")
    try:
        checkpoint = StoredCheckpoint(base, earlier)
    except (FileNotFoundError, CorruptDataError) as error:
        raise type(error)(f"the base of {target} cannot be used: {error}") from error
    checkpoint.chain()
    return checkpoint


def refuse_to_replace(base: StoredCheckpoint, target: Folder, marker: str) -> None:
    """`marker` is a new file in `target`: it shows the folder under any other name, on any file system."""
    for needed in base.chain():
        homes = [needed.folder]
        if needed.folder.is_local:  # its files may be links
            paths = map(needed.folder.path_of, [INDEX_NAME, *needed.index.files()])
            folders = {os.path.dirname(os.path.realpath(path)) for path in paths}
            homes += [Folder(needed.folder.system, folder) for folder in folders]
        if any(home.exists(marker) for home in homes):
            raise ParameterError(
                f"saving to {target} would replace {needed.folder}, which it needs as a base"
            )


def check_unchanged(base: StoredCheckpoint, target: Folder, used_ids: set[str | None]) -> None:
    """`used_ids` identify the saves that the ranks took for the base."""
    problem = f"the base {base.folder} changed while {target} was being saved"
    try:
        now = StoredCheckpoint(base.folder, base.base_folders)
        now.check_whole()
    except (FileNotFoundError, CorruptDataError, MismatchError) as error:
        raise MismatchError(f"{problem}: {error}") from error
    if used_ids | {base.index.save_id} != {now.index.save_id}:
        raise MismatchError(problem)
