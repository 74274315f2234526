"""What several targets ask of hans."""

import io

import numpy as np

from hans import HansError, compress_file, decompress_file, safe_open
from hans.codec import checksum
from hans.codec import simd as instruction_sets
from hans.files.formats import PLAIN, read_contents
from hans.files.io.sources import open_source
from tests.helpers import instruction_set

MAX_OUTPUT = 4 << 20
MAX_TENSORS_READ = 6


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def attempt(function, *arguments, **options):
    """The result, or None if hans refuses. Any other exception is a finding."""
    try:
        return function(*arguments, **options)
    except HansError:
        return None


def exact_copy(data, strided=False):
    """In an allocation with nothing to spare, so that AddressSanitizer sees one byte too many."""
    copy = np.empty(len(data) * (2 if strided else 1), np.uint8)[:: 2 if strided else 1]
    copy[:] = np.frombuffer(data, np.uint8)
    return copy


def decode_on_every_path(decode, size):
    """What `decode(out)` gives, whatever its checksum; None if it is refused sooner. The paths must agree."""
    results = set()
    for number, name in enumerate(instruction_sets.available()):
        out = exact_copy(bytes([number]) * size)  # so that a byte left unwritten differs
        with instruction_set(name):
            try:
                decode(out)
                results.add(out.tobytes())
            except HansError as error:
                results.add(out.tobytes() if "fails its checksum" in str(error) else None)
    assert len(results) == 1, "the instruction sets disagree"
    return results.pop()


def restored(file, **options):
    decompress_file(file, output := io.BytesIO(), threads=1, **options)
    return output.getvalue()


def tensors_of(data, **options):
    """The bytes of the first few tensors, or None for those refused. Each is read in every way there is."""
    with safe_open(io.BytesIO(data), threads=1, max_output_size=MAX_OUTPUT, **options) as file:
        file.metadata()
        return {name: attempt(_read_tensor, file, name) for name in file.offset_keys()[:MAX_TENSORS_READ]}


def _read_tensor(file, name):
    part, whole = file.get_slice(name), file.get_tensor(name)
    assert isinstance(part.get_dtype(), str)
    assert all(type(length) is int for length in part.get_shape())
    if whole.ndim and whole.nbytes:
        assert _bytes_of(part[..., ::-2]) == _bytes_of(_opaque(whole)[..., ::-2])
    assert _bytes_of(file.get_compressed(name).decompress(threads=1)) == _bytes_of(whole)
    return _bytes_of(whole)


def _opaque(array):
    """NumPy copies a structured array field by field, which leaves out its padding."""
    return array.view(f"V{array.itemsize}")


def _bytes_of(array):
    return _opaque(array).tobytes() if array.nbytes else b""


def check_model_file(data, level, through_pipe):
    """Whatever the file, it comes back, and holds the same tensors compressed as plain."""
    contents = read_contents(open_source((Pipe if through_pipe else io.BytesIO)(data)))
    if contents.format == PLAIN and checksum(data) % 16:
        return  # most mutations end here, and plain bytes all take the same path
    compress_file(
        (Pipe if through_pipe else io.BytesIO)(data), output := io.BytesIO(), level=level, threads=1
    )
    assert restored(io.BytesIO(output.getvalue())) == data
    plain, packed = attempt(tensors_of, data), attempt(tensors_of, output.getvalue())
    assert plain == packed or through_pipe or b"HNS" in data[:4]
