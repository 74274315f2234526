"""The Trainer's checkpoint folders, which are compressed under their own names."""

import os
import re
import shutil
from pathlib import Path

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.container.records import SUFFIX
from hans.files.converting import convert
from hans.files.folders.claiming import discard, is_marked, locked
from hans.files.folders.manifest import Kind, Manifest, read_manifest
from hans.files.folders.names import MANIFEST
from hans.files.transfer import Action, Settings, Transfer

_NAME = re.compile(r"checkpoint-([0-9]+)")
_STAGED = ".hans-staged"  # a folder with this ending is hidden too, so that the Trainer does not count it


def latest(run: Path) -> Path | None:
    """Unlike the Trainer's own search, this sees a `checkpoint-3.hans` too."""
    found = _numbered(run, SUFFIX) | _numbered(run)
    return found[max(found)] if found else None


def containers(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob(f"*{SUFFIX}") if file.is_file())


def check_one_save(folder: Path, settings: Settings) -> None:
    """A Trainer that comes to a step again writes plain files beside the containers of the earlier save."""
    for file in containers(folder):
        plain = file.with_suffix("")
        if plain.is_file() and not Transfer(Action.DECOMPRESS, file, plain).is_done(settings):
            raise CorruptDataError(
                f"{folder} holds two saves, as {plain.name} differs from {file.name}: "
                f"to resume from the plain one, remove the folder's *{SUFFIX} files and {MANIFEST}"
            )


def check_base(base: Path, run: Path) -> None:
    run = run.resolve()
    for path in (base.resolve(), base.absolute().parent.resolve() / base.name):
        is_checkpoint = any(
            part.parent == run and _NAME.fullmatch(part.name) for part in (path, *path.parents)
        )
        if is_checkpoint or run.is_relative_to(path) or (path.parent == run and path.is_file()):
            raise ParameterError(
                f"the base {base} may be overwritten or deleted by training into {run}, and every checkpoint "
                "would be lost with it: keep the base in a folder apart"
            )


def compress(folder: Path, settings: Settings) -> None:
    """The plain files go once their containers have been read back. The name never holds a part of each."""
    staged = folder.with_name(f".{folder.name}{_STAGED}")
    with locked(folder.parent, folder):
        twins = [file for file in containers(folder) if file.with_suffix("").is_file()]
        if (manifest := read_manifest(folder)) and not twins:
            return  # another node has done it
        _drop_earlier_save(folder, manifest, twins)
        discard(staged)
        try:
            convert(Action.COMPRESS, folder, staged, settings, remove_source=True)
        finally:
            _settle(staged)


def recover(run: Path) -> None:
    """Finishes, or undoes, what a kill interrupted."""
    if not any(run.glob(".*checkpoint-*.hans-*")):
        return
    with locked(run, run):
        for staged in list(run.glob(f".checkpoint-*{_STAGED}")):
            _settle(staged)
        for leftover in list(run.glob(f".*checkpoint-*{PARTIAL_SUFFIX}")):
            if _NAME.fullmatch(name := leftover.name.lstrip(".").partition(".")[0]) and (run / name).is_dir():
                discard(leftover)


def rotate(run: Path, limit: int | None, keep: list[Path]) -> None:
    """The oldest go first, as in the Trainer, but only those that are named exactly as it names them."""
    if not limit or limit < 0:
        return
    folders = sorted(_numbered(run).items(), key=lambda entry: (entry[1].stat().st_mtime_ns, entry[0]))
    kept = {folder.resolve() for folder in keep}
    others = [folder for _, folder in folders if folder.resolve() not in kept]
    for folder in others[: max(len(folders) - limit, 0)]:
        shutil.rmtree(folder, ignore_errors=True)


def _numbered(run: Path, suffix: str = "") -> dict[int, Path]:
    paths = (path for path in run.glob(f"checkpoint-*{suffix}") if path.is_dir())
    return {
        int(match[1]): path for path in paths if (match := _NAME.fullmatch(path.name.removesuffix(suffix)))
    }


def _settle(staged: Path) -> None:
    folder = staged.with_name(staged.name[1:].removesuffix(_STAGED))
    if os.path.lexists(folder) or is_marked(staged):
        discard(staged)
    elif staged.is_dir():
        staged.rename(folder)
        sync_folder(folder.parent)


def _drop_earlier_save(folder: Path, manifest: Manifest | None, twins: list[Path]) -> None:
    """As the Trainer would have written over its plain files."""
    if manifest:
        for member in manifest.members.values():
            if manifest.holder(member).kind is Kind.CONTAINER:
                (folder / manifest.stored_name(member)).unlink(missing_ok=True)
        (folder / MANIFEST).unlink()
    for file in twins:  # which may have been compressed by hand
        file.unlink(missing_ok=True)
