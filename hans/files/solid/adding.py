"""Compresses a folder into a solid archive, or adds to one what it lacks."""

import errno
import filecmp
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, is_partial
from hans.files.container.lenders import Shelf
from hans.files.folders.claiming import discard, mark, unmark
from hans.files.folders.filling import fill, folder_mode, is_done
from hans.files.folders.manifest import FILES, Kind, Manifest, Member, read_manifest
from hans.files.folders.members import fingerprint
from hans.files.folders.names import MANIFEST, has_weight_suffix
from hans.files.folders.plan import Plan, plan_compression
from hans.files.folders.rivals import Rivals
from hans.files.folders.writing import claim_target
from hans.files.io.roots import is_marked_solid, roots_of
from hans.files.io.spelling import as_on_disk
from hans.files.io.suffixes import SUFFIX
from hans.files.solid.debts import Debts, containers_under, real
from hans.files.solid.lending import Lending, new_file
from hans.files.solid.listing import Listing, discard_partials
from hans.files.solid.recoding import release
from hans.files.solid.series import Series
from hans.files.transfer import Settings

MIN_SHARED = 64 << 10  # bytes; smaller files, such as configs, get edited, and so stay apart


@contextmanager
def written_archive(
    source: Path, target: Path, settings: Settings, series: Series | None = None
) -> Iterator[Plan]:
    """Members that the source no longer has stay. Other writers are kept out until the block ends."""
    if settings.base:
        raise ParameterError("a solid archive chooses its own bases, and takes none from outside")
    plan = plan_compression(source)
    with ExitStack() as cleanup:
        root = claim_target(plan, source, target, settings, cleanup)
        if is_marked_solid(root):
            raise ParameterError(f"{target} is a series of compressed folders, and takes no others")
        _Addition(plan, root, settings, series).run()
        yield plan


