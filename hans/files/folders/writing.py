"""A folder becomes a folder: weight files gain the suffix, and the rest are copied as they are."""

import errno
import os
import warnings
from pathlib import Path

from hans.core.errors import ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files import formats
from hans.files.folders.names import WEIGHT_SUFFIXES, restored_name
from hans.files.records import SUFFIX
from hans.files.sources import open_source
from hans.files.transfer import Action, Settings, Transfer
from hans.files.walk import Tree, walk


def transfer_folder(
    action: Action, source: Path, target: Path, settings: Settings
) -> tuple[Tree, list[Transfer]]:
    """Files that an earlier run finished are checked against their sources, and skipped."""
    tree = walk(source)
    for folder in tree.folders:
        if Path(os.path.realpath(target)).is_relative_to((source / folder).resolve()):
            raise ParameterError(f"{target} lies within the source, {source / folder}")
    transfers = [_plan(action, source, target, file) for file in tree.files]
    _check_names([target / folder for folder in tree.folders], transfers, settings)
    _check_leftovers(target, transfers, settings.overwrite)
    pending = []
    for transfer in transfers:
        if settings.overwrite or not os.path.lexists(transfer.target):
            pending.append(transfer)
        elif transfer.target.is_file() and transfer.is_done(settings):
            settings.files_skipped += 1
            settings.bytes_read += transfer.source.stat().st_size
            settings.bytes_written += transfer.target.stat().st_size
            settings.options.progress(transfer.source.stat().st_size)
        else:
            raise FileExistsError(errno.EEXIST, "File exists, with other contents", str(transfer.target))
    for folder in tree.folders:
        (target / folder).mkdir(exist_ok=True, mode=(source / folder).stat().st_mode & 0o777 | 0o700)
        sync_folder((target / folder).resolve().parent)
    _remove_abandoned(source, target, pending)
    for transfer in pending:
        transfer.run(settings)
    return tree, transfers


def remove_tree(root: Path, tree: Tree) -> None:
    """Removes what `tree` lists and nothing else. A link goes, and what it points to stays."""
    if root.is_symlink():
        root.unlink()
        return
    root = root.resolve()
    links = {folder for folder in tree.folders if (root / folder).is_symlink()}
    for entry in [*tree.files, *reversed(tree.folders)]:
        if links.isdisjoint(entry.parents):
            path = root / entry
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def _plan(action: Action, source: Path, target: Path, file: Path) -> Transfer:
    name: str | None = restored_name(file.name)
    if action is Action.COMPRESS:
        with open_source(source / file) as opened:
            is_weights = file.name.lower().endswith(WEIGHT_SUFFIXES) or formats.detect(opened)
        name = file.name + SUFFIX if is_weights else None
    if name is None:
        return Transfer(Action.COPY, source / file, target / file)
    return Transfer(action, source / file, target / file.with_name(name), file.as_posix())


def _remove_abandoned(source: Path, target: Path, pending: list[Transfer]) -> None:
    """The partial files that a killed run left of these targets."""
    stems = {(transfer.target.parent, f".{transfer.target.name[:48]}") for transfer in pending}
    for folder in {folder for folder, _ in stems}:
        for partial in folder.glob(f".*{PARTIAL_SUFFIX}"):
            stem = partial.name.removesuffix(PARTIAL_SUFFIX).rpartition(".")[0]
            if (folder, stem) in stems and not (source / partial.relative_to(target)).exists():
                partial.unlink()


def _check_names(folders: list[Path], transfers: list[Transfer], settings: Settings) -> None:
    taken, sources = set(folders), {transfer.source.resolve() for transfer in transfers}
    for transfer in transfers:
        if transfer.target in taken:
            raise ParameterError(f"{transfer.source} and another entry would both become {transfer.target}")
        if Path(os.path.realpath(transfer.target)) in sources:
            raise ParameterError(f"{transfer.target} is one of the source's files")
        taken.add(transfer.target)
        transfer.check_safe(settings)


def _check_leftovers(target: Path, transfers: list[Transfer], overwrite: bool) -> None:
    """Weights from an earlier model would be loaded in place of this one's, or mixed with them."""
    expected = {transfer.target for transfer in transfers}
    for folder in sorted({target, *(path.parent for path in expected)}):
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if path in expected or not path.name.lower().endswith(WEIGHT_SUFFIXES) or path.is_dir():
                continue
            if not overwrite:
                raise FileExistsError(errno.EEXIST, "File exists, and is not from this source", str(path))
            warnings.warn(f"{path} is not from this source, and was left where it is", stacklevel=2)
