"""Notices weights that were saved into a compressed folder, which its containers would hide."""

from pathlib import Path

from hans.core.errors import ParameterError
from hans.files.folders.names import find_entry, restored_name
from hans.files.transfer import Action, Settings, Transfer


def is_compressed(file: Path) -> bool:
    return restored_name(file.name) is not None


def check_twin(root: Path, name: str, file: Path, settings: Settings) -> None:
    """The original `name` may lie beside its container, `file`, only if that restores to the same bytes."""
    twin = find_entry(root, name)
    if not twin or twin == file or not twin.is_file():
        return
    if not Transfer(Action.DECOMPRESS, file, twin).is_done(settings):
        raise two_models(file, twin)


def two_models(compressed: Path, plain: Path) -> ParameterError:
    return ParameterError(
        f"{compressed} and {plain} are not known to hold the same weights, as after save_pretrained into a "
        "compressed folder: move away the files of the model that you do not mean"
    )