class _Addition:
    def __init__(self, plan: Plan, root: Path, settings: Settings, series: Series | None) -> None:
        self._plan, self._root, self._settings, self._series = plan, root, settings, series
        self._listing = Listing(root, read_manifest(root) or Manifest(()))
        self._debts = Debts(containers_under(root))

    def run(self) -> None:
        plan, root, listing = self._plan, self._root, self._listing
        self._check_kinds()
        for member in [Member(Kind.FOLDER, ""), *plan.members(Kind.FOLDER)]:
            if (root / member.name).is_dir():
                discard_partials(root / member.name)
        present = [m for m in plan.members() if os.path.lexists(self._path(m))]
        # These can be checked once what they depend on has been put back.
        broken = self._debts.above(self._debts.missing)
        later = [m for m in present if m.kind in FILES and self._path(m) in broken]
        differing = [m for m in present if m not in later and not self._is_done(m)]
        if later and self._settings.overwrite:
            differing, later = differing + later, []
        if differing and not self._settings.overwrite:
            raise _differs(self._path(differing[0]))
        differing = self._with_links(differing)
        done = {m.name for m in present} - {m.name for m in differing}
        rivals = self._rivals(differing)
        going = [*map(self._path, differing), *rivals.values()]
        if not (root / MANIFEST).exists():  # it shows the containers where their archive starts
            mark(root)
            listing.write(())
        self._release(going)
        marked = self._mark(going)
        for member in differing:
            if member.kind not in FILES:
                discard(self._path(member))
        self._write(done, going)
        if lost := [member for member in later if not self._is_done(member)]:
            raise _differs(self._path(lost[0]))
        staying = {member.name: member for member in listing.without(set(rivals))}
        self._discard(rivals.values())  # while they are listed, so that a repeat finds those that a kill left
        members = list((staying | {m.name: self._measured(m) for m in plan.members()}).values())
        if members != list(listing.manifest.members.values()):
            listing.write(members)
        self._settings.bytes_written += (root / MANIFEST).stat().st_size
        for folder in [*marked, *(self._path(member) for member in plan.members(Kind.FOLDER)), root]:
            unmark(folder)
        for name in filter(has_weight_suffix, rivals):
            warnings.warn(f"{rivals[name]} went with the model that it was part of", stacklevel=2)

    def _path(self, member: Member) -> Path:
        return self._root / self._plan.output_name(member)

    def _check_kinds(self) -> None:
        """A folder cannot take a file's place, nor a copy a container's, while the rest stays."""
        manifest = self._listing.manifest
        stored = {manifest.stored_name(member): member for member in manifest.members.values()}
        for member in self._plan.members():
            path, name = self._path(member), self._plan.output_name(member)
            is_folder, old = member.kind is Kind.FOLDER, manifest.members.get(member.name) or stored.get(name)
            if (os.path.lexists(path) and is_folder != (path.is_dir() and not path.is_symlink())) or (
                old and (stored.get(name) is not old or is_folder != (old.kind is Kind.FOLDER))
            ):
                raise HansError(f"{path} is of another kind in the archive: take it out with `hans remove`")

    def _is_done(self, member: Member) -> bool:
        if member.kind is Kind.FOLDER:
            return True
        if not is_done(self._plan, member, self._root, self._settings):
            return False
        if member.kind in FILES:
            size = self._plan.sources[member.name].stat().st_size
            self._settings.files_skipped += 1
            self._settings.bytes_read += size
            self._settings.bytes_written += self._path(member).stat().st_size
            self._settings.options.progress(size)
        return True

    def _with_links(self, differing: list[Member]) -> list[Member]:
        """A hard link would keep the old file. A link that only the archive has must keep its contents."""
        names = {member.name for member in differing}
        for link in self._listing.manifest.members.values():
            if link.target in names and link.name not in self._plan.manifest.members:
                raise HansError(
                    f"{link.name} is a link to {link.target}, which has changed: remove one of them"
                )
        return [
            m
            for m in self._plan.members()
            if m.name in names or (m.kind is Kind.HARD_LINK and m.target in names)
        ]

    def _rivals(self, differing: list[Member]) -> dict[str, Path]:
        """Members that a loader would take for the new weights, as when a model is saved in other shards."""
        plan, listing, old = self._plan, self._listing, self._listing.manifest
        names = {
            plan.output_name(m)
            for m in plan.members()
            if m in differing or m.name not in old.members or not has_weight_suffix(m.name)
        }
        of_new = Rivals(names, SUFFIX)
        rivals = {
            name: listing.path_of(member)
            for name, member in old.members.items()
            if name not in plan.manifest.members and old.holder(member).kind in FILES
            if old.stored_name(member) in of_new
        }
        if rivals and not self._settings.overwrite:
            path = str(min(rivals.values()))
            raise FileExistsError(errno.EEXIST, "File exists, and would be taken for the new weights", path)
        listing.without(set(rivals))  # to refuse before any work is done
        return rivals

    def _discard(self, rivals: Iterable[Path]) -> None:
        """Where the file system ignores case, one may be its successor under another spelling."""
        for path in (as_on_disk(self._root, rival) for rival in rivals):
            namesakes = (each for each in map(self._path, self._plan.members()) if each.parent == path.parent)
            if all(as_on_disk(self._root, each) != path for each in namesakes):
                discard(path)

    def _mark(self, going: list[Path]) -> list[Path]:
        """Only the folders that are new, or that change. The other members can be read all the while."""
        listed = self._listing.manifest.members
        marked = {path.parent for path in going}
        for member in self._plan.members(Kind.FOLDER):
            self._path(member).mkdir(folder_mode(self._plan.sources[member.name]), exist_ok=True)
            if listed and member.name not in listed:
                marked.add(self._path(member))
        for folder in marked:
            mark(folder)
        return sorted(marked)

    def _release(self, paths: list[Path]) -> None:
        """An old file stays until its successor is whole, but nothing borrows from it any more."""
        going = set(paths) & set(self._debts.containers)
        quiet = self._settings.options._replace(progress=lambda _: None)
        if going and release(Debts(containers_under(roots_of(self._root / "_")[-1])), going, quiet):
            self._listing.manifest = read_manifest(self._root) or self._listing.manifest
        if paths:
            self._debts = Debts(containers_under(self._root))

    def _write(self, done: set[str], going: list[Path]) -> None:
        plan, settings, series = self._plan, self._settings, self._series
        members = [
            m
            for m in plan.members(Kind.CONTAINER)
            if m.name not in done and (not series or series.takes_part(m.name))
            if not any(map(is_partial, Path(m.name).parent.parts))  # nobody looks for borrowers there
        ]
        members.sort(key=lambda member: plan.sources[member.name].stat().st_mtime_ns)
        sources = {self._path(member): plan.sources[member.name] for member in members}
        unsettled = self._debts.above([*sources, *going]) | self._debts.broken()
        planned = set(map(self._path, plan.members()))
        stored = [
            path
            for path in self._debts.containers
            if path not in unsettled and (path in planned or self._listing.member_at(path))
        ] + (series.stored if series else [])
        stored.sort(key=lambda path: path.stat().st_mtime_ns)
        with closing(Shelf()) as shelf:
            lending = Lending(
                [new_file(source, path) for path, source in sources.items()],
                stored if sources else (),
                shelf,
                settings.options,
                borrowers=series.borrowers if series else None,
            )
            for file in lending.order:
                status = sources[file.path].stat()
                lending.write_like(file, status, settings.level, settings.options, settings.overwrite)
                lending.keep(file)
                settings.bytes_read += status.st_size
                settings.bytes_written += file.path.stat().st_size
        done = done | {member.name for member in members}
        fill(plan, self._root, done, settings)
        self._share_copies([member for member in plan.members(Kind.COPY) if member.name not in done])

    def _share_copies(self, new: list[Member]) -> None:
        """Other tools read these as they are, so the only way to store one once is a hard link."""
        names = {member.name for member in new} | {m.target for m in self._plan.members(Kind.HARD_LINK)}
        old = [
            m for m in self._listing.manifest.members.values() if m.kind is Kind.COPY and m.name not in names
        ]
        firsts = {(m.size, m.check): self._listing.path_of(m) for m in old}
        tied = {member.target for member in self._plan.members(Kind.HARD_LINK)}
        for path in (self._path(member) for member in new if member.name not in tied):
            if (status := path.stat()).st_size < MIN_SHARED:
                continue
            first = firsts.setdefault(fingerprint(path, Kind.COPY), path)
            link = path.with_name(f".{path.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
            with suppress(OSError):  # some file systems have no links
                if (
                    first != path
                    and first.lstat().st_mode == status.st_mode
                    and filecmp.cmp(first, path, False)
                ):
                    os.link(real(first), link)
                    link.replace(path)
                    self._settings.bytes_written -= status.st_size

    def _measured(self, member: Member) -> Member:
        if member.kind not in FILES:
            return member
        size, check = fingerprint(self._path(member), member.kind)
        return replace(member, size=size, check=check)


def _differs(path: Path) -> FileExistsError:
    return FileExistsError(errno.EEXIST, "File exists, with other contents", str(path))
