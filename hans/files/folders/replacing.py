"""Puts a finished folder in the place of an earlier one, and keeps the user's other files.

Where it can, the new folder gets hard links to those files, and the two folders change places in one step.
Elsewhere the folder is marked as unfinished while all the old members move out, and then the new ones in.
"""

import ctypes
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path

from hans.core.pending_file import PARTIAL_SUFFIX, inherit_access, sync_folder
from hans.files.folders.claiming import beside, discard, is_marked, locked, mark, unmark
from hans.files.folders.destination import Occupants
from hans.files.folders.filling import folder_mode
from hans.files.folders.manifest import Kind
from hans.files.folders.names import UNFINISHED, folded
from hans.files.folders.plan import Plan

_NEW, _OLD = f".new{PARTIAL_SUFFIX}", f".old{PARTIAL_SUFFIX}"
_MAX_KEPT = 10_000  # a folder with more is the user's own, rather than a model's
_WORKING_FOLDER, _EXCHANGE = -100, 2  # Linux's AT_FDCWD; its RENAME_EXCHANGE, and macOS's RENAME_SWAP


@contextmanager
def replacement(plan: Plan, found: Occupants, root: Path, cleanup: ExitStack) -> Iterator[Path]:
    """Yields an empty folder, whose contents replace the occupants of `root` if the block succeeds."""
    staged = root / _NEW
    discard(staged)
    staged.mkdir(0o700)
    try:
        cleanup.enter_context(locked(staged, root))
        with suppress(OSError):  # a mount point, or a parent that is not ours
            if not Path.cwd().is_relative_to(root):  # or the shell would be left in a deleted folder
                staged = staged.rename(beside(root))
        yield staged
        for name in found.replaced:
            if (root / name).is_file() and (staged / name).is_file() and not (staged / name).is_symlink():
                with suppress(OSError):  # some file systems have no permissions
                    inherit_access(staged / name, root / name, (staged / name).stat().st_mode & 0o777)
        was_swapped = staged.parent != root and _swap(found, staged, root)
        if not was_swapped:
            _move_members(plan, found, staged, root)
    except BaseException:
        with suppress(OSError):
            discard(staged)
        raise
    if was_swapped:
        sync_folder(root.parent)
        _rescue_latecomers(found, staged, root)
    discard(staged)


def discard_leftovers(root: Path) -> None:
    """Those of a killed replacement. Until `root` is whole again, they may be the only copy of a model."""
    for name in (_NEW, _OLD):
        if os.path.lexists(root / name):
            discard(root / name)


def exchange(first: Path, second: Path) -> None:
    libc, names = ctypes.CDLL(None, use_errno=True), (os.fsencode(first), os.fsencode(second))
    if hasattr(libc, "renameat2"):
        status = libc.renameat2(_WORKING_FOLDER, names[0], _WORKING_FOLDER, names[1], _EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        status = libc.renamex_np(*names, _EXCHANGE)
    else:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS), str(second))
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(second))


def _kept(root: Path, going: set[str], folder: str = "") -> Iterator[tuple[str, bool]]:
    """The entries that stay, each with whether it is a folder."""
    for entry in list(os.scandir(root / folder)):
        name = os.path.join(folder, entry.name)
        if name not in going and name not in (_NEW, _OLD) and folded(name) != UNFINISHED:
            yield name, entry.is_dir(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                yield from _kept(root, going, name)


def _swap(found: Occupants, staged: Path, root: Path) -> bool:
    """False, with `root` as it was, if this cannot be done here."""
    try:
        kept = list(islice(_kept(root, found.going), _MAX_KEPT + 1))
        if len(kept) > _MAX_KEPT or any(
            os.path.ismount(root / name) for name, is_folder in kept if is_folder
        ):
            return False
        for name, is_folder in kept:
            if not is_folder:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(root / name, staged / name, follow_symlinks=False)
            else:
                (staged / name).mkdir(parents=True, exist_ok=True)
        for name in [*(name for name, is_folder in reversed(kept) if is_folder), ""]:
            if (staged / name).is_dir():
                inherit_access(staged / name, root / name)
                sync_folder(staged / name)
        exchange(staged, root)
    except OSError:
        return False
    return True


def _rescue_latecomers(found: Occupants, old: Path, root: Path) -> None:
    """Files that another program saved between the linking and the exchange."""
    for name, is_folder in _kept(old, found.going):
        if not is_folder and not (
            os.path.lexists(root / name) and os.path.samestat((old / name).lstat(), (root / name).lstat())
        ):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (old / name).replace(root / name)


def _move_members(plan: Plan, found: Occupants, staged: Path, root: Path) -> None:
    """An error moves everything back. After a kill, the members of two models are never side by side."""
    aside, was_marked = root / _OLD / os.urandom(4).hex(), is_marked(root)
    undo: list[Callable[[], object]] = []
    try:
        mark(root)
        aside.mkdir(0o700, parents=True)
        for name in sorted(found.going, reverse=True):  # so a folder is empty when its turn comes
            if (root / name).is_dir() and not (root / name).is_symlink():
                moved = aside / os.urandom(8).hex()
            else:
                (moved := aside / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).rename(moved)
            undo.append(partial(moved.rename, root / name))
        folders = [root / member.name for member in plan.members(Kind.FOLDER)]
        for folder in folders:
            if not folder.is_dir():
                folder.mkdir(folder_mode(staged / folder.relative_to(root)))
                undo.append(folder.rmdir)
        for name in sorted(plan.output_names()):
            if os.path.lexists(staged / name):  # not so a link, where there can be none
                _link_or_move(staged / name, root / name)
                undo.append((root / name).unlink)
        for folder in [*folders, root]:
            sync_folder(folder)
    except BaseException:
        while undo:  # should this fail too, the mark stays, and so do the old members
            undo.pop()()
        discard(aside)
        with suppress(OSError):
            aside.parent.rmdir()
        if not was_marked:
            unmark(root)
        raise
    unmark(root)
    discard(aside.parent)


def _link_or_move(staged: Path, path: Path) -> None:
    """With links, the staged folder stays whole until the last member is in place."""
    try:
        os.link(staged, path, follow_symlinks=False)
    except OSError:
        staged.rename(path)
