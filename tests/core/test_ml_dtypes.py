"""Every type of ml_dtypes round-trips as the format says, or is refused by name."""

import io

import ml_dtypes
import numpy as np
import pytest

import hans
from tests import reference
from tests.golden.makers import newer_ml_dtypes as golden
from tests.helpers import BF16, LEVELS, assert_same, run_python, weights

TYPES = [name for name, kind in vars(ml_dtypes).items() if kind in np.sctypeDict.values()]
NEWER = [name for name in golden.ITEMSIZES if name in TYPES]


@pytest.mark.parametrize("name", TYPES)
def test_every_type_round_trips_and_the_reference_decoder_agrees(name):
    for dtype in golden.forms(name).values():
        x = np.frombuffer(weights(2048, np.float32).tobytes(), dtype).reshape(-1, 64)
        for level in LEVELS:
            frame = hans.compress(x, level=level)
            assert_same(hans.decompress(frame), x)
            assert reference.read_frame(frame)[1:3] == (list(x.shape), x.tobytes())
        assert_same(hans.decompress(hans.compress(x, base=x[::-1]), base=x[::-1]), x)


@pytest.mark.parametrize("name", golden.ITEMSIZES)
@pytest.mark.parametrize("form", ["", "-big", "-field"])
def test_frames_of_the_first_release_open_or_ask_for_an_upgrade(name, form):
    frame = (golden.FOLDER / f"{name}{form}.frame").read_bytes()
    assert reference.read_frame(frame)[2] == golden.content(name)
    if name in TYPES:
        x = hans.decompress(frame)
        assert (x.dtype, x.shape) == (golden.forms(name)[name + form], golden.SHAPE)
        assert x.tobytes() == golden.content(name)
        assert reference.read_frame(hans.compress(x))[0] == reference.read_frame(frame)[0]
    else:
        with pytest.raises(hans.UnsupportedFormatError, match=f"'{name}': upgrade ml_dtypes"):
            hans.decompress(frame)


def test_a_type_that_this_ml_dtypes_lacks_is_named():
    code = """import sys, hans, ml_dtypes
vars(ml_dtypes).pop("int1", None)
try: hans.decompress(open(sys.argv[1], "rb").read())
except hans.UnsupportedFormatError as error: print(error)"""
    assert run_python(code, golden.FOLDER / "int1.frame").endswith("no type 'int1': upgrade ml_dtypes")


@pytest.mark.parametrize("name", NEWER)
def test_containers_refuse_the_type_and_keep_a_file_that_holds_it(name):
    x = np.frombuffer(golden.content(name), getattr(ml_dtypes, name))
    with pytest.raises(hans.ParameterError, match=f"{name}, which safetensors lacks"):
        hans.save_file({"x": x}, io.BytesIO())
    original, packed, restored = io.BytesIO(), io.BytesIO(), io.BytesIO()
    np.save(original, x)
    hans.compress_file(io.BytesIO(original.getvalue()), packed)
    hans.decompress_file(io.BytesIO(packed.getvalue()), restored)
    assert restored.getvalue() == reference.read_container(packed.getvalue(), None).original
    assert restored.getvalue() == original.getvalue()


@pytest.mark.parametrize(("name", "part"), [("complex32", np.float16), ("bcomplex32", BF16)])
def test_complex_numbers_compress_like_their_parts(name, part):
    parts = weights(65536, part)
    most = 1.01 * len(hans.compress(parts))
    assert len(hans.compress(parts.tobytes(), dtype=name)) < most
    if name in TYPES:
        assert len(hans.compress(parts.view(getattr(ml_dtypes, name)), dtype=name)) < most


@pytest.mark.skipif("complex32" not in TYPES, reason="this ml_dtypes has no complex32")
def test_the_two_types_called_complex32():
    torch = pytest.importorskip("torch")
    x = np.array([1 + 2j, -3j], ml_dtypes.complex32)
    tensor = hans.decompress(hans.compress(x), framework="pt")
    assert tensor.to(torch.complex64).tolist() == [1 + 2j, -3j]
    with pytest.raises(hans.ParameterError, match=r"out is ml_dtypes\.complex32 .* holds complex32"):
        hans.decompress(hans.compress(tensor), out=np.empty_like(x))
