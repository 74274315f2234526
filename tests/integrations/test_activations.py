"""The reference is always the same step without hans."""

import copy
import errno
import gc
import os
import platform
import threading
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import hans
from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import packed, sites
from tests.helpers import run_python

MODES = ["memory", "mantissa", "all"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=MODES)
def compressing(request, tmp_path):
    folder = None if request.param == "memory" else tmp_path
    return lambda: compress_activations(folder, offload_all=request.param == "all")


def bits(tensor):
    return tensor.detach().resolve_conj().contiguous().reshape(-1).view(torch.uint8)


def assert_same_bits(actual, expected):
    assert len(actual) == len(expected) > 0
    for a, b in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert torch.equal(bits(a), bits(b))


def mlp(dtype=torch.float32):
    return nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.LayerNorm(128), nn.Linear(128, 8)).to(dtype)


def step(model, x, context, backward_inside=False):
    model = copy.deepcopy(model)
    torch.manual_seed(1)
    with context as stats:
        output = model(x)
        loss = (output[0] if isinstance(output, tuple) else output).float().square().mean()
        if backward_inside:
            loss.backward()
    if not backward_inside:
        loss.backward()
    return [loss, *(parameter.grad for parameter in model.parameters())], stats


class Cells(nn.Module):
    """The cell writes to its gates through views that have version counters of their own."""

    def __init__(self):
        super().__init__()
        self.cell = nn.LSTMCell(16, 64)

    def forward(self, sequence):
        state = None
        for x in sequence:
            state = self.cell(x, state)
        return state


def convolutions():
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Dropout()
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


CASES = {
    "float32": lambda: (mlp(), torch.randn(512, 32)),
    "bfloat16": lambda: (mlp(torch.bfloat16), torch.randn(512, 32).bfloat16()),
    "float16": lambda: (mlp(torch.float16), torch.randn(512, 32).half()),
    "float64": lambda: (mlp(torch.float64), torch.randn(512, 32).double()),
    "attention": lambda: (nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), torch.randn(4, 128, 64)),
    "convolutions": lambda: (convolutions(), torch.randn(4, 3, 35, 35)),
    "lstm cell": lambda: (Cells(), torch.randn(3, 128, 16)),
    "gru": lambda: (nn.GRU(16, 64), torch.randn(3, 128, 16)),
    "rrelu": lambda: (nn.Sequential(nn.Linear(32, 128), nn.RReLU(), nn.Linear(128, 8)), torch.randn(512, 32)),
}


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradients_are_the_plain_runs(case, backward_inside, compressing, tmp_path):
    model, x = CASES[case]()
    actual, stats = step(model, x, compressing(), backward_inside)
    assert_same_bits(actual, step(model, x, nullcontext())[0])
    assert 0 < stats.resident_bytes + stats.offloaded_bytes < stats.original_bytes
    assert min(stats.compress_seconds, stats.decompress_seconds) > 0
    assert not list(tmp_path.iterdir())


def compare(run, compressing):
    """`run` takes a context, and returns tensors and the context's value."""
    actual, stats = run(compressing())
    assert_same_bits(actual, run(nullcontext())[0])
    assert stats.resident_bytes < stats.original_bytes


def test_retain_graph(compressing):
    model, x = CASES["float32"]()

    def run(context):
        with context as stats:
            loss = model(x).square().mean()
        passes = [torch.autograd.grad(loss, model.parameters(), retain_graph=True) for _ in range(3)]
        return [gradient for gradients in passes for gradient in gradients], stats

    compare(run, compressing)


@pytest.mark.parametrize("second_inside", [False, True])
def test_double_backward(compressing, second_inside):
    model, x = CASES["float32"]()
    x.requires_grad_()

    def run(context):
        with context as stats:
            (slope,) = torch.autograd.grad(model(x).square().sum(), x, create_graph=True)
            penalty = slope.square().sum()
            if second_inside:
                return torch.autograd.grad(penalty, model.parameters()), stats
        return torch.autograd.grad(penalty, model.parameters()), stats

    compare(run, compressing)


