"""Lists a folder, through symbolic links, and refuses whatever it could not store."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from hans.core.errors import ParameterError


class Tree(NamedTuple):
    """Relative paths, in sorted order. A folder comes before what it holds."""

    files: list[Path]
    folders: list[Path]


def walk(root: Path) -> Tree:
    tree = Tree([], [])

    def visit(folder: Path, ancestors: frozenset[Path]) -> None:
        real = folder.resolve()
        if real in ancestors:
            raise ParameterError(f"{folder} is a link to a folder that holds it")
        tree.folders.append(folder.relative_to(root))
        for entry in sorted(folder.iterdir()):
            if entry.is_symlink() and not entry.exists():
                raise ParameterError(f"{entry} is a broken link")
            mode = entry.stat().st_mode
            if stat.S_ISDIR(mode):
                visit(entry, ancestors | {real})
            elif stat.S_ISREG(mode):
                tree.files.append(entry.relative_to(root))
            else:
                raise ParameterError(f"{entry} is neither a file nor a folder")

    visit(root, frozenset())
    return tree


def identity(file: Path) -> object:
    """Equal for all names of one file. Some file systems make inode numbers up, so more is needed."""
    status = file.stat()
    if status.st_nlink > 1:
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return file.resolve()


def stamp(file: Path) -> tuple[int, ...]:
    """Changes when the file is written or replaced, even if its modification time is then put back."""
    status = os.stat(file)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
