"""A folder to its result: a new folder, the rest of an unfinished one, or a replacement."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX
from hans.files.folders.claiming import claim, is_marked, mark, unmark
from hans.files.folders.destination import (
    Occupants,
    check_expendable,
    check_no_other_model,
    check_plan,
    find_occupants,
)
from hans.files.folders.filling import fill, folder_mode, is_done, manifest_text, write_manifest
from hans.files.folders.manifest import FILES, Kind, read_manifest
from hans.files.folders.members import joined
from hans.files.folders.names import MANIFEST, find_entry, is_litter
from hans.files.folders.plan import Plan, plan_compression
from hans.files.folders.replacing import discard_leftovers, replacement
from hans.files.folders.survey import Survey
from hans.files.io.suffixes import SUFFIX
from hans.files.transfer import Action, Settings


def claim_target(plan: Plan, source: Path, target: Path, settings: Settings, cleanup: ExitStack) -> Path:
    """Checks that the plan may be written there, and keeps other writers out. Returns the real path."""
    check_plan(plan, target, settings)
    if os.path.lexists(target) and not target.is_dir():
        raise FileExistsError(errno.EEXIST, "File exists, and is not a folder", str(target))
    root = target.resolve()
    claim(root, folder_mode(source), cleanup)
    return root


@contextmanager
def written_folder(
    action: Action, source: Path, target: Path, settings: Settings, check_going: Callable[[list[Path]], None]
) -> Iterator[Plan]:
    """Writes the folder, and keeps other writers from it until the block ends.

    `check_going` may refuse the files that would be replaced.
    """
    plan = plan_compression(source) if action is Action.COMPRESS else plan_restoring(source, settings)
    with ExitStack() as cleanup:
        root = claim_target(plan, source, target, settings, cleanup)
        found = find_occupants(plan, root)
        _remove_abandoned(plan, root)
        if settings.overwrite and found.going:
            check_expendable(plan, found, root, settings)
            check_going([root / name for name in found.going if name.lower().endswith(SUFFIX)])
            _check_whole(plan, f"{target} was left as it was; a new folder would get what is still there")
            with replacement(plan, found, root, cleanup) as staged:
                fill(plan, staged, set(), settings)
                _finish(plan, staged, settings, f"{target} was left as it was")
        else:
            if not settings.overwrite:
                check_no_other_model(found, target)
            _complete(plan, target, found, settings)
        found.warn(target)
        yield plan


def plan_restoring(source: Path, settings: Settings) -> Plan:
    survey = Survey(source)
    if survey.plan.left_out and not survey.has_manifest:
        raise ParameterError(f"{survey.plan.left_out[0]} and another entry would both become one file")
    survey.warn()
    if manifest := find_entry(source, MANIFEST) if survey.has_manifest else None:
        settings.bytes_read += manifest.stat().st_size
    return survey.plan


def _complete(plan: Plan, root: Path, found: Occupants, settings: Settings) -> None:
    """Adds what is missing. What an earlier run finished is checked against its source, and skipped."""
    done, was_marked = _find_done(plan, root, found, settings), is_marked(root)
    pending = [member for member in plan.members() if member.name not in done]
    if not pending and not was_marked and not plan.faults and _has_its_manifest(plan, root):
        settings.bytes_written += (root / MANIFEST).stat().st_size if plan.action is Action.COMPRESS else 0
        discard_leftovers(root)
        return
    try:
        mark(root)
        fill(plan, root, done, settings)
        _finish(plan, root, settings, f"the rest is in {root}")
    except BaseException:
        with suppress(OSError):  # a folder that gained nothing is what it was
            if not was_marked and not any(os.path.lexists(root / plan.output_name(m)) for m in pending):
                unmark(root)
        raise
    unmark(root)
    discard_leftovers(root)


def _finish(plan: Plan, root: Path, settings: Settings, outcome_of_loss: str) -> None:
    _check_whole(plan, outcome_of_loss)
    if settings.base and plan.action is Action.COMPRESS:
        settings.base.check_unchanged(again=True)
    write_manifest(plan, root, settings)


def _check_whole(plan: Plan, outcome: str) -> None:
    if plan.faults:
        raise joined(plan.faults, outcome)


def _find_done(plan: Plan, root: Path, found: Occupants, settings: Settings) -> set[str]:
    done = set()
    for member in plan.members():
        path = root / (name := plan.output_name(member))
        if name not in found.replaced:
            if member.kind is Kind.FOLDER and path.is_dir():
                done.add(member.name)
        elif member.kind is not Kind.FOLDER and is_done(plan, member, root, settings):
            done.add(member.name)
            if member.kind in FILES:
                size = plan.sources[member.name].stat().st_size
                settings.files_skipped += 1
                settings.bytes_read += size
                settings.bytes_written += path.stat().st_size
                settings.options.progress(size)
        elif member.kind is Kind.COPY and is_litter(path):
            path.unlink()
        else:
            raise FileExistsError(errno.EEXIST, "File exists, with other contents", str(path))
    if plan.action is Action.COMPRESS and MANIFEST in found.replaced and not _can_read_manifest(root):
        raise FileExistsError(errno.EEXIST, "File exists, with other contents", str(root / MANIFEST))
    return done


def _can_read_manifest(root: Path) -> bool:
    try:
        return read_manifest(root) is not None
    except HansError:
        return False


def _has_its_manifest(plan: Plan, root: Path) -> bool:
    if plan.action is not Action.COMPRESS:
        return True
    return (root / MANIFEST).is_file() and (root / MANIFEST).read_bytes() == manifest_text(plan, root)


def _remove_abandoned(plan: Plan, root: Path) -> None:
    """The partial files that a killed run left of these members."""
    names = plan.output_names()
    stems = {(os.path.dirname(name), f".{os.path.basename(name)[:48]}") for name in names}
    for folder in {folder for folder, _ in stems}:
        if (root / folder).resolve() != root / folder:
            continue
        for partial in (root / folder).glob(f".*{PARTIAL_SUFFIX}"):
            stem = partial.name.removesuffix(PARTIAL_SUFFIX).rpartition(".")[0]
            if (
                (folder, stem) in stems
                and partial.is_file()
                and os.path.join(folder, partial.name) not in names
            ):
                partial.unlink()