def test_autocast(compressing):
    model, x = CASES["float32"]()

    def run(context):
        with torch.autocast("cpu", torch.bfloat16), context as stats:
            loss = model(x).float().square().mean()
        return [loss, *torch.autograd.grad(loss, model.parameters())], stats

    compare(run, compressing)


def test_autocast_weight_copies_count_as_activations():
    layer, x = nn.Linear(256, 256, bias=False).requires_grad_(False), torch.randn(2, 256, requires_grad=True)
    with compress_activations() as stats, torch.autocast("cpu", torch.bfloat16):
        output = layer(x)
    assert output.requires_grad
    assert stats.original_bytes == 256 * 256 * 2
    assert stats.resident_bytes < 0.7 * stats.original_bytes


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(compressing, reentrant, backward_inside):
    class Recomputed(nn.Sequential):
        def forward(self, x):
            return self[2](checkpoint(self[1], self[0](x), use_reentrant=reentrant))

    model = Recomputed(nn.Linear(8, 32), nn.Sequential(mlp(), nn.Dropout()), nn.Linear(8, 2))
    x = torch.randn(1024, 8)
    compare(lambda context: step(model, x, context, backward_inside), compressing)


class Saves(torch.autograd.Function):
    """Saves any tensors, and hands them to `seen` in the backward pass."""

    @staticmethod
    def forward(ctx, anchor, seen, *tensors):
        ctx.seen = seen
        ctx.save_for_backward(*tensors)
        return anchor.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.seen.extend(ctx.saved_tensors)
        return (gradient, None, *[None] * len(ctx.saved_tensors))


def save(*tensors, seen=None):
    return Saves.apply(torch.ones((), requires_grad=True), [] if seen is None else seen, *tensors)


def test_views_keep_their_strides_and_share_one_copy(compressing):
    x, seen = torch.randn(256, 256), []
    views = [x, x, x.t(), x[3:, ::2], x[5].expand(4, 256), x.view(torch.int16), x[:0], x[7, 7]]
    with compressing() as stats:
        loss = save(*views, seen=seen)
    loss.backward()
    assert stats.original_bytes == x.nbytes
    assert stats.resident_bytes + stats.offloaded_bytes < 0.87 * x.nbytes
    assert_same_bits(seen, views)
    assert [(t.stride(), t.storage_offset()) for t in seen] == [
        (t.stride(), t.storage_offset()) for t in views
    ]
    assert len({t.untyped_storage().data_ptr() for t in seen} - {x.data_ptr()}) == 1


def test_the_original_is_freed(compressing):
    with compressing():
        x = torch.randn(256, 256, requires_grad=True) * 2
        storage = weakref.ref(x.untyped_storage())
        loss = x.sin().sum()
        del x
    assert storage() is None
    loss.backward()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads /proc, and concerns glibc's heap")
def test_the_process_shrinks_by_most_of_the_bytes_saved():
    code = """
        import mmap, torch
        from hans.integrations.torch import compress_activations

        def resident():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * mmap.PAGESIZE

        def forward(layers):
            x = torch.randn(1 << 18, requires_grad=True)
            with compress_activations() as stats:
                for _ in range(layers):
                    x = (3 * x).bfloat16().float().sin()
            return x, stats

        torch.empty(8 << 20, dtype=torch.uint8)  # from now on, malloc serves the tensors from its heap
        forward(2)
        before = resident()
        graph, stats = forward(120)
        print(resident() - before, stats.original_bytes, stats.resident_bytes)
    """
    growth, original, resident = map(int, run_python(code).split())
    assert original - growth > 0.75 * (original - resident) > 0


def test_a_graph_that_is_never_run_is_freed_without_the_collector(compressing, tmp_path):
    gc.disable()
    try:
        with compressing():
            small, large = (torch.randn(size, requires_grad=True).exp() for size in (8, 65536))
        storage = weakref.ref(small.untyped_storage())
        del small, large
        assert storage() is None
        assert not list(tmp_path.iterdir())
    finally:
        gc.enable()


