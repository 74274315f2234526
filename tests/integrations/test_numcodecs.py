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


@pytest.mark.parametrize("level", LEVELS)
def test_the_checks_that_numcodecs_puts_its_own_codecs_through(level, tmp_path, monkeypatch):
    common = pytest.importorskip("numcodecs.tests.common", reason="later wheels leave the checks out")
    codec = Hans(level=level)
    arrays = [x for name, x in ARRAYS.items() if name not in ("bfloat16", "empty")]
    arrays += [np.array(common.greetings), X[0] > 0, np.arange(1000).astype("m8[ns]")]
    for x in arrays:
        common.check_encode_decode(x, codec)
    common.check_config(codec)
    common.check_config(Hans(dtype="bfloat16", max_output_size=5))
    common.check_err_encode_object_buffer(codec)
    common.check_err_decode_object_buffer(codec)
    monkeypatch.setattr(common, "Hans", Hans, raising=False)
    common.check_repr(f"Hans(dtype='float16', level='{level}')")
    monkeypatch.chdir(tmp_path)
    common.check_backwards_compatibility("hans", arrays, [codec])


def test_references_in_a_structure_are_a_type_error_too():
    chunk, x = Hans().encode(np.arange(4)), np.zeros(4, [("a", object)])
    for call in (lambda: Hans().encode(x), lambda: Hans().decode(chunk, x), lambda: hans.compress(x)):
        with pytest.raises(TypeError, match="objects"):
            call()


def test_max_output_size_is_obeyed_and_not_stored():
    chunk = Hans().encode(X)
    assert bytes(Hans(max_output_size=X.nbytes).decode(chunk)) == X.tobytes()
    codec = numcodecs.get_codec({"id": "hans", "max_output_size": X.nbytes - 1})
    for out in (None, np.empty_like(X)):
        with pytest.raises(hans.ParameterError, match=f"max_output_size={X.nbytes - 1}"):
            codec.decode(chunk, out)
    assert codec.get_config() == {"id": "hans", "level": "fast", "dtype": None}
    with pytest.raises(hans.ParameterError, match="max_output_size"):
        Hans(max_output_size="1M")


def test_options_from_a_newer_release():
    assert numcodecs.get_codec({"id": "hans", "_note": 1}) == Hans()
    with pytest.raises(hans.UnsupportedFormatError, match=r"future.*newer release"):
        numcodecs.get_codec({"id": "hans", "future": 1})


def test_labels_that_the_first_release_stored_open_without_importing_ml_dtypes():
    code = """import sys, numcodecs
for label in ("int1", "uint1", "float8_e5m3fnu", "complex32", "bcomplex32", ">c4", ">V4", ">V1"):
    codec = numcodecs.get_codec({"id": "hans", "level": "fast", "dtype": label})
    assert bytes(codec.decode(codec.encode(b"abcd" * 999))) == b"abcd" * 999
    assert numcodecs.get_codec(codec.get_config()) == codec
print("ml_dtypes" in sys.modules)"""
    assert run_python(code) == "False"
