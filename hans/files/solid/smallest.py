"""Packs a borrower: never larger than it would be alone, and no slower than its size needs."""

from bisect import bisect
from itertools import accumulate
from typing import IO

from hans.files.container.batches import Options
from hans.files.container.loans import Loans
from hans.files.container.packing import pack
from hans.files.formats._tensor import Tensor
from hans.files.io.sources import Source
from hans.files.solid.costs import coded_share

_TRIAL = 256 << 10  # bytes; a whole segment
_MAX_TRIALS, _BYTES_A_TRIAL = 8, 8 << 20
_MAX_LOSS = 1.015


class _Larger(Exception):
    pass


def level_for_deltas(source: Source, blocks: list[Tensor], loans: Loans, level: str) -> str:
    """`small` takes several times as long over a delta, and mostly gains next to nothing. Trials tell."""
    if level != "small" or not blocks:
        return level
    ends = list(accumulate(block.nbytes for block in blocks))
    trials, sizes = min(1 + ends[-1] // _BYTES_A_TRIAL, _MAX_TRIALS), {"fast": 0.0, "small": 0.0}
    for trial in range(trials):
        block = blocks[bisect(ends, ends[-1] * (2 * trial + 1) // (2 * trials))]
        loan = loans.bases[block.offset]
        shared = min(block.nbytes, loan.size)
        at = shared // (2 * _TRIAL) * _TRIAL
        data = source.read(block.offset + at, min(shared - at, _TRIAL))
        loans.reader.read_into(loan.spot.key, at, memoryview(base := bytearray(len(data))))
        for each in sizes:
            sizes[each] += coded_share(data, bytes(base), block.dtype, each)
    return "fast" if sizes["fast"] <= _MAX_LOSS * sizes["small"] else level


def pack_smallest(source: Source, file: IO[bytes], loans: Loans, level: str, options: Options) -> bool:
    """Returns whether the loans were used. `file` is empty at first."""
    if loans.lenders():
        pack(source, file.write, level, None, "", options, loans=loans)
        options = options._replace(progress=lambda _: None)
        if _is_larger_alone(source, file.tell(), level, options):
            return True
        file.seek(0)
        file.truncate()
    pack(source, file.write, level, None, "", options)
    return False


def _is_larger_alone(source: Source, size: int, level: str, options: Options) -> bool:
    """It is coded only as far as it takes to tell."""

    def count(data: memoryview) -> None:
        nonlocal size
        if (size := size - len(data)) < 0:
            raise _Larger

    try:
        pack(source, count, level, None, "", options)
    except _Larger:
        return True
    return False