def test_tensors_at_one_address_are_told_apart():
    memory, seen, expected, losses = bytearray(65536), [], [], []
    with compress_activations() as stats:
        torch.frombuffer(memory, dtype=torch.float32).requires_grad_().sin()  # a parameter was here first
        for _ in range(3):
            expected.append(torch.randn(16384))
            losses.append(save(torch.frombuffer(memory, dtype=torch.float32).copy_(expected[-1]), seen=seen))
            losses[-1] = nn.Identity()(losses[-1])
    for loss in losses:
        loss.backward()
    assert_same_bits(seen, expected)
    assert stats.original_bytes == 3 * 65536


def test_parameters_and_buffers_are_left_alone():
    class Owner(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(256, 256))
            self.frozen = nn.Parameter(torch.randn(256, 256), requires_grad=False)
            self.table = nn.Buffer(torch.randn(256, 256))

        def forward(self, seen):
            return save(self.weight.detach()[1:], self.weight.t(), self.frozen.t(), self.table, seen=seen)

    model, loose, seen = Owner(), nn.Parameter(torch.randn(256, 256), requires_grad=False), []
    with compress_activations() as stats:
        loss = model(seen)
        other = save(loose.t())
    (loss + other).backward()
    assert stats.original_bytes == stats.resident_bytes == 0
    owners = [model.weight, model.weight, model.frozen, model.table]
    assert [t.untyped_storage().data_ptr() for t in seen] == [t.data_ptr() for t in owners]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(100),
        lambda: torch.randint(0, 256, (65536,), dtype=torch.uint8),
        lambda: torch.randn(65536, dtype=torch.complex64).conj(),
        lambda: torch.randn(100, 8192)[3],
    ],
    ids=["small", "random", "lazy conjugate", "batch of a data set"],
)
def test_what_cannot_gain_is_passed_through(make):
    x, seen = make(), []
    with compress_activations() as stats:
        loss = save(x, seen=seen)
    loss.backward()
    assert stats.resident_bytes == stats.original_bytes == x.untyped_storage().nbytes()
    assert seen[0].data_ptr() == x.data_ptr()
    assert_same_bits(seen, [x])


def test_sparse_tensors_are_passed_through():
    matrix, x = torch.eye(256).to_sparse(), torch.randn(256, 256, requires_grad=True)
    with compress_activations():
        loss = torch.sparse.mm(matrix, x).square().sum()
    assert torch.equal(torch.autograd.grad(loss, x)[0], 2 * x)


@pytest.mark.parametrize(
    ("make", "share"),
    [
        (lambda: torch.randn(32767).bfloat16(), 0.7),
        (lambda: torch.randn(65537).bfloat16(), 0.7),
        (lambda: torch.randn(65536).bfloat16().float(), 0.35),
        (lambda: torch.randn(65536).relu(), 0.5),
        (lambda: torch.rand(65536) < 0.1, 0.15),
        (lambda: torch.randint(0, 100, (65536,)), 0.15),
    ],
    ids=["short", "ragged", "widened", "half zeros", "mask", "indices"],
)
def test_what_the_operator_refuses_or_codes_badly_still_shrinks(make, share):
    with compress_activations() as stats:
        loss = save(make())
    loss.backward()
    assert stats.resident_bytes < share * stats.original_bytes


@pytest.mark.parametrize("size", [8, 65536])
@pytest.mark.parametrize("when", ["inside", "after", "through a view"])
def test_a_change_in_place_is_an_error_as_in_plain_autograd(compressing, size, when):
    for context in (nullcontext(), compressing()):
        x = torch.randn(size, requires_grad=True) * 2
        with context:
            loss = x.sin().sum()
            if when == "inside":
                x.add_(1)
        if when != "inside":
            (x if when == "after" else x[2:4]).add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_an_optimizer_step_before_the_backward_pass_is_an_error():
    model, x = CASES["float32"]()
    with compress_activations():
        loss = model(x).sum()
    with torch.no_grad():
        model[-1].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_change_between_two_orders_of_backward_is_an_error():
    leaf = torch.randn(65536, requires_grad=True)
    x = leaf * 2
    with compress_activations():
        (slope,) = torch.autograd.grad(x.sin().sum(), leaf, create_graph=True)
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        slope.sum().backward()


