import json

import numcodecs
import numpy as np
import pytest

import hans
from hans.integrations.numcodecs import Hans
from tests.helpers import BF16, LEVELS, assert_same, run_python, weights

X = weights((300, 257), np.float32)
ARRAYS = {
    "float32": X,
    "fortran": np.asfortranarray(X),
    "bfloat16": X.astype(BF16),
    "big-endian": X.astype(">f8"),
    "dates": np.arange(1000).astype("M8[s]"),
    "text": np.array(["a", "bcd"] * 50),
    "records": np.zeros(10, [("a", "i2"), ("b", "f8")]),
    "empty": X[:0],
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ARRAYS)
def test_decoding_gives_the_bytes_in_memory_order(name, level):
    codec, x = Hans(level=level), ARRAYS[name]
    chunk = codec.encode(x)
    assert bytes(codec.decode(chunk)) == x.tobytes(order="A")
    out = np.empty_like(x)
    assert codec.decode(bytearray(chunk), out=out) is out
    assert_same(out, x)


def test_a_chunk_is_a_frame():
    assert_same(hans.decompress(Hans().encode(X)), X)


@pytest.mark.parametrize(("label", "dtype"), [("bfloat16", BF16), (np.float32, np.float32), (">f4", ">f4")])
def test_a_label_makes_raw_bytes_compress_like_the_array(label, dtype):
    config = json.loads(json.dumps(Hans(dtype=label).get_config()))
    codec, data = numcodecs.get_codec(config), X.astype(dtype).tobytes()
    chunk, out = codec.encode(data), bytearray(len(data))
    assert len(chunk) < 1.01 * len(Hans().encode(X.astype(dtype))) < len(numcodecs.Zstd(3).encode(data))
    assert codec.decode(chunk, out) == data


def test_the_entry_point_needs_no_import():
    code = "import numcodecs; print(numcodecs.get_codec({'id': 'hans', 'level': 'small'}))"
    assert run_python(code) == "Hans(dtype=None, level='small')"


def test_bad_input_is_explained():
    chunk = Hans().encode(X)
    for damaged in (chunk[:-1], chunk + b"x", chunk[:999] + b"oops" + chunk[1003:]):
        with pytest.raises(hans.CorruptDataError):
            Hans().decode(damaged)
    with pytest.raises(hans.ParameterError, match="out has 5 bytes"):
        Hans().decode(chunk, bytearray(5))
    with pytest.raises(hans.ParameterError, match="objects"):
        Hans().encode(np.array([object()]))
    for options in ({"level": 3}, {"dtype": "nonsense"}, {"dtype": [("a", "f4")]}):
        with pytest.raises(hans.ParameterError, match=next(iter(options))):
            Hans(**options)
