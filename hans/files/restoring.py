"""restored: the original file or folder for a while, for tools that need a path."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from hans.core.errors import missing
from hans.core.pending_file import is_path
from hans.files.container import records
from hans.files.container.base import open_base
from hans.files.container.base_links import BaseLike
from hans.files.container.batches import Options
from hans.files.container.in_place import Container
from hans.files.container.scattering import scatter
from hans.files.container.unpacking import unpack
from hans.files.folders.names import restored_name
from hans.files.io.locations import located
from hans.files.io.sources import UNNAMED, FileSource, PathLike, PathOrFile, Source, name_of, open_source
from hans.files.io.urls import StorageOptions, Url, for_base
from hans.files.room import Room
from hans.files.transfer import Action, Settings, Transfer

_SMALL = 1 << 20  # configs and code up to this size are real files, for loaders that resolve links
_PIPE_STEP = 64 << 20  # a pipe does not tell its size, so room is asked for in such steps


@contextmanager
def restored(
    source: PathOrFile,
    *,
    base: BaseLike | None = None,
    dir: PathLike | None = None,
    threads: int | None = None,
    storage_options: StorageOptions = None,
) -> Iterator[Path]:
    """The path of a compressed file's or folder's original, which lasts until the block ends.

    It is in memory on Linux, or else under `dir`. It is removed even if the process is killed, along with
    whatever was written to it. Too little room is refused beforehand.
    """
    if source is None:
        raise missing("source")
    with Room(dir) as room:
        with (
            located(source, storage_options) as reached,
            open_base(for_base(base, source, storage_options), threads, delta=reached) as opened,
        ):
            path = restore(room, reached, Settings(base=opened, options=Options(threads)))
        yield path


def restore(room: Room, source: Any, settings: Settings) -> Path:
    """Under the original's name, since tools go by its suffix."""
    is_folder = is_path(source) and os.path.isdir(source)
    name = source.last_name if isinstance(source, Url) else os.path.basename(os.path.abspath(name_of(source)))
    path = room.path / (
        "original" if name in ("", ".", "..", UNNAMED, "<stdin>") else restored_name(name) or name
    )
    if is_folder:
        _restore_folder(room, Path(source), path, settings)
    else:
        restore_file(room, source, path, settings)
    return path


def original_size(container: Any) -> int:
    with open_source(container) as file:
        return Container(file, None, 1).size


def restore_file(room: Room, container: Any, path: Path, settings: Settings) -> None:
    """To a path within the room."""
    with open_source(container) as source:
        listed = None if source.size is None else Container(source, None, 1)
        room.check_fits(source.name, size := listed.size if listed else 0)
        with room.create(path) as file:
            # A delta, a repeat and a download are served better in order. So is one thread, whose
            # writes then go on behind it.
            is_simple = isinstance(source, FileSource) and not records.read_flags(source)
            if listed and is_simple and settings.options.threads != 1:
                scatter(listed, file.fileno(), settings.options)
            else:
                _unpack_within(room, size, source, file, settings)
        _take_status(path, source)


def _unpack_within(room: Room, allowed: int, source: Source, file: IO[bytes], settings: Settings) -> None:
    def write(data: memoryview) -> None:
        nonlocal allowed
        if file.tell() + len(data) > allowed:
            room.check_fits(source.name, step := max(len(data), _PIPE_STEP), files=0)
            allowed = file.tell() + step
        file.write(data)
        file.flush()

    unpack(source, write, settings.base, settings.options, written=FileSource(file, source.name, owned=False))


def _restore_folder(room: Room, folder: Path, root: Path, settings: Settings) -> None:
    from hans.files.folders.manifest import FILES, LINKS, Kind
    from hans.files.folders.members import joined
    from hans.files.folders.writing import plan_restoring

    plan = plan_restoring(folder, settings)
    if plan.faults:  # a part of a model must not pass for the whole
        raise joined(plan.faults)
    sizes = {
        member.name: (original_size if member.kind is Kind.CONTAINER else os.path.getsize)(
            plan.sources[member.name]
        )
        for member in plan.members(*FILES)
    }
    small = {member.name for member in plan.members(Kind.COPY) if sizes[member.name] <= _SMALL}
    room.check_fits(folder, sum(sizes.values()), len(sizes) - len(small))
    if any(name.lower().endswith(".onnx") for name in sizes):  # ONNX Runtime resolves links to external data
        room, root = room.with_real_files(root, sum(sizes.values()))
    root.mkdir()
    for member in plan.members(Kind.FOLDER):
        (root / member.name).mkdir(exist_ok=True)
    for member in plan.members(Kind.CONTAINER):
        restore_file(room, plan.sources[member.name], root / member.name, settings)
    for member in plan.members(Kind.COPY):
        with room.create(root / member.name, is_small=member.name in small) as file:
            Transfer(Action.COPY, plan.sources[member.name], file).run(settings)
        with open_source(plan.sources[member.name]) as source:
            _take_status(root / member.name, source)
    for member in plan.members(*LINKS):
        path, target = root / member.name, root / plan.manifest.holder(member).name
        if member.kind is Kind.LINK or room.in_memory:
            path.symlink_to(os.path.relpath(target, path.parent))
        else:
            path.hardlink_to(target)
    plan.check_unchanged()


def _take_status(path: Path, source: Source) -> None:
    if isinstance(source, FileSource):
        with suppress(OSError):  # some file systems have no permissions
            os.utime(path, ns=(source.status.st_atime_ns, source.status.st_mtime_ns))
            path.chmod(source.status.st_mode & 0o777 | 0o400)
