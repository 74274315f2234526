"""What a folder's result will hold, and which file each member is made from."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from hans.core.errors import HansError
from hans.files import formats
from hans.files.folders.manifest import FILES, Kind, Manifest, Member
from hans.files.folders.members import unfinished
from hans.files.folders.names import MANIFEST, WEIGHT_SUFFIXES, folded, is_litter, restored_name
from hans.files.formats.floats import holds_weights
from hans.files.io.sources import open_source
from hans.files.io.suffixes import SOLID_MARK
from hans.files.io.walk import identity, stamp, walk
from hans.files.transfer import Action, Transfer


@dataclass
class Plan:
    action: Action
    root: Path
    manifest: Manifest = field(default_factory=lambda: Manifest(()))
    sources: dict[str, Path] = field(default_factory=dict)  # by member; a link has none
    faults: list[HansError] = field(default_factory=list)  # what the result will lack
    left_out: list[Path] = field(default_factory=list)  # files whose names a member takes
    _stamps: dict[Path, tuple[int, ...]] = field(default_factory=dict)

    def add(self, member: Member, source: Path | None = None) -> None:
        self.manifest.members[member.name] = member
        if source:
            self.sources[member.name] = source

    def members(self, *kinds: Kind) -> list[Member]:
        return [member for member in self.manifest.members.values() if not kinds or member.kind in kinds]

    def output_name(self, member: Member) -> str:
        return self.manifest.stored_name(member) if self.action is Action.COMPRESS else member.name

    def output_names(self) -> set[str]:
        """Of everything in the result but its folders."""
        names = {self.output_name(member) for member in self.members() if member.kind is not Kind.FOLDER}
        return names | {MANIFEST} if self.action is Action.COMPRESS else names

    def transfer(self, member: Member, destination: Path) -> Transfer:
        action = self.action if member.kind is Kind.CONTAINER else Action.COPY
        return Transfer(
            action, self.sources[member.name], destination / self.output_name(member), member.name
        )

    def transfers(self, destination: Path) -> list[Transfer]:
        return [self.transfer(member, destination) for member in self.members(*FILES)]

    def watch(self, file: Path) -> None:
        if not is_litter(file):
            self._stamps[file] = stamp(file)

    def check_unchanged(self) -> None:
        """Shards that were read before and after a new save would be those of two models."""
        for file, earlier in self._stamps.items():
            if stamp(file) != earlier:
                raise HansError(f"{file} changed while its folder was being read")


def plan_compression(root: Path) -> Plan:
    if error := unfinished(root):
        raise error
    plan, tree, real_root = Plan(Action.COMPRESS, root), walk(root), root.resolve()
    links: dict[Path, Path] = {}
    for entry in [*tree.folders[1:], *tree.files]:
        if (root / entry).is_symlink() and (real := (root / entry).resolve()).is_relative_to(real_root):
            links[entry] = real.relative_to(real_root)
    namesakes: dict[object, list[Path]] = defaultdict(list)
    for folder in tree.folders[1:]:
        if links.keys().isdisjoint([folder, *folder.parents]):
            plan.add(Member(Kind.FOLDER, folder.as_posix()), root / folder)
    for file in tree.files:
        if links.keys().isdisjoint(file.parents):
            namesakes[identity(root / file)].append(file)
    for names in namesakes.values():
        _add_file(plan, [name for name in names if name not in links], _is_weights(root, names))
    for link, target in links.items():
        if links.keys().isdisjoint(link.parents):
            if target.as_posix() not in plan.manifest.members:  # spelt in another case
                target = next(Path(m.name) for m in plan.members() if (root / m.name).samefile(root / link))
            plan.add(Member(Kind.LINK, link.as_posix(), target=target.as_posix()))
    return plan


def _add_file(plan: Plan, names: list[Path], is_weights: bool) -> None:
    """One file, under all its names. Small files that only link to one file outside become independent."""
    first = None
    for name in names:
        path = plan.root / name
        is_tied = is_weights or not path.is_symlink()
        if first and is_tied:
            plan.add(Member(Kind.HARD_LINK, name.as_posix(), target=first))
            continue
        plan.watch(path)
        plan.add(Member(Kind.CONTAINER if is_weights else Kind.COPY, name.as_posix()), path)
        if is_tied:
            first = name.as_posix()


def _is_weights(root: Path, names: list[Path]) -> bool:
    """A cache's blob has no suffix, but its links do. Plain, some names would mean something else."""
    if any(restored_name(name.name) or folded(name.name) in (MANIFEST, SOLID_MARK) for name in names):
        return True
    if is_litter(root / names[0]):
        return False
    if any(name.name.lower().endswith(WEIGHT_SUFFIXES) for name in names):
        return True
    with open_source(root / names[0]) as source:
        return bool(formats.detect(source)) or holds_weights(source)
