"""NumPy's .npy: a Python literal that describes one array, then its bytes."""

import ast

from hans.core.dtypes import from_numpy
from hans.core.lazy_numpy import np
from hans.files.contents import Contents, NotUnderstood, Tensor
from hans.files.formats.header_reader import HeaderReader
from hans.files.sources import Source

_MAX_LITERAL = 1 << 18  # parsing takes a hundred times as much memory


def matches(start: bytes) -> bool:
    return start.startswith(b"\x93NUMPY")


def read(source: Source) -> Contents:
    tensor, block = read_array(source, 0, "arr_0")
    return Contents("npy", [tensor], [block])


def read_array(source: Source, start: int, name: str) -> tuple[Tensor, Tensor]:
    """The array, and the same bytes in row-major order."""
    reader = HeaderReader(source, start)
    version = reader.read(8)[6]
    length = reader.unpack("H" if version == 1 else "I")
    if length > _MAX_LITERAL:
        raise NotUnderstood(f"its header is longer than {_MAX_LITERAL} bytes")
    text, shape_mark, shape_text = (
        reader.read(length).decode("utf-8" if version > 2 else "latin-1").rpartition("'shape'")
    )
    try:
        header = ast.literal_eval(
            (text + shape_mark + shape_text.replace("L", "")).strip()
        )  # Python 2 wrote 3L
    except MemoryError:  # how the parser refuses deep nesting
        raise NotUnderstood("its header is nested too deeply") from None
    numpy = np.lib.format.descr_to_dtype(header["descr"])
    if numpy.hasobject:
        raise NotUnderstood("it holds pickled objects")
    shape, is_fortran = tuple(header["shape"]), header["fortran_order"]
    block = Tensor(name, from_numpy(numpy), shape[::-1] if is_fortran else shape, reader.position)
    return (
        Tensor(name, block.dtype, shape, block.offset, block.byte_strides[::-1]) if is_fortran else block
    ), block
