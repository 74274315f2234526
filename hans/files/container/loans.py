"""What a container in a solid archive borrows from other files of the archive, its lenders."""

import re
from typing import Any, NamedTuple, Protocol

from hans.codec import checksum
from hans.core.dtypes import BY_NAME, DType
from hans.files.io.suffixes import SUFFIX

CHUNK = 64 << 10  # bytes of a repeat under one checksum, so that a part can be checked by itself
_KEY = re.compile(r"([^\0]+)\0([0-9]{1,19})(?:\0(\w+)\0(\w+))?")
_MAX_NAME = 4096 + len(SUFFIX)


class BaseReader(Protocol):
    def read_into(self, name: str, offset: int, buffer: memoryview) -> None: ...


class Spot(NamedTuple):
    """Where borrowed bytes start, in a lender's original. With `cast`, they change type on the way."""

    lender: str
    offset: int
    cast: tuple[DType, DType] | None = None

    @property
    def key(self) -> str:
        return "\0".join([self.lender, str(self.offset), *(dtype.name for dtype in self.cast or ())])


class Loan(NamedTuple):
    spot: Spot
    size: int  # bytes that are on offer, after any cast
    label: str = ""  # the type of the weights, if quantised blocks are predicted from them


class Loans(NamedTuple):
    """For one file, each by its offset there."""

    reader: BaseReader
    repeats: dict[int, Loan]  # of a block, or of all that lies between two
    bases: dict[int, Loan]
    weights: dict[int, Loan]
    level: str | None = None  # for the deltas, if it is not the file's

    def lenders(self) -> list[str]:
        loans = (*self.repeats.values(), *self.bases.values(), *self.weights.values())
        return sorted({loan.spot.lender for loan in loans})


def parse_key(key: str) -> Spot | None:
    if not (match := _KEY.fullmatch(key)) or not is_lender_name(match[1]):
        return None
    if match[3] and not (match[3] in BY_NAME and match[4] in BY_NAME):
        return None
    return Spot(match[1], int(match[2]), (BY_NAME[match[3]], BY_NAME[match[4]]) if match[3] else None)


def is_lender_name(name: Any) -> bool:
    """A container's path within an archive."""
    return (
        type(name) is str
        and name.endswith(SUFFIX)
        and len(name) <= _MAX_NAME
        and not re.search("[\0\ud800-\udc7f\udd00-\udfff]", name)  # no file can be named so
        and {"", ".", ".."}.isdisjoint(name.split("/"))
    )


def chunk_checks(data: memoryview) -> bytes:
    return b"".join(
        checksum(data[at : at + CHUNK]).to_bytes(4, "little") for at in range(0, len(data), CHUNK)
    )
