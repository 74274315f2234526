"""Lets the blobs of the Hub's cache borrow from each other, and still be removed by the Hub's library.

Each model's folder is an archive of its own. It has a hard link to every container that its blobs need, under
a name that says which container that is. So removing a base takes away a name, and never the data.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from hans.core.pending_file import sync_folder
from hans.files.container.batches import Options
from hans.files.container.lenders import Shelf, find_lender
from hans.files.folders.manifest import Kind
from hans.files.folders.members import fingerprint
from hans.files.hub.layout import LENDERS, CachedModel
from hans.files.io.suffixes import SOLID_MARK, SUFFIX
from hans.files.io.walk import identity
from hans.files.solid.debts import Debts, lender_names
from hans.files.solid.lending import Lending, new_file
from hans.files.solid.recoding import recode
from hans.files.transfer import Action, Settings, Transfer


class CacheLending:
    """`plain` are the blobs that are to be compressed. All those that are so already may lend."""

    def __init__(self, plain: Iterable[Path], root: Path, level: str, options: Options) -> None:
        self._level, self._shelf = level, Shelf()
        firsts = {identity(blob): blob for blob in reversed(list(plain)) if os.access(blob, os.R_OK)}
        blobs = sorted(firsts.values(), key=lambda blob: blob.stat().st_mtime_ns)
        self._files = {blob: new_file(blob, blob.with_name(blob.name + SUFFIX)) for blob in blobs}
        stored = _settled(root) if blobs else []
        self._lending = Lending(list(self._files.values()), stored, self._shelf, options, name_for=_link_in)
        self._turns = {file.path: turn for turn, file in enumerate(self._lending.order)}

    def turn(self, packed: Path) -> int:
        return self._turns.get(packed, len(self._turns))

    def write(self, plain: Path, options: Options) -> bool:
        """False for a blob that it does not know."""
        if file := self._files.get(plain):
            self._lending.write_like(file, plain.stat(), self._level, options)
        return file is not None

    def keep(self, plain: Path) -> None:
        if (file := self._files.get(plain)) and file.is_written:
            self._lending.keep(file)

    def close(self) -> None:
        self._shelf.close()


def provide(container: Path, model: CachedModel) -> None:
    """Gives the model's folder all that the container depends on."""
    names = lender_names(container)
    for name in names:
        if os.path.dirname(name) != LENDERS:
            raise OSError(f"{container} borrows from outside its cache")
        if not (model.folder / name).exists():
            _adopt(find_lender(container, name), model, name)


def free_orphans(models: list[CachedModel], options: Options) -> None:
    """A delta and its base take more room than the model alone would. So once the base is no model any more,
    its borrowers are coded anew.
    """
    everything = _blobs(CachedModel.all(models[0].folder.parent)) if models else []
    # One that was downloaded again may be damaged, and is about to be compared with its download.
    if not (
        stale := [blob for blob in _stale(_blobs(models), everything) if not blob.with_suffix("").exists()]
    ):
        return
    with ExitStack() as cleanup:
        owners = sorted({CachedModel(blob.parents[1]) for blob in stale}, key=lambda model: model.folder)
        for model in owners:
            cleanup.enter_context(model.locked(LENDERS))
        shelf = cleanup.enter_context(closing(Shelf()))
        recode({blob: [] for blob in stale}, {}, _settled(owners[0].folder.parent), shelf, options, _link_in)
        for model in owners:
            drop_unused(model)


def mend_lenders(damaged: Path, plain: Path, settings: Settings) -> None:
    """A lender is known only by what it restores to, so a download can take a damaged one's place."""
    for link in damaged.parents[2].glob(f"*/{LENDERS}/*{SUFFIX}"):
        if link.samefile(damaged):
            Transfer(Action.COMPRESS, plain, link).run(Settings(settings.level, overwrite=True))


def drop_unused(model: CachedModel) -> None:
    """The caller holds the model's lock on `LENDERS`."""
    if (
        not (links := sorted((model.folder / LENDERS).glob(f"*{SUFFIX}")))
        and not (model.folder / SOLID_MARK).exists()
    ):
        return
    blobs = _blobs([model])
    debts = Debts([*blobs, *links])
    needed = debts.below(blobs)
    if needed & debts.unreadable.keys():
        return
    for link in set(links) - needed:
        link.unlink()
    if needed.isdisjoint(links):
        with suppress(OSError):
            (model.folder / LENDERS).rmdir()
        (model.folder / SOLID_MARK).unlink(missing_ok=True)


def kept_size(model: CachedModel) -> int:
    """Of the lenders that are nobody's blob any more. Models that share one each count their part of it."""
    links = list((model.folder / LENDERS).glob(f"*{SUFFIX}"))
    blobs = set(map(identity, _blobs(CachedModel.all(model.folder.parent)))) if links else set()
    return sum(link.stat().st_size // link.stat().st_nlink for link in links if identity(link) not in blobs)


def _link_in(lender: Path, borrower: Path) -> str | None:
    model = CachedModel(borrower.parents[1])
    name = f"{LENDERS}/{lender.name[:16]}-{fingerprint(lender, Kind.CONTAINER)[1]:08x}{SUFFIX}"
    try:
        if not (model.folder / name).exists():
            _adopt(lender, model, name)
    except OSError:  # a file system without hard links
        return None
    return name


def _adopt(lender: Path, model: CachedModel, name: str) -> None:
    """A link appears only after those that it needs."""
    provide(lender, model)
    (model.folder / LENDERS).mkdir(exist_ok=True)
    (model.folder / SOLID_MARK).touch()
    os.link(lender, model.folder / name)
    sync_folder(model.folder / LENDERS)
    sync_folder(model.folder)


def _blobs(models: Iterable[CachedModel]) -> list[Path]:
    found = (blob for model in models for blob in sorted((model.folder / "blobs").glob(f"*{SUFFIX}")))
    return [blob for blob in found if blob.is_file() and not blob.is_symlink()]


def _stale(blobs: list[Path], all_blobs: list[Path]) -> list[Path]:
    """Those that can be read, and depend on a container that is none of `all_blobs`."""
    links = [
        link
        for folder in {blob.parents[1] for blob in blobs}
        for link in (folder / LENDERS).glob(f"*{SUFFIX}")
    ]
    if not links:
        return []
    current, debts = set(map(identity, all_blobs)), Debts([*blobs, *links])
    stale = debts.above(link for link in links if identity(link) not in current) - debts.broken()
    return [blob for blob in blobs if blob in stale]


def _settled(root: Path) -> list[Path]:
    """The blobs that may lend, each once."""
    blobs = _blobs(CachedModel.all(root))
    stale = set(_stale(blobs, blobs))
    return list({identity(blob): blob for blob in blobs if blob not in stale}.values())
