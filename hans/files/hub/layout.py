"""A model's folder in the Hub's cache, and where compressed blobs lie in it.

The library keeps `snapshots/COMMIT/NAME`, a link to `blobs/TAG`. Compressed, that is `NAME.hans`, a link to
`blobs/TAG.hans`. So the library counts and removes it as any other file, and finds NAME absent, never cut.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError
from hans.files.io.suffixes import SUFFIX

_PREFIX = "models--"
LENDERS = "hans-lenders"  # in a model's folder: hard links to the containers that its blobs borrow from


def hub_library(needed_for: str) -> Any:
    try:
        import huggingface_hub.constants
        import huggingface_hub.errors
        import huggingface_hub.utils
    except ImportError:
        raise ParameterError(f"{needed_for} needs huggingface_hub") from None
    return huggingface_hub


def cache_root(cache_dir: Any = None) -> Path:
    root = cache_dir or hub_library("the Hugging Face cache").constants.HF_HUB_CACHE
    return Path(root).expanduser().resolve()


def with_suffix(path: Path) -> Path:
    return path.with_name(path.name + SUFFIX)


def make_link(link: Path, blob: Path) -> None:
    """Does nothing if it is there already."""
    target = os.path.relpath(blob, link.parent)
    if not (link.is_symlink() and _first_hop(link) == blob):
        link.symlink_to(target)


@dataclass
class Blob:
    """One content, with every name that the snapshots give it, compressed or not."""

    plain: Path
    names: set[Path] = field(default_factory=set)  # without the suffix

    @property
    def packed(self) -> Path:
        return with_suffix(self.plain)

    def links(self, to: Path) -> list[Path]:
        """Those that exist and lead to `to`, which is `plain` or `packed`."""
        paths = sorted(self.names if to == self.plain else map(with_suffix, self.names))
        return [path for path in paths if path.is_symlink() and _first_hop(path) == to]


@dataclass(frozen=True)
class CachedModel:
    folder: Path

    @classmethod
    def named(cls, model: str, root: Path) -> "CachedModel":
        return cls(root / (_PREFIX + model.replace("/", "--")))

    @classmethod
    def all(cls, root: Path) -> list["CachedModel"]:
        return [cls(folder) for folder in sorted(root.glob(f"{_PREFIX}*")) if folder.is_dir()]

    @property
    def id(self) -> str:
        return self.folder.name.removeprefix(_PREFIX).replace("--", "/")

    def snapshot(self, revision: str) -> Path:
        """It may not exist."""
        reference = self.folder / "refs" / revision
        return (
            self.folder / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
        )

    def entries(self, under: Path | None = None) -> list[Path]:
        """The files and links of one snapshot, or of all."""
        found = os.walk(under or self.folder / "snapshots")
        return sorted(Path(parent, name) for parent, _, names in found for name in names)

    def blobs(self, under: Path | None = None) -> dict[str, Blob]:
        """By tag. A file that was published with the suffix is plain here, as its blob has none."""
        blobs: dict[str, Blob] = {}
        for link in filter(Path.is_symlink, self.entries(under)):
            target = _first_hop(link)
            is_packed = target.name.endswith(SUFFIX)
            if target.parent == self.folder / "blobs" and (link.name.endswith(SUFFIX) or not is_packed):
                tag = target.name.removesuffix(SUFFIX)
                name = link.with_name(link.name.removesuffix(SUFFIX)) if is_packed else link
                blobs.setdefault(tag, Blob(target.with_name(tag))).names.add(name)
        return blobs

    def files(self, snapshot: Path) -> dict[str, Path]:
        """By their names on the Hub. A path has the suffix beyond that if the file is only compressed."""
        found = {path: path for path in self.entries(snapshot)}
        for blob in self.blobs(snapshot).values():
            for link in blob.links(blob.packed):
                del found[link]
                if not (name := link.with_name(link.name.removesuffix(SUFFIX))).is_file():
                    found[name] = link
        return {name.relative_to(snapshot).as_posix(): path for name, path in found.items() if path.is_file()}

    @contextmanager
    def locked(self, tag: str) -> Iterator[None]:
        """The lock that the library holds while it downloads this blob or links to it."""
        lock = self.folder.parent / ".locks" / self.folder.name / f"{tag}.lock"
        lock.parent.mkdir(parents=True, exist_ok=True)
        with hub_library("the Hugging Face cache").utils.WeakFileLock(lock):
            yield


def _first_hop(link: Path) -> Path:
    """A blob may itself be a link, into the store that models share."""
    return Path(os.path.abspath(link.parent / os.readlink(link)))
