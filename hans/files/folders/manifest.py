"""The list of a compressed folder's members, as JSON. Its check ignores how that text is laid out."""

import enum
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hans.codec import checksum
from hans.core.cached import cached_property
from hans.core.errors import CorruptDataError, ParameterError, UnsupportedFormatError
from hans.files.container.records import SUFFIX
from hans.files.folders.names import MANIFEST, find_entry, folded

FORMAT, VERSION = "hans folder", 1
MAX_MANIFEST = 64 << 20  # about 400,000 members
MAX_NAME = 4096


class Kind(enum.Enum):
    FOLDER = "folder"
    CONTAINER = "container"
    COPY = "copy"
    LINK = "link"
    HARD_LINK = "hard link"


FILES, LINKS = (Kind.CONTAINER, Kind.COPY), (Kind.LINK, Kind.HARD_LINK)
_KEYS = {"format": str, "version": int, "members": list, "check": int}
_MEMBER_KEYS: dict[Kind, dict[str, type]] = {
    Kind.FOLDER: {"kind": str, "name": str},
    **dict.fromkeys(FILES, {"kind": str, "name": str, "size": int, "check": int}),  # noqa: RUF024
    **dict.fromkeys(LINKS, {"kind": str, "name": str, "target": str}),  # noqa: RUF024
}


@dataclass(frozen=True, slots=True)
class Member:
    kind: Kind
    name: str  # its path in the original folder
    size: int = 0  # as stored
    check: int = 0
    target: str = ""  # the member that a link stands for
    successor: tuple[int, int] | None = None  # the size and check of a container that is taking its place

    def is_matched_by(self, mark: tuple[int, int]) -> bool:
        return mark in ((self.size, self.check), self.successor)

    def as_json(self) -> str:
        return json.dumps(self.fields() | ({"_or": self.successor} if self.successor else {}))

    def fields(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in _MEMBER_KEYS[self.kind]} | {"kind": self.kind.value}


class Manifest:
    def __init__(self, members: Iterable[Member]) -> None:
        self.members = {member.name: member for member in members}

    @cached_property
    def by_fold(self) -> dict[str, Member]:
        return {folded(name): member for name, member in self.members.items()}

    def holder(self, member: Member) -> Member:
        """The member that has this one's contents."""
        return self.holder(self.members[member.target]) if member.target else member

    def stored_name(self, member: Member) -> str:
        return member.name + SUFFIX * (self.holder(member).kind is Kind.CONTAINER)

    def check(self) -> int:
        values = (value for member in self.members.values() for value in member.fields().values())
        return checksum("".join(f"{value}\0" for value in values).encode(errors="surrogateescape"))

    def as_bytes(self) -> bytes:
        start = json.dumps({"format": FORMAT, "version": VERSION, "check": self.check()}).removesuffix("}")
        lines = ",\n".join(f"  {member.as_json()}" for member in self.members.values())
        text = f'{start}, "members": [\n{lines}\n]}}\n'.encode()
        if len(text) > MAX_MANIFEST:
            raise ParameterError(f"the folder has too many files: their list takes over {MAX_MANIFEST} bytes")
        return text


def read_manifest(folder: Path) -> Manifest | None:
    """None if the folder has none."""
    if not (path := find_entry(folder, MANIFEST)) or path.is_dir():
        return None
    if not path.is_file():
        raise CorruptDataError(f"{path} is a broken link, or not a file")
    if path.stat().st_size > MAX_MANIFEST:
        raise UnsupportedFormatError(f"{path} is past a limit: it takes more than {MAX_MANIFEST} bytes")
    return parse_manifest(path.read_bytes(), str(path))


def parse_manifest(text: bytes, name: str) -> Manifest | None:
    """None for another program's JSON, which the first release would have copied under this name."""
    try:
        fields = json.loads(text)
        if (
            type(fields) is dict
            and fields.get("format") != FORMAT
            and not {"members", "check"} <= set(fields)
        ):
            return None
        if type(fields) is dict and type(version := fields.get("version")) is int and version != VERSION:
            raise _newer(name, f"format version {version!r:.20}")
        _check_keys(fields, _KEYS, name)
        members = [_parse_member(entry, name) for entry in fields["members"]]
        manifest = Manifest(members)
        _check_tree(members, manifest)
        if (fields["format"], fields["check"]) != (FORMAT, manifest.check()):
            raise ValueError("it fails its checksum")
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(
            f"{name} is damaged or was edited: {error!s:.200}; without it, the folder is read unchecked"
        ) from error
    return manifest


def _newer(name: str, what: str) -> UnsupportedFormatError:
    return UnsupportedFormatError(f"{name} has {what}, from a newer release; upgrade hans to read it")


def _check_keys(fields: Any, types: dict[str, type], name: str) -> None:
    if type(fields) is not dict:
        raise ValueError("it is not a JSON object")
    if unknown := [key for key in fields if key not in types and not key.startswith("_")]:
        raise _newer(name, f"the unknown key {unknown[0]!r:.80}")
    for key, expected in types.items():
        if type(fields.get(key)) is not expected:
            raise ValueError(f"{key!r} is missing, or has the wrong type")


def _parse_member(fields: Any, name: str) -> Member:
    if type(fields) is not dict or type(fields.get("kind")) is not str:
        raise ValueError("a member has no kind")
    try:
        kind = Kind(fields["kind"])
    except ValueError:
        raise _newer(name, f"a member of the unknown kind {fields['kind']!r:.80}") from None
    _check_keys(fields, _MEMBER_KEYS[kind], name)
    other = fields.get("_or")
    successor = (other[0], other[1]) if type(other) is list and len(other) == 2 else None
    return Member(
        kind, **{key: fields[key] for key in _MEMBER_KEYS[kind] if key != "kind"}, successor=successor
    )


def _check_tree(members: list[Member], manifest: Manifest) -> None:
    """Every member lies in real folders of the destination, and every link ends at such a member."""
    folders = {""}
    for member in members:
        name = member.name
        if len(name) > MAX_NAME or "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise ValueError(f"{name!r:.80} is not a path within the folder")
        if name.rpartition("/")[0] not in folders:
            raise ValueError(f"{name!r:.80} does not follow a folder that holds it")
        if member.kind is Kind.FOLDER:
            folders.add(name)
        elif member.kind in LINKS:
            allowed = (*FILES, Kind.FOLDER, Kind.HARD_LINK) if member.kind is Kind.LINK else FILES
            target = manifest.members.get(member.target)
            if not target or target.kind not in allowed or name.startswith(f"{target.name}/"):
                raise ValueError(f"the link {name!r:.80} does not lead to a member that it could stand for")
    if len({manifest.stored_name(member) for member in manifest.members.values()}) < len(members):
        raise ValueError("two members have one name")
