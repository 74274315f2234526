"""Writes a plan's members into a folder that the caller holds."""

import errno
import filecmp
import os
import warnings
from dataclasses import replace
from pathlib import Path

from hans.core.errors import CorruptDataError, UnsupportedFormatError
from hans.core.pending_file import PendingFile, sync_folder
from hans.files.folders.manifest import FILES, Kind, Manifest, Member
from hans.files.folders.members import fingerprint
from hans.files.folders.names import MANIFEST
from hans.files.folders.plan import Plan
from hans.files.transfer import Action, Settings, Transfer

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EXDEV)


def fill(plan: Plan, root: Path, done: set[str], settings: Settings) -> None:
    """Skips the members in `done`. One that is damaged goes to the plan's faults, and the rest go on."""
    folders = plan.members(Kind.FOLDER)
    for member in folders:
        (root / member.name).mkdir(folder_mode(plan.sources[member.name]), exist_ok=True)
    for member in plan.members(*FILES):
        try:
            if member.name not in done:
                plan.transfer(member, root).run(settings)
        except (CorruptDataError, UnsupportedFormatError) as error:
            if plan.action is Action.COMPRESS:
                raise
            plan.faults.append(error)
    for member in [*plan.members(Kind.HARD_LINK), *plan.members(Kind.LINK)]:
        if member.name not in done:
            _link(plan, member, root, settings)
    for folder in [*(root / member.name for member in folders), root]:
        sync_folder(folder)
    plan.check_unchanged()


def folder_mode(like: Path) -> int:
    return like.stat().st_mode & 0o777 | 0o700


def is_done(plan: Plan, member: Member, root: Path, settings: Settings) -> bool:
    """Whether the member is there and right, by reading it in full. A copy may stand for a link."""
    path = root / plan.output_name(member)
    if member.kind in FILES:
        return path.is_file() and plan.transfer(member, root).is_done(settings)
    target = root / plan.output_name(plan.manifest.members[member.target])
    if not path.exists() or not target.exists():
        return path.is_symlink() and os.readlink(path) == os.path.relpath(target, path.parent)
    return path.samefile(target) or filecmp.cmp(path, target, shallow=False)


def manifest_text(plan: Plan, root: Path) -> bytes:
    """Describes the members as they are on disk."""

    def measured(member: Member) -> Member:
        size, check = fingerprint(root / plan.output_name(member), member.kind)
        return replace(member, size=size, check=check)

    return Manifest(measured(m) if m.kind in FILES else m for m in plan.members()).as_bytes()


def write_manifest(plan: Plan, root: Path, settings: Settings) -> None:
    if plan.action is Action.COMPRESS:
        with PendingFile(root / MANIFEST) as pending:
            settings.bytes_written += pending.file.write(manifest_text(plan, root))
            pending.commit(overwrite=True, durable=True)


def _link(plan: Plan, member: Member, root: Path, settings: Settings) -> None:
    path = root / plan.output_name(member)
    target = root / plan.output_name(plan.manifest.members[member.target])
    if plan.faults and not target.exists():
        return
    try:
        if member.kind is Kind.LINK:
            os.symlink(os.path.relpath(target, path.parent), path)
        else:
            os.link(target, path)
    except OSError as error:
        if error.errno not in _NO_LINKS or (plan.action is Action.DECOMPRESS and target.is_dir()):
            raise
        if plan.action is Action.COMPRESS:
            warnings.warn(f"no link can be made for {member.name}, so only the manifest has it", stacklevel=2)
        else:
            read = settings.bytes_read
            Transfer(Action.COPY, target, path).run(settings)
            settings.bytes_read = read
