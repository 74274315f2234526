"""torch, DLPack and the absence of optional packages."""

import numpy as np
import pytest
import torch

import hans
from hans.core.dtypes import BY_NAME
from hans.core.view import view_of
from tests.helpers import BF16, assert_same, noise, run_python, weights

TORCH_DTYPES = [
    getattr(torch, name) for name in BY_NAME if hasattr(torch, name) and not name.endswith(("int2", "int4"))
]


class Exporter:
    """Offers nothing but DLPack, in its first version if `old`."""

    def __init__(self, tensor, old):
        self.tensor, self.old = tensor, old

    def __dlpack__(self, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        return self.tensor.__dlpack__(**options)


def raw(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", TORCH_DTYPES, ids=str)
def test_every_torch_dtype(dtype):
    data = noise(4096) & (1 if dtype is torch.bool else 255)
    x = torch.from_numpy(data.copy()).view(dtype).reshape(16, -1)
    blob = hans.compress(x)
    restored = hans.decompress(blob, framework="pt")
    assert (restored.dtype, restored.shape) == (dtype, x.shape)
    assert raw(restored) == raw(x) == hans.decompress(blob).tobytes() == data.tobytes()


def test_torch_views_are_read_in_place():
    x = torch.randn(8, 16, 30, 30, requires_grad=True).bfloat16()
    for view in (x, x.contiguous(memory_format=torch.channels_last), x[1::2, 3], x[0].expand(3, -1, -1, -1)):
        assert view_of(view, "x").address == view.data_ptr()
        assert torch.equal(hans.decompress(hans.compress(view), framework="pt"), view)
    for shape in [(), (0,), (3, 0)]:
        assert hans.decompress(hans.compress(torch.ones(shape)), framework="pt").shape == shape


def test_lazy_conjugates_keep_their_values():
    x = torch.randn(50, dtype=torch.complex64).conj()
    for view in (x, x.imag):
        assert torch.equal(hans.decompress(hans.compress(view), framework="pt"), view)
    with pytest.raises(hans.ParameterError, match="read-only"):
        hans.decompress(hans.compress(x), out=x)


def test_operator_returns_the_framework_given(tmp_path):
    x = torch.randn(256, 256).bfloat16()
    for out in (None, (None, tmp_path / "mantissa", None, tmp_path / "var")):
        pdf, *buffers = hans.encode(x, out=out)
        assert [t.dtype for t in (pdf, *buffers)] == [torch.int32] + [torch.bfloat16] * 3
        assert torch.equal(hans.decode(*buffers), x)
        assert hans.decode(*buffers, framework="np").dtype == BF16


def test_autograd_notices_a_write_through_out():
    x = torch.randn(100, requires_grad=True)
    y = x.exp()
    hans.decompress(hans.compress(torch.zeros(100)), out=y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_tensors_without_plain_memory_are_refused():
    freed = torch.ones(100)
    freed.untyped_storage().resize_(0)
    refused = {
        "freed": freed,
        "device meta": torch.ones(3, device="meta"),
        "sparse": torch.eye(3).to_sparse(),
    }
    for message, tensor in refused.items():
        with pytest.raises(hans.ParameterError, match=message):
            hans.compress(tensor)
    with pytest.raises(hans.ParameterError, match="torch has no dtype"):
        hans.decompress(hans.compress(np.zeros(3, "S2")), framework="pt")
    with pytest.raises(hans.ParameterError, match="share memory"):
        hans.decompress(hans.compress(torch.ones(3, 3)), out=torch.ones(3).expand(3, 3))


@pytest.mark.parametrize("old", [False, True])
def test_dlpack(old):
    x = torch.randn(40, 60).bfloat16().T[3:]
    blob = hans.compress(Exporter(x, old))
    assert blob == hans.compress(x)
    out = torch.zeros_like(x)
    hans.decompress(blob, out=Exporter(out, old))
    assert torch.equal(out, x)


def test_view_as_array_shares_memory():
    x = weights((5, 7))[::-1, 1::2]
    assert_same(view_of(x, "x").array(), x)
    assert np.shares_memory(view_of(x, "x").array(), x)


def test_saved_from_torch_and_read_without_it(tmp_path):
    (tmp_path / "blob").write_bytes(hans.compress(torch.tensor([1.5, -2], dtype=torch.bfloat16)))
    code = """
        import sys
        sys.modules["torch"] = None
        import hans
        blob = open(sys.argv[1], "rb").read()
        x = hans.decompress(blob)
        try:
            hans.decompress(blob, framework="pt")
        except hans.ParameterError as error:
            print(x.dtype, x.tolist(), error)
    """
    assert run_python(code, tmp_path / "blob").startswith('bfloat16 [1.5, -2.0] framework "pt" needs torch')


def test_import_loads_no_optional_package():
    code = """
        import hans, sys
        [getattr(hans, name) for name in hans.__all__]
        print(*{"torch", "transformers", "safetensors", "huggingface_hub"} & set(sys.modules))
    """
    assert run_python(code) == ""
