"""Compresses and restores the blobs of the Hub's cache, in place.

Both go the same way, under the library's lock: write the new blob, compare it with the old, link it, unlink
the old one, and remove that. So every name has its whole content at every moment, and a repeat
finishes the job.
"""

import errno
import glob
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hans.core.errors import CorruptDataError, HansError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.container.unpacking import unpack
from hans.files.hub import shared_store
from hans.files.hub.layout import LENDERS, Blob, CachedModel, make_link, with_suffix
from hans.files.io.sources import open_source
from hans.files.io.suffixes import SUFFIX, WEIGHT_SUFFIXES
from hans.files.solid.hub_cache import CacheLending, drop_unused, mend_lenders, provide
from hans.files.transfer import Action, Settings, Transfer

_NO_WEIGHTS = re.compile(r"tokeniz|vocab|training_args|spiece|sentencepiece")
_MAX_SHARE = 0.99  # of its size; a blob that shrinks less is not worth hiding from other programs
_Identity = tuple[int, ...]


class LeftAlone(HansError):
    """Compressing this blob would do harm, or free nothing."""


def is_weights(name: str) -> bool:
    name = name.lower()
    return name.endswith(WEIGHT_SUFFIXES) and not name.endswith(SUFFIX) and not _NO_WEIGHTS.search(name)


def weight_blobs(model: CachedModel) -> dict[str, Blob]:
    return {
        tag: blob
        for tag, blob in model.blobs().items()
        if blob.packed.exists() or all(is_weights(name.name) for name in blob.names)
    }


class Converter:
    """For the models of one command. Blobs that shared their room go on sharing it, by hard links."""

    def __init__(
        self,
        action: Action,
        models: Iterable[CachedModel],
        settings: Settings,
        lending: CacheLending | None = None,
    ) -> None:
        self._action, self._settings, self._lending = action, settings, lending
        self._results: dict[_Identity, Path] = {}
        chosen = set(models)
        self._users: Counter[_Identity] = Counter()
        self._other_users: dict[_Identity, str] = {}
        self._link_counts: dict[_Identity, int] = {}
        for root in {model.folder.parent for model in chosen}:
            for blob in root.glob("*--*/blobs/*"):
                with suppress(FileNotFoundError):
                    identity, user = _identity(blob), CachedModel(blob.parents[1])
                    self._link_counts[identity] = blob.stat().st_nlink
                    self._users[identity] += 1
                    if user not in chosen:
                        self._other_users[identity] = user.id

    def convert(self, model: CachedModel, tag: str) -> None:
        with model.locked(LENDERS):
            try:
                self._convert(model, tag)
            finally:
                drop_unused(model)

    def _convert(self, model: CachedModel, tag: str) -> None:
        with model.locked(tag):
            if not (blob := model.blobs().get(tag)):  # the names as they are now
                return
            for partial in blob.plain.parent.glob(f".{glob.escape(tag[:48])}*{PARTIAL_SUFFIX}"):
                partial.unlink()  # left by a kill
            is_compress = self._action is Action.COMPRESS
            old, new = (blob.plain, blob.packed) if is_compress else (blob.packed, blob.plain)
            names = sorted(map(with_suffix, blob.names) if is_compress else blob.names)
            if not (old.exists() or new.exists()):
                raise CorruptDataError(f"its blob {tag} is missing")
            for name in set(names) - set(blob.links(new)):
                if os.path.lexists(name):
                    raise (LeftAlone if is_compress else HansError)(f"another file has the name {name.name}")
            payload = shared_store.payload_of(old)
            if old.exists():
                if is_compress and not new.exists():
                    self._check_frees_room(old, payload)
                self._make(blob, old, new)
            for name in names:
                make_link(name, new)
            _sync_parents(names)
            for link in (links := blob.links(old)):
                link.unlink()
            _sync_parents(links)
            old.unlink(missing_ok=True)
            if payload:
                shared_store.release(payload)

    def _check_frees_room(self, blob: Path, payload: Path | None) -> None:
        identity = _identity(blob)
        if blob.is_symlink() and not payload:
            raise LeftAlone(f"its blob is a link to {blob.resolve()}, which hans would not remove")
        if other := self._other_users.get(identity):
            raise LeftAlone(f"{other} shares its blob, so no room would be freed unless both are compressed")
        if self._link_counts.get(identity, 1) > max(self._users[identity], 1):
            raise LeftAlone("its blob has a hard link outside the cache, so no room would be freed")

    def _make(self, blob: Blob, old: Path, new: Path) -> None:
        """Afterwards, `new` is on disk, and `old` holds nothing that it lacks."""
        transfer, identity, status = Transfer(self._action, old, new), _identity(old), old.stat()
        if new.exists():  # from a run that was cut short, or downloaded again
            if transfer.is_done(self._settings):
                sync_folder(new.parent)
                return
            if not (self._is_damaged(blob.packed) and _has_its_tag(blob.plain)):
                raise HansError(
                    f"{blob.plain} and {blob.packed.name} differ, so both were kept: remove the wrong one"
                )
            mend_lenders(blob.packed, blob.plain, self._settings)
            if old == blob.packed:
                return
        if not self._link_result(identity, new) and not (
            self._lending and self._lending.write(old, self._settings.options)
        ):
            overwriting = Settings(self._settings.level, None, True, None, self._settings.options)
            transfer.run(overwriting)
        try:
            if (
                new == blob.packed
                and new.stat().st_size > _MAX_SHARE * status.st_size
                and not blob.links(new)
            ):
                raise LeftAlone("it does not shrink")
            if not transfer.is_done(self._settings) or _identity(old) != identity:
                raise HansError(
                    "it changed meanwhile, or what was written does not read back, so it was kept"
                )
        except HansError:
            if not blob.links(new):
                new.unlink()
            raise
        with suppress(OSError):  # root may be tidying a user's cache
            os.chown(new, status.st_uid, status.st_gid)
        self._results[identity] = new
        if self._lending:
            self._lending.keep(old)

    def _link_result(self, identity: _Identity, new: Path) -> bool:
        if identity not in self._results or os.path.lexists(new):
            return False
        try:
            if self._action is Action.COMPRESS:
                provide(self._results[identity], CachedModel(new.parents[1]))
            os.link(self._results[identity], new)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EMLINK, errno.EXDEV, errno.ENOENT):
                raise
            return False
        sync_folder(new.parent)
        return True

    def _is_damaged(self, container: Path) -> bool:
        with open_source(container) as source:
            try:
                unpack(source, lambda _: None, None, self._settings.options._replace(progress=lambda _: None))
            except HansError as error:
                return type(error) is CorruptDataError or not source.size
        return False


def _identity(file: Path) -> _Identity:
    status = file.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _has_its_tag(blob: Path) -> bool:
    """The Hub tags a large file with its SHA-256, and a small one as Git does."""
    with open_source(blob) as source:
        digest = hashlib.sha256() if len(blob.name) == 64 else hashlib.sha1(b"blob %d\0" % (source.size or 0))
        for piece in source.pieces(0, source.size or 0):
            digest.update(piece)
    return digest.hexdigest() == blob.name


def _sync_parents(paths: list[Path]) -> None:
    for folder in {path.parent for path in paths}:
        sync_folder(folder)
