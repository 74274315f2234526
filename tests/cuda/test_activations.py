"""compress_activations on CUDA tensors."""

import contextlib
import os

import pytest
import torch

from hans.integrations.torch import compress_activations


class Square(torch.autograd.Function):
    """Computes on the CPU, and saves on the GPU, so that it runs under emulation too."""

    @staticmethod
    def forward(context, x, view):
        saved = x.cuda()
        context.save_for_backward(view(saved), view(saved)[:1])
        return view(x) * view(x)

    @staticmethod
    def backward(context, gradient):
        whole, first = context.saved_tensors
        assert whole.is_cuda
        assert torch.equal(first.cpu(), whole.cpu()[:1])
        return (2 * whole.cpu() * gradient).T, None


def step(dtype, shape=(129, 257)):
    x = (torch.randn(shape, generator=torch.manual_seed(0)) / 2).to(dtype).requires_grad_()
    y = x + 0
    for _ in range(2):
        y = Square.apply(y, lambda tensor: tensor.T) - 0.5
    return x, y.sum()


def gradient_of(x, loss, **options):
    return torch.autograd.grad(loss, x, **options)[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(
    ("offload", "offload_all"), [(None, False), ("host", False), ("host", True), ("./host", False)]
)
def test_gradients_are_the_plain_ones(dtype, offload, offload_all, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = gradient_of(*step(dtype))
    for _ in range(2):  # the second step reuses each site's pdf
        with compress_activations(offload, offload_all=offload_all) as stats:
            x, loss = step(dtype)
        assert len(list(tmp_path.glob("host/*"))) == 2 * (offload == "./host")
        assert torch.equal(gradient_of(x, loss, retain_graph=True), expected)
        assert torch.equal(gradient_of(x, loss), expected)
    mantissa = stats.original_bytes * (1 - 1 / dtype.itemsize)
    assert stats.original_bytes == 2 * x.nbytes
    assert mantissa < stats.resident_bytes + stats.offloaded_bytes < 0.92 * stats.original_bytes
    if offload_all:
        assert stats.resident_bytes == 2 * dtype.itemsize  # the element that does not fill a group of 64
    else:
        assert stats.offloaded_bytes == pytest.approx(mantissa if offload else 0, rel=0.001)
    assert not list(tmp_path.glob("host/*"))


def test_a_storage_is_packed_on_the_stream_that_saved_it(pt):
    expected = gradient_of(*step(torch.bfloat16))
    with compress_activations() as stats:  # noqa: SIM117 (the last storage is packed after the inner block)
        with pt.new_stream():
            x, loss = step(torch.bfloat16)
    assert torch.equal(gradient_of(x, loss), expected)
    assert stats.resident_bytes < 0.75 * stats.original_bytes


@pytest.mark.parametrize(("dtype", "shape"), [(torch.float64, (129, 257)), (torch.float32, (100, 100))])
def test_what_the_operator_refuses_is_passed_through(dtype, shape):
    with compress_activations("host") as stats:
        x, loss = step(dtype, shape)
    assert torch.equal(gradient_of(x, loss), gradient_of(*step(dtype, shape)))
    assert stats.resident_bytes == stats.original_bytes == 2 * x.nbytes


@pytest.mark.skipif("HANS_TEST_EMULATED" in os.environ, reason="torch's own CUDA operators are not emulated")
@pytest.mark.parametrize("offload", [None, "host"])
def test_a_model_uses_less_device_memory(offload):
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(512, 512), torch.nn.GELU())]
    model, x = torch.nn.Sequential(*layers).bfloat16().cuda(), torch.randn(4096, 512).bfloat16().cuda()

    def run(context):
        before = torch.cuda.memory_allocated()
        with context:
            loss = model(x).sum()
        return torch.cuda.memory_allocated() - before, torch.autograd.grad(loss, list(model.parameters()))

    run(contextlib.nullcontext())  # cuBLAS takes its workspace
    plain_bytes, expected = run(contextlib.nullcontext())
    packed_bytes, gradients = run(compress_activations(offload))
    assert all(map(torch.equal, gradients, expected))
    assert packed_bytes < (0.4 if offload else 0.9) * plain_bytes
