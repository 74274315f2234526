"""NumPy's .npy: a Python literal that describes one array, then its bytes."""

import ast
from typing import Any

from hans.core.dtype_text import is_type_code
from hans.core.dtypes import DESCRIBED, from_numpy, to_text
from hans.core.lazy_numpy import np
from hans.core.limits import MAX_DTYPE_NESTING, MAX_DTYPE_TEXT, MAX_NPY_HEADER
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.problems import HeaderTooLong, NotUnderstood, PastLimit, TooDeep
from hans.files.io.sources import Source

MAGIC = b"\x93NUMPY"


def read(source: Source) -> Contents:
    tensor, block = read_array(source, 0, None, "arr_0")
    return Contents("npy", [tensor], [block])


def read_array(source: Source, start: int, end: int | None, name: str) -> tuple[Tensor, Tensor]:
    """The array, and the same bytes in row-major order. The header must not pass `end`."""
    reader = HeaderReader(source, start)
    version = reader.read(8)[6]
    length = reader.unpack("H" if version == 1 else "I")
    if length > MAX_NPY_HEADER:
        raise HeaderTooLong(MAX_NPY_HEADER)
    if end is not None and reader.position + length > end:  # or many members could share one long header
        raise NotUnderstood("its header is longer than the member")
    text, shape_mark, shape_text = (
        reader.read(length).decode("utf-8" if version > 2 else "latin-1").rpartition("'shape'")
    )
    header = _literal((text + shape_mark + shape_text.replace("L", "")).strip())  # Python 2 wrote 3L
    _check_descr(header["descr"], 0)
    numpy = np.lib.format.descr_to_dtype(header["descr"])
    if numpy.hasobject:
        raise NotUnderstood("it holds pickled objects")
    dtype, shape, is_fortran = from_numpy(numpy), tuple(header["shape"]), header["fortran_order"]
    if dtype.code == DESCRIBED and len(to_text(dtype)) > MAX_DTYPE_TEXT:
        raise PastLimit(f"its dtype takes more than {MAX_DTYPE_TEXT} bytes to describe")
    block = Tensor(name, dtype, shape[::-1] if is_fortran else shape, reader.position)
    return (
        Tensor(name, block.dtype, shape, block.offset, block.byte_strides[::-1]) if is_fortran else block
    ), block


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (MemoryError, RecursionError):  # how the parser refuses deep nesting
        raise TooDeep from None
    except SyntaxError as error:
        raise (TooDeep() if "too many nested" in str(error) else error) from None


def _check_descr(descr: Any, depth: int) -> None:
    """Only what NumPy writes: a type code, or a list of fields."""
    if depth > MAX_DTYPE_NESTING:
        raise PastLimit(f"its dtype is nested more than {MAX_DTYPE_NESTING} deep")
    if isinstance(descr, list):
        for field in descr:
            _check_descr(field[1], depth + 1)
    elif not is_type_code(descr):
        raise NotUnderstood(f"its dtype is {descr!r:.80}")
