"""What a destination already holds: what is in the way, an earlier model's, or the user's."""

import errno
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from hans.core.errors import HansError, ParameterError
from hans.files import formats
from hans.files.container.records import SUFFIX
from hans.files.folders.manifest import Kind, Manifest, read_manifest
from hans.files.folders.members import fingerprint
from hans.files.folders.names import MANIFEST, UNFINISHED, find_entry, folded, has_weight_suffix, is_litter
from hans.files.folders.plan import Plan
from hans.files.folders.rivals import Rivals
from hans.files.folders.survey import locate
from hans.files.io.sources import open_source
from hans.files.transfer import Action, Settings

_MAX_NAMED = 5


@dataclass
class Occupants:
    """Relative paths."""

    replaced: set[str] = field(default_factory=set)  # the result has these names too
    stale: set[str] = field(default_factory=set)  # these would be taken for part of the result
    strangers: set[str] = field(default_factory=set)  # other weights beside the result's files
    dropped: set[str] = field(default_factory=set)  # the rest of what the earlier manifest lists

    @property
    def going(self) -> set[str]:
        return self.replaced | self.stale

    def warn(self, root: Path) -> None:
        for name in sorted(filter(has_weight_suffix, self.stale)):
            message = f"{root / name} is not from this source, and went with the model that it was part of"
            warnings.warn(message, stacklevel=2)
        for name in sorted(self.strangers):
            warnings.warn(f"{root / name} is not from this source, and was left where it is", stacklevel=2)
        if names := sorted(self.dropped):
            more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
            warnings.warn(
                f"{root}: not from this source, so left in place but no longer in the manifest: "
                f"{', '.join(names[:_MAX_NAMED])}{more}",
                stacklevel=2,
            )


def check_plan(plan: Plan, root: Path, settings: Settings) -> None:
    """Refuses a result that would clash with itself, its source or its base."""
    real = Path(os.path.realpath(root))
    for folder in [plan.root, *(plan.sources[member.name] for member in plan.members(Kind.FOLDER))]:
        if real.is_relative_to(folder.resolve()):
            raise ParameterError(f"{root} lies within the source, {folder}")
    reserved = {UNFINISHED, MANIFEST} if plan.action is Action.COMPRESS else {UNFINISHED}
    taken: set[str] = set()
    for member in plan.members():
        if (name := plan.output_name(member)) in taken or folded(name) in reserved:
            raise ParameterError(
                f"{plan.root / member.name} and another entry would both become {root / name}"
            )
        taken.add(name)
    sources = {source.resolve() for source in plan.sources.values()}
    for transfer in plan.transfers(root):
        if Path(os.path.realpath(transfer.target)) in sources:
            raise ParameterError(f"{transfer.target} is one of the source's files")
        transfer.check_safe(settings)


def find_occupants(plan: Plan, root: Path) -> Occupants:
    found, names = Occupants(), plan.output_names()
    folders = {""}  # those of the result that are there, and are no links
    for member in plan.members(Kind.FOLDER):
        if os.path.dirname(member.name) in folders and os.path.lexists(path := root / member.name):
            (folders if _is_real_folder(path) else found.replaced).add(member.name)
    found.replaced |= {
        name for name in names if os.path.dirname(name) in folders and os.path.lexists(root / name)
    }
    rivals = Rivals(names, SUFFIX * (plan.action is Action.COMPRESS))
    for folder in folders & {"", *map(os.path.dirname, names)}:
        for name in (os.path.join(folder, entry) for entry in os.listdir(root / folder)):
            if name in names or (root / name).is_dir() or is_litter(root / name):
                continue
            if name in rivals:
                found.stale.add(name)
            elif has_weight_suffix(name):
                found.strangers.add(name)
    if plan.action is Action.COMPRESS:
        found.stale |= {
            member.name
            for member in plan.members(Kind.CONTAINER)
            if os.path.dirname(member.name) in folders and _is_earlier_copy(root / member.name)
        } - names
        _find_listed(plan, root, found)
    return found


def check_no_other_model(found: Occupants, root: Path) -> None:
    """Weights from an earlier model would be loaded in place of this one's, or mixed with them."""
    for name in sorted(filter(has_weight_suffix, found.stale | found.strangers)):
        raise FileExistsError(errno.EEXIST, "File exists, and is not from this source", str(root / name))


def check_expendable(plan: Plan, found: Occupants, root: Path, settings: Settings) -> None:
    going, source = found.going, plan.root.resolve()
    needed = {
        path for file in plan.sources.values() for path in (file.resolve(), file.parent.resolve() / file.name)
    }
    for path in (root / name for name in sorted(going)):
        if path in needed or path.is_relative_to(source) or source.is_relative_to(path):
            raise ParameterError(f"{path} is one of the source's files")
        if settings.base and settings.base.holds(path):
            raise ParameterError(f"{path} is part of the base, which the result would need")
        if _is_real_folder(path) and any(
            not _is_real_folder(entry) and entry.relative_to(root).as_posix() not in going
            for entry in path.rglob("*")
        ):
            raise IsADirectoryError(errno.EISDIR, "Is a folder with other files in it", str(path))


def _is_earlier_copy(path: Path) -> bool:
    """Weights in a format that is not parsed, which the first release copied to this name and overwrote."""
    if has_weight_suffix(path.name) or not path.is_file():
        return False
    with open_source(path) as source:
        return not formats.detect(source)


def _find_listed(plan: Plan, root: Path, found: Occupants) -> None:
    """Of an earlier manifest's members, only two kinds go: one of the result's under another stored name,
    unless it was edited, and a link that would lead nowhere.
    """
    try:
        manifest = read_manifest(root) or Manifest(())
    except HansError:
        return
    if manifest.members and (spelt := find_entry(root, MANIFEST)) and spelt.name != MANIFEST:
        found.stale.add(spelt.name)
    links = {}
    for name, path in locate(root, manifest)[0].items():
        relative = path.relative_to(root)
        is_outside = any((root / parent).is_symlink() for parent in relative.parents[:-1])
        if is_outside or manifest.members[name].kind is Kind.FOLDER or relative.as_posix() in found.replaced:
            continue
        if name in plan.manifest.members and (path.is_symlink() or _is_unedited(path, manifest, name)):
            found.stale.add(relative.as_posix())
            continue
        found.dropped.add(relative.as_posix())
        if path.is_symlink():
            links[relative.as_posix()] = os.path.relpath(os.path.realpath(path), root)
    found.stale |= {link for link, target in links.items() if target in found.stale}
    found.strangers -= found.stale
    found.dropped -= found.stale | found.strangers


def _is_unedited(path: Path, manifest: Manifest, name: str) -> bool:
    holder = manifest.holder(manifest.members[name])
    if holder.kind is Kind.FOLDER or not path.is_file():
        return False
    try:
        return holder.is_matched_by(fingerprint(path, holder.kind))
    except HansError:  # a damaged container
        return True


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
