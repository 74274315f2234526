"""hans verify."""

import argparse
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hans.cli.bases import open_inputs
from hans.cli.convert import input_of, total_size
from hans.cli.display import human, progress_bar, report
from hans.core.errors import CorruptDataError, HansError, UnsupportedFormatError
from hans.core.pending_file import is_path
from hans.files.container.base import Base
from hans.files.container.batches import Options
from hans.files.container.damage import damaged_tensors
from hans.files.container.unpacking import unpack
from hans.files.folders.manifest import Kind
from hans.files.folders.members import joined
from hans.files.folders.survey import Survey
from hans.files.io.roots import roots_of
from hans.files.io.sources import open_source
from hans.files.io.urls import is_url, shown
from hans.files.solid.debts import Debts, real


@dataclass
class _Findings:
    files: int = 0
    size: int = 0
    unchecked: int = 0
    faults: list[HansError] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    folder_fields: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)


def run(arguments: argparse.Namespace, name: str) -> None:
    found, given, name = _Findings(), name, shown(name)
    with (
        open_inputs(arguments, input_of(given)) as (source, base),
        progress_bar(arguments, name, total_size(source)) as progress,
    ):
        options = Options(arguments.threads, progress)
        if is_path(source) and os.path.isdir(source):
            _check_folder(Path(source), base, options, found)
        else:
            found.size = _check_container(source, base, options, found)
        if is_url(given) and is_path(source):  # people know the folder by its URL, and not by its mirror
            for fault in found.faults:
                fault.args = (str(fault).replace(str(source), name.rstrip("/")),)
    fields = {
        "input": name,
        "intact": not found.faults,
        "files": found.files,
        "unchecked_files": found.unchecked,
        "damaged_tensors": found.damaged,
    }
    if arguments.json or not found.faults:
        summary = f"{name}: intact; {found.files} compressed file(s) restore to {human(found.size)}"
        report(arguments, fields | found.folder_fields, "; ".join([summary, *found.remarks]))
    if found.faults:
        raise joined(found.faults)


def _check_folder(folder: Path, base: Base | None, options: Options, found: _Findings) -> None:
    survey = Survey(folder)
    plan = survey.plan
    containers, copies = (
        [plan.sources[m.name] for m in plan.members(k)] for k in (Kind.CONTAINER, Kind.COPY)
    )
    if not (containers or survey.has_manifest or plan.faults):
        raise UnsupportedFormatError(f"{folder} holds no compressed files")
    survey.warn()
    found.faults += plan.faults
    spares = set(survey.spares)
    lost = _lost_with_others(folder, containers, found)
    for file in [*(file for file in containers if file not in lost), *survey.spares]:
        try:
            size = _check_container(file, base, options, found)
            found.size += 0 if file in spares else size
        except HansError as error:
            found.faults.append(error)
    without_checksum = {*survey.added, *survey.unlisted, *plan.left_out} - {*containers, *spares}
    matching = set(copies) - without_checksum - set(survey.changed)
    found.unchecked = len(without_checksum)
    is_listed = survey.has_manifest and not survey.unlisted
    found.folder_fields = {
        "has_manifest": is_listed,
        "missing_files": survey.relative(survey.missing),
        "lost_files": survey.relative(lost),
        "changed_files": survey.relative(survey.changed),
        "added_files": survey.relative(survey.added),
    }
    remarks = {
        f"{len(matching)} other file(s) match the manifest": bool(matching),
        f"{len(survey.changed)} file(s) were changed": bool(survey.changed),
        f"{found.unchecked} other file(s) have no checksum": bool(found.unchecked),
        "without a manifest, a missing file would go unnoticed": not is_listed,
    }
    found.remarks = [remark for remark, applies in remarks.items() if applies]


def _lost_with_others(folder: Path, containers: list[Path], found: _Findings) -> list[Path]:
    """In a solid archive, the files that need one which is missing."""
    paths = {real(file): file for file in containers if roots_of(file)}  # the others say what they lack
    debts = Debts(paths)
    lost: dict[Path, None] = {}
    for name in sorted({name for names in debts.missing.values() for name in names}):
        borrowers = debts.above(path for path, names in debts.missing.items() if name in names)
        files = [paths[path] for path in paths if path in borrowers]
        lost |= dict.fromkeys(files)
        shown_files = ", ".join(file.relative_to(folder).as_posix() for file in files)
        found.faults.append(
            CorruptDataError(f"without {name}, these cannot be restored whole: {shown_files}")
        )
    found.files += len(lost)
    return list(lost)


def _check_container(file: Any, base: Base | None, options: Options, found: _Findings) -> int:
    """The size that it restores to, if it does."""
    found.files += 1
    with open_source(file) as opened:
        try:
            return sum(unpack(opened, lambda _: None, base, options).sizes)
        except UnsupportedFormatError:  # an unknown mode is both, and a newer release may read it
            raise
        except CorruptDataError as error:
            names = damaged_tensors(opened, base, options.threads)
            found.faults.append(CorruptDataError(f"{error}; {_finding(names, opened.size is None)}"))
            found.damaged += names or []
            return 0


def _finding(names: list[str] | None, is_pipe: bool) -> str:
    if names is None:
        return f"the damaged tensors cannot be named {'from a pipe' if is_pipe else 'without the index'}"
    return f"damaged tensors: {', '.join(names)}" if names else "every tensor can still be read"
