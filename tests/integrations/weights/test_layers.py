import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

import hans
from hans.integrations.torch import compress_weights
from hans.integrations.torch.weights import products, tiling
from hans.integrations.torch.weights.store import Store
from tests.integrations.weights.models import all_compressed, is_compressed

DTYPES = [torch.bfloat16, torch.float16, torch.float32]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def pair(plain, exact=True):
    return compress_weights(copy.deepcopy(plain), exact=exact), plain


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", [lambda: nn.Linear(1024, 520), lambda: Conv1D(520, 1024)])
def test_error_against_float64_is_no_larger_than_torchs(kind, dtype):
    ours, plain = pair(kind().to(dtype), exact=False)
    wide = copy.deepcopy(plain).double()
    for rows in (1, 3, 5, 8, 40):
        batches = torch.randn(max(1, 8 // rows), rows, 1024).to(dtype)
        with torch.no_grad():
            error, allowed = (
                torch.cat([m(x) - wide(x.double()) for x in batches]).norm() for m in (ours, plain)
            )
        assert error <= allowed * 1.02, rows  # equally good orders differ by chance


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_layer_of_several_tiles(dtype, monkeypatch):
    monkeypatch.setattr(products, "_TILE_ELEMENTS", 1 << 15)
    ours, plain = pair(nn.Linear(517, 1099, dtype=dtype))
    quick = compress_weights(copy.deepcopy(plain))
    with torch.no_grad():
        for x in (torch.randn(shape).to(dtype) for shape in [(517,), (1, 517), (3, 11, 517), (0, 517)]):
            assert torch.equal(ours(x), plain(x))
            torch.testing.assert_close(quick(x), plain(x), atol=8 * torch.finfo(dtype).eps * 4, rtol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("difference", [None, "order", "bias"])
def test_tiles_are_refused_if_torch_would_sum_them_otherwise(difference, dtype, monkeypatch):
    def linear(x, weight, bias=None):
        terms, is_tile = (x.float() * weight.float()).numpy(), len(weight) < 256
        bias = 0 if bias is None else bias.float().numpy()
        if is_tile and difference == "order":
            terms[:, [300, 400]] = terms[:, [400, 300]]
        if is_tile and difference == "bias":
            terms[:, 0], bias = terms[:, 0] + bias, 0
        return torch.from_numpy(terms.cumsum(1)[:, -1] + bias).to(dtype)[None]

    monkeypatch.setattr(tiling, "linear", linear)
    monkeypatch.setattr(tiling, "_try", tiling._try.__wrapped__)
    x, state = torch.ones(1, 513, dtype=dtype), torch.get_rng_state()
    assert tiling.keeps_bits(x, x[0, :256], (0, 128, 256), 0) == (difference is None)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("threads", [1, 3, 9])
def test_each_thread_count_gives_the_same_product(threads):
    ours, plain = pair(nn.Linear(1024, 700, bias=False, dtype=torch.bfloat16), exact=False)
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.no_grad():
            assert torch.equal(ours(torch.eye(7, 1024, dtype=torch.bfloat16)), plain.weight.t()[:7])
        assert torch.equal(ours.weight, plain.weight)
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    "mode", [torch.enable_grad, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
@pytest.mark.parametrize(
    ("kind", "make_input"),
    [
        (lambda: nn.Linear(96, 80), lambda: torch.randn(3, 7, 96)[:, -2:]),
        (lambda: nn.Conv1d(48, 48, 3), lambda: torch.randn(2, 48, 9)),
        (lambda: nn.ConvTranspose2d(32, 32, 3), lambda: torch.randn(1, 32, 4, 4)),
        (lambda: nn.Embedding(100, 64, max_norm=1.0), lambda: torch.tensor([[3, 99, 3]])),
        (lambda: nn.EmbeddingBag(100, 64), lambda: torch.tensor([[3, 99, 3]])),
        (lambda: nn.GRU(64, 64), lambda: torch.randn(3, 2, 64)),
        (lambda: nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), lambda: torch.randn(2, 5, 64)),
    ],
)
def test_torchs_layers(kind, make_input, mode):
    ours, plain = pair(kind().eval())
    x = make_input()
    with mode():
        torch.testing.assert_close(ours(x), plain(x), rtol=0, atol=0)
    assert all_compressed(ours)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_last_position_takes_torchs_own_route(mode, is_frozen):
    layers = pair(nn.Linear(96, 80, bias=False).requires_grad_(not is_frozen))
    x, results, routes = torch.randn(1, 5, 96)[:, -1:], [], []
    for layer in layers:
        with mode(), torch.autograd.profiler.profile() as profile:
            results.append(layer(x))
        routes.append({event.name for event in profile.function_events} & {"aten::mm", "aten::bmm"})
    assert routes[0] == routes[1]
    assert torch.equal(*results)


def test_few_rows_and_lookups_never_decode_the_weight(monkeypatch):
    layers = compress_weights(nn.Sequential(nn.Embedding(100, 64), nn.Linear(64, 64), Conv1D(64, 64)))
    monkeypatch.delattr(Store, "read_into")
    monkeypatch.delattr(products, "_by_tiles")
    assert layers(torch.tensor([5, 99])).shape == (2, 64)


def test_backward_keeps_the_weight_compressed():
    ours, plain = pair(nn.Linear(96, 80).requires_grad_(False))
    x, saved = torch.randn(5, 96, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = ours(x)
    assert saved
    assert all(map(is_compressed, saved))
    assert torch.equal(*(torch.autograd.grad(out.sum(), x)[0] for out in (y, plain(x))))


WRITES = [
    "w.add_(1)",
    "w[3] = 7",
    "w[:, 2].zero_()",
    "w.t()[5:9].mul_(2)",
    "w.view(-1)[::3] += 1",
    "w.view(torch.int32).bitwise_and_(-256)",
    "w.chunk(2)[1].fill_(1)",
    "w.data.mul_(2)",
    "w.data += 1",
    "w.data[0, 0] = 5",
    "w.detach().numpy()[1] = 2",
    "torch.from_dlpack(w.detach()).neg_()",
    "w.detach().apply_(abs)",
    "torch.nn.init.eye_(w)",
    "torch.mul(w, 3, out=w)",
    "torch._foreach_add_([w], 1)",
    "w[0].copy_(w[1])",
    "w.unsafe_chunk(2)[1].fill_(1)",
    "torch.empty(0).set_(w).neg_()",
    "torch.nn.functional.dropout(w, training=False).neg_()",
    "torch.einsum('ij->ji', w)[2].zero_()",
    "layer.state_dict()['weight'].clamp_(min=0)",
    "copy.copy(w.detach()).add_(1)",
    "torch.nn.functional.batch_norm(w[2:] + 1, w[0], w[1], training=True)",
    "w.is_set_to(w.detach()) and w.is_set_to(w.data) and not w.is_set_to(w.clone()) and w.add_(1)",
    "w.fill_(float(f'{w[0, 0]:.3f}'))",
    "held = w.data; layer(torch.ones(96)); held.add_(1); del held",
]


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("write", WRITES)
def test_writes_land_and_are_compressed_again(write, exact):
    ours, plain = pair(nn.Linear(96, 80) if exact else Conv1D(80, 96), exact)
    before = plain.weight.clone()
    for layer in (ours, plain):
        with torch.no_grad():
            exec(write, {"w": layer.weight, "layer": layer, "torch": torch, "copy": copy})
    assert torch.equal(ours.weight, plain.weight)
    assert not torch.equal(ours.weight, before)
    assert is_compressed(ours.weight)
    torch.testing.assert_close(ours(torch.ones(1, 96)), plain(torch.ones(1, 96)))


def test_assigned_data_stays_shared():
    layer, values = compress_weights(nn.Linear(96, 80)), torch.zeros(80, 96)
    layer.weight.data = values
    values += 1
    assert layer.weight.sum() == values.numel()
    assert copy.deepcopy(layer).weight.sum() == values.numel()


def test_a_parametrization_can_be_added_and_removed():
    layers = pair(nn.Linear(96, 80))
    for layer in layers:
        torch.manual_seed(0)
        nn.utils.parametrize.remove_parametrizations(nn.utils.parametrizations.spectral_norm(layer), "weight")
    assert torch.equal(layers[0].weight, layers[1].weight)
    assert is_compressed(compress_weights(layers[0]).weight)


def test_an_address_stays_valid_and_writable():
    import ctypes

    layer = compress_weights(nn.Linear(96, 80))
    with pytest.warns(UserWarning, match="stays plain"):
        address = layer.weight.data_ptr()
    ctypes.c_float.from_address(address).value = 42
    assert layer.weight[0, 0] == 42
    assert is_compressed(compress_weights(layer).weight)
    assert layer.weight[0, 0] == 42


def test_data_can_be_given_to_a_plain_tensor():
    layer, other = compress_weights(nn.Linear(96, 80)), torch.empty(0)
    other.data = layer.weight.data
    other.fill_(3)
    del other
    assert is_compressed(layer.weight)
    assert bool((layer.weight == 3).all())


def test_a_write_invalidates_the_graph():
    layer = compress_weights(nn.Linear(96, 80))
    y = layer(torch.ones(1, 96, requires_grad=True))
    nn.init.zeros_(layer.weight)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.sum().backward()


def test_overlapping_parameters_stay_plain():
    values = torch.randn(128, 64)
    model = compress_weights(nn.ParameterList([values, values[:64], values.clone()]))
    assert list(map(is_compressed, model)) == [False, False, True]


def test_threads_share_a_layer():
    ours, plain = pair(nn.Sequential(nn.Linear(512, 512), nn.Linear(512, 512)).requires_grad_(False))
    inputs = torch.randn(16, 2, 512)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda x: torch.equal(ours(x), plain(x)), inputs))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda layer: layer.weight.detach().t_(), hans.ParameterError, "shape or memory"),
        (lambda layer: layer.share_memory(), hans.ParameterError, "shared memory"),
        (lambda layer: layer(torch.ones(1, 95)), RuntimeError, "shapes cannot be multiplied"),
        (lambda layer: layer(torch.ones(1, 96).half()), RuntimeError, "dtype"),
        (lambda layer: nn.functional.embedding(torch.tensor([80]), layer.weight), IndexError, "out of range"),
        (lambda layer: compress_weights(layer, level="best"), hans.ParameterError, "level"),
        (lambda layer: compress_weights(layer.state_dict()), hans.ParameterError, "Module"),
        (lambda layer: compress_weights(layer.to("meta")), hans.ParameterError, "weight is on meta"),
    ],
)
def test_refusals(call, error, message):
    with torch.no_grad(), pytest.raises(error, match=message):
        call(compress_weights(nn.Linear(96, 80)))