def test_offload_moves_the_mantissa_or_everything(tmp_path):
    x = torch.randn(1 << 18).bfloat16()
    for offload_all in (False, True):
        with compress_activations(tmp_path / "new" / "folder", offload_all=offload_all) as stats:
            loss = save(x)
        (file,) = (tmp_path / "new" / "folder").iterdir()
        assert stats.offloaded_bytes == file.stat().st_size
        if offload_all:
            assert stats.resident_bytes == 0
        else:
            assert stats.offloaded_bytes == x.numel()
            assert 0.15 * x.nbytes < stats.resident_bytes < 0.2 * x.nbytes
        loss.backward()
        assert not file.exists()


def test_what_overflows_fixed_goes_to_the_file(tmp_path):
    x, seen = torch.randn(1 << 18).half(), []
    with compress_activations(tmp_path) as stats:
        loss = save(x, seen=seen)
    loss.backward()
    assert stats.resident_bytes <= x.nbytes // 4
    assert stats.offloaded_bytes > x.numel()
    assert_same_bits(seen, [x])


def test_the_backward_pass_prefetches(tmp_path, monkeypatch):
    with compress_activations(tmp_path):
        first = torch.randn(65536, requires_grad=True) * 2
        middle = first.sin()
        loss = middle.sin().sum()
    restored, unpack = threading.Semaphore(0), packed.Packed.unpack
    monkeypatch.setattr(packed.Packed, "unpack", lambda *given: (unpack(*given), restored.release())[0])
    counts = []  # taken before the first sine's backward asks for its input
    middle.register_hook(lambda _: counts.append(sum(restored.acquire(timeout=20) for _ in range(2))))
    loss.backward()
    assert counts == [2]
    assert not restored.acquire(blocking=False)


def test_an_exception_removes_the_files_and_the_hooks(tmp_path):
    model, x = CASES["float32"]()
    kept = []

    def fail():
        with compress_activations(tmp_path):
            kept.append(model(x).sum())
            raise KeyError("mid-step")

    with pytest.raises(KeyError, match="mid-step"):
        fail()
    assert not list(tmp_path.iterdir())
    with pytest.raises(hans.HansError, match="were removed"):
        kept[0].backward()
    assert not nn.modules.module._global_forward_pre_hooks
    assert not nn.modules.module._global_forward_hooks
    compare(lambda context: step(model, x, context), lambda: compress_activations(tmp_path))


def test_a_full_disk_is_reported(tmp_path, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(packed.tempfile, "mkstemp", full)
    with pytest.raises(OSError, match="No space"):
        step(*CASES["float32"](), compress_activations(tmp_path))


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:999] + b"oops" + data[1003:]])
def test_a_damaged_file_is_an_error(tmp_path, damage):
    with compress_activations(tmp_path):
        loss = save(torch.randn(65536))
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(hans.CorruptDataError):
        loss.backward()


def test_each_site_keeps_its_pdf_and_refreshes_it(tmp_path, monkeypatch):
    class TwoSites(nn.Module):
        def forward(self, scale):
            return save(torch.randn(65536).bfloat16() * scale, torch.randn(65536).bfloat16() * 1e-9)

    counted, model = [], TwoSites()

    def encode(x, statistic, *rest, **options):
        counted.append(statistic)
        return hans.encode(x, statistic, *rest, **options)

    def run(scale):
        counted.clear()
        with compress_activations(tmp_path) as stats:
            loss = model(scale)
        loss.backward()
        return sum(counted), stats.resident_bytes / stats.original_bytes

    monkeypatch.setattr(sites, "encode", encode)
    monkeypatch.setattr(sites, "REFRESH_EVERY", 4)
    recounts, shares = zip(*(run(1) for _ in range(5)), strict=True)
    assert recounts == (2, 0, 0, 0, 2)
    assert max(shares) < 0.19
    stale, fresh = run(1e9), run(1e9)
    assert (stale[0], fresh[0]) == (0, 1)
    assert fresh[1] < 0.19 < stale[1]


@pytest.mark.parametrize("options", [{"offload": 3}, {"offload_all": True}, {"threads": -1}])
def test_bad_options_are_refused(options):
    with pytest.raises(hans.ParameterError, match=next(iter(options))), compress_activations(**options):
        pytest.fail("the block ran")
