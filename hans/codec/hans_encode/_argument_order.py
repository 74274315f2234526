"""Tells arguments that are in the wrong order from ones that are invalid or damaged.

HansEncode puts the pdf first and HansDecode puts it last, so the one's results are not the other's arguments.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import permutations
from typing import Any

from hans.codec.hans_encode._operator_header import MAX_HEADER, Header, probe_positions
from hans.core.errors import CorruptDataError, HansError, ParameterError, UnsupportedFormatError
from hans.core.view import TensorView

PDF_SHAPES = ((1, 256), (256,))
DECODE_ORDER = "decode takes (mantissa, fixed, var, pdf), and encode returns (pdf, mantissa, fixed, var)"

Read = Callable[[TensorView, int, int], bytes]


def wrong_order(finding: str, order: str) -> ParameterError:
    return ParameterError(f"the arguments are in the wrong order: {finding}; {order}")


def check_pdf_place(others: Mapping[str, Any], order: str) -> None:
    """No argument but the pdf is int32, so one that looks like it is out of place. Reads no data."""
    for name, value in others.items():
        if (
            getattr(value, "shape", None) in PDF_SHAPES
            and str(getattr(value, "dtype", "")).removeprefix("torch.") == "int32"
        ):
            raise wrong_order(f"the pdf was given as {name}", order)


def check_flag_places(flags: Mapping[str, Any], order: str) -> None:
    for name, value in flags.items():
        if getattr(value, "ndim", 0):
            raise wrong_order(f"a tensor was given as {name}", order)


@contextmanager
def naming_swaps(buffers: Mapping[str, TensorView], read: Read = TensorView.read) -> Iterator[None]:
    """When mantissa, fixed and var are refused, but fit together in another order, says that instead."""
    try:
        yield
    except (CorruptDataError, UnsupportedFormatError):
        fitting = (order for order in permutations(buffers) if _fit([buffers[name] for name in order], read))
        order = next(fitting, tuple(buffers))  # the order given comes first
        swaps = [
            f"{role} was given as {name}" for role, name in zip(buffers, order, strict=True) if role != name
        ]
        if swaps:
            raise wrong_order(", and ".join(swaps), DECODE_ORDER) from None
        raise


def _fit(buffers: list[TensorView], read: Read) -> bool:
    def probe(view: TensorView, size: int) -> bytes:
        return b"".join(read(view, position, 1) for position in probe_positions(size))

    mantissa, fixed, var = buffers
    try:
        Header(read(fixed, 0, MAX_HEADER)).check_buffers(mantissa, fixed, var, probe)
    except HansError:
        return False
    return True
