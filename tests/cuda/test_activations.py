"""compress_activations on CUDA tensors."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import hans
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
    for _ in range(2):  # the second step knows each site's size
        with compress_activations(offload, offload_all=offload_all) as stats:
            x, loss = step(dtype)
        assert len(list(tmp_path.glob("host/*"))) == 2 * (offload == "./host")
        assert torch.equal(gradient_of(x, loss, retain_graph=True), expected)
        assert torch.equal(gradient_of(x, loss), expected)
    mantissa = stats.original_bytes * (1 - 1 / dtype.itemsize)
    assert stats.original_bytes == 2 * x.nbytes
    assert mantissa < stats.resident_bytes + stats.offloaded_bytes < 0.92 * stats.original_bytes
    if offload_all:
        assert stats.resident_bytes < 0.002 * stats.original_bytes  # the list of segments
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


class Keep(torch.autograd.Function):
    """Saves a copy of `values` on the GPU, and gives it back as the gradient."""

    @staticmethod
    def forward(context, x, values):
        context.save_for_backward(values.cuda())
        return x.sum()

    @staticmethod
    def backward(context, _):
        return context.saved_tensors[0].cpu(), None


class Keeper(torch.nn.Module):
    """A module has sites of its own."""

    def forward(self, values):
        x = torch.zeros_like(values, requires_grad=True)
        return x, Keep.apply(x, values)


def same_bits(a, b):
    return torch.equal(a.view(torch.uint8), b.view(torch.uint8))


WEIGHTS = torch.randn(40001, generator=torch.manual_seed(0)).bfloat16()


@pytest.mark.parametrize("offload", [None, "host", "folder"])
def test_the_forward_pass_never_waits(emulator, waits, offload, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keeper, uploads = Keeper(), emulator.emulator_pageable_uploads()
    with waits(offload == "folder"), compress_activations(offload) as stats:  # files are written by its end
        with waits(0):
            steps = [keeper(WEIGHTS * scale) for scale in (1, 3, 9)]
        assert stats.resident_bytes < stats.original_bytes
    assert emulator.emulator_pageable_uploads() == uploads
    for (x, loss), scale in zip(steps, (1, 3, 9), strict=True):
        with waits(1):
            assert same_bits(gradient_of(x, loss), WEIGHTS * scale)


def test_room_follows_a_sites_results_and_the_rest_runs_over():
    noise = torch.randint(256, (80002,), dtype=torch.uint8).view(torch.bfloat16)
    keeper, shares = Keeper(), []
    for values in (WEIGHTS, WEIGHTS.sign(), WEIGHTS, noise, noise):
        with compress_activations() as stats:
            x, loss = keeper(values)
        assert same_bits(gradient_of(x, loss), values)
        torch.cuda.synchronize()
        shares.append(stats.resident_bytes / stats.original_bytes)
    assert shares == pytest.approx([0.72, 0.69, 0.16, 0.69, 1], abs=0.03)


class KeepInPlace(Keep):
    @staticmethod
    def forward(context, x, values):
        context.save_for_backward(values)
        return x.sum()


def test_memory_is_kept_for_every_stream_that_saved_it(pt, monkeypatch):
    x, values, streams = torch.zeros_like(WEIGHTS, requires_grad=True), WEIGHTS.cuda(), set()
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, stream: streams.add(stream.cuda_stream))
    with compress_activations() as stats:
        losses, expected = [KeepInPlace.apply(x, values)], {torch.cuda.current_stream().cuda_stream}
        with pt.new_stream():
            losses.append(KeepInPlace.apply(x, values))
            expected.add(torch.cuda.current_stream().cuda_stream)
        del values
    assert stats.resident_bytes < stats.original_bytes == WEIGHTS.nbytes
    assert streams == expected


def test_what_the_backward_thread_packs_reaches_its_file(tmp_path):
    """For CUDA tensors, autograd has a thread of its own."""
    with compress_activations(tmp_path), ThreadPoolExecutor(1) as autograd:
        x, loss = Keeper()(WEIGHTS)
        assert same_bits(autograd.submit(gradient_of, x, loss, retain_graph=True).result(), WEIGHTS)
    (path,) = tmp_path.iterdir()
    assert path.stat().st_size > 0.45 * WEIGHTS.nbytes
    assert same_bits(gradient_of(x, loss), WEIGHTS)


def test_a_damaged_file_is_an_error(tmp_path):
    with compress_activations(tmp_path):
        x, loss = Keeper()(WEIGHTS)
    (path,) = tmp_path.iterdir()
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(hans.CorruptDataError, match="fails its checksum"):
        gradient_of(x, loss)


def test_a_block_that_fails_leaves_no_file(tmp_path):
    with contextlib.suppress(KeyError), compress_activations(tmp_path):
        steps = [Keeper()(WEIGHTS) for _ in range(2)]
        raise KeyError
    torch.cuda.synchronize()
    with compress_activations():
        pass
    assert not list(tmp_path.iterdir())
    with pytest.raises(hans.HansError, match="were removed"):
        gradient_of(*steps[0])


@pytest.mark.parametrize(("dtype", "shape"), [(torch.float64, (129, 257)), (torch.float32, (100, 100))])
def test_what_has_no_kernel_is_passed_through(dtype, shape):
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
