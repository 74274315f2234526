"""For hans run: a cache of links to the user's, in which one model is whole."""

import os
import shutil
from pathlib import Path

from hans.core.errors import ParameterError
from hans.files.hub.layout import LENDERS, CachedModel, cache_root, make_link
from hans.files.restoring import original_size, restore_file
from hans.files.room import Room
from hans.files.transfer import Settings

_VARIABLES = ("HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_CACHE", "SENTENCE_TRANSFORMERS_HOME")  # older ones


class CacheView:
    """`name` is owner/name, for all its cached revisions, or owner/name@revision."""

    def __init__(self, name: str, cache_dir: str | None) -> None:
        model, _, revision = name.partition("@")
        self._real = CachedModel.named(model, root := cache_root(cache_dir))
        self._snapshot = self._real.snapshot(revision or "main")
        if not self._real.entries():
            raise ParameterError(f"{name} is no file, and the cache in {root} has no such model")
        if revision and not self._snapshot.is_dir():
            raise ParameterError(f"the cache in {root} has no revision {revision} of {model}")
        if not self._snapshot.is_dir():
            self._snapshot = max((self._real.folder / "snapshots").glob("*/"), key=os.path.getmtime)
        blobs = self._real.blobs(self._snapshot if revision else None)
        self._packed = {
            tag: blob for tag, blob in blobs.items() if blob.packed.exists() and not blob.plain.exists()
        }

    @property
    def stored_size(self) -> int:
        return sum(blob.packed.stat().st_size for blob in self._packed.values())

    def build(self, room: Room, settings: Settings) -> tuple[Path, dict[str, str]]:
        """The model's snapshot, and the environment in which the Hub's library finds it."""
        root, packed = self._real.folder.parent, [blob.packed for blob in self._packed.values()]
        room.check_fits(self._real.id, sum(map(original_size, packed)), len(packed))
        view = CachedModel(room.path / "hub" / self._real.folder.name)
        (view.folder / "blobs").mkdir(parents=True)
        for entry in root.iterdir():  # the locks too
            if entry != self._real.folder:
                (view.folder.parent / entry.name).symlink_to(entry)
        for entry in self._real.folder.iterdir():
            # Copied, so that a download cannot move the real refs.
            if entry.name not in ("blobs", "snapshots", LENDERS):
                (shutil.copytree if entry.is_dir() else shutil.copy)(entry, view.folder / entry.name)
        for tag, blob in self._packed.items():
            restore_file(room, blob.packed, view.folder / "blobs" / tag, settings)
        self._link_snapshots(view)
        names = [name for name in _VARIABLES if name in os.environ and cache_root(os.environ[name]) == root]
        environment = os.environ | dict.fromkeys(["HF_HUB_CACHE", *names], str(view.folder.parent))
        return self._moved(self._snapshot, view), environment

    def _link_snapshots(self, view: CachedModel) -> None:
        linked = set()
        for tag, blob in self._real.blobs().items():
            linked |= {*blob.links(blob.plain), *blob.links(blob.packed)}
            inner = view.folder / "blobs" / tag
            if tag not in self._packed and blob.plain.exists():
                inner.symlink_to(blob.plain)
            for name in blob.names:
                (link := self._moved(name, view)).parent.mkdir(parents=True, exist_ok=True)
                if inner.exists():
                    make_link(link, inner)
        for entry in set(self._real.entries()) - linked:
            (link := self._moved(entry, view)).parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(link):
                link.symlink_to(entry)

    def _moved(self, path: Path, view: CachedModel) -> Path:
        return view.folder / path.relative_to(self._real.folder)
