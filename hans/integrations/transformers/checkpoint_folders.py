"""The Trainer's checkpoint folders, which are compressed under their own names."""

import os
import re
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path

from hans.core.errors import CorruptDataError, HansError, ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.container.batches import Options
from hans.files.container.records import SUFFIX
from hans.files.converting import convert
from hans.files.folders.claiming import discard, is_marked, locked
from hans.files.folders.manifest import Kind, Manifest, read_manifest
from hans.files.folders.names import MANIFEST
from hans.files.io.roots import is_marked_solid
from hans.files.solid.debts import Debts, containers_under, real
from hans.files.solid.recoding import release
from hans.files.solid.removal import remove_members
from hans.files.solid.series import open_series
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
            way = " (with `hans remove`, for others depend on them)" * is_marked_solid(real(folder).parent)
            raise CorruptDataError(
                f"{folder} holds two saves, as {plain.name} differs from {file.name}: "
                f"to resume from the plain one, remove the folder's *{SUFFIX} files{way} and {MANIFEST}"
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


def compress(folder: Path, settings: Settings, solid: bool = False) -> None:
    """The plain files go once their containers have been read back. The name never holds a part of each."""
    staged = folder.with_name(f".{folder.name}{_STAGED}")
    with locked(folder.parent, folder):
        twins = [file for file in containers(folder) if file.with_suffix("").is_file()]
        if (manifest := read_manifest(folder)) and not twins:
            return  # another node has done it
        run = real(folder.parent)
        if is_marked_solid(run) and (going := set(containers_under(real(folder)))):
            release(Debts(containers_under(run)), going, settings.options, _lends(run))
        _drop_earlier_save(folder, manifest, twins)
        discard(staged)
        try:
            others = [other for other in _oldest_first(run) if other.name != folder.name]
            series = solid and open_series(run, others, _has_weights)
            convert(Action.COMPRESS, folder, staged, settings, remove_source=True, solid=series)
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
            if _NAME.fullmatch(name := leftover.name.lstrip(".").partition(".")[0]) and (
                (run / name).is_dir() or is_marked_solid(run)
            ):
                discard(leftover)


def rotate(run: Path, limit: int | None, keep: list[Path], threads: int | None = None) -> None:
    """The oldest go first, as in the Trainer, but only those that are named exactly as it names them."""
    if not limit or limit < 0:
        return
    folders, kept = _oldest_first(run), {folder.resolve() for folder in keep}
    going = [folder for folder in folders if folder.resolve() not in kept][: max(len(folders) - limit, 0)]
    if not is_marked_solid(run):
        for folder in going:
            shutil.rmtree(folder, ignore_errors=True)
    elif going:
        try:
            remove_members(run, [folder.name for folder in going], Options(threads), _lends(real(run)))
        except (HansError, OSError) as error:  # the next save tries again
            warnings.warn(f"{going[0]} could not be removed, and is kept: {error}", stacklevel=2)


def _oldest_first(run: Path) -> list[Path]:
    """In a solid run, a folder's own time is that of its last recoding."""

    def saved_at(entry: tuple[int, Path]) -> tuple[int, int]:
        state = entry[1] / "trainer_state.json"
        return (state if is_marked_solid(run) and state.is_file() else entry[1]).stat().st_mtime_ns, entry[0]

    return [folder for _, folder in sorted(_numbered(run).items(), key=saved_at)]


def _has_weights(name: str) -> bool:
    """An optimizer's moments gain next to nothing from a base, and generators' states nothing at all."""
    return not re.search("optim|rng_state|scheduler|scaler|training_args", name)


def _lends(run: Path) -> Callable[[Path], bool]:
    def lends(path: Path) -> bool:
        folder, _, name = path.relative_to(run).as_posix().partition("/")
        return bool(_NAME.fullmatch(folder)) and _has_weights(name)

    return lends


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
