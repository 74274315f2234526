"""compress_weights on a GPU."""

import copy
import gc

import pytest
import torch
from torch import nn

import hans
from hans.integrations.torch import compress_weights
from hans.integrations.torch.weights import gpu_store
from hans.integrations.torch.weights.tensor import CompressedWeight

pytestmark = [pytest.mark.usefixtures("torch_operators"), pytest.mark.filterwarnings("error")]


def make_model(dtype=torch.bfloat16):
    torch.manual_seed(0)
    layers = nn.Embedding(300, 128), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 300)
    layers[3].weight = layers[0].weight
    return nn.Sequential(*layers).to("cuda", dtype)


def tokens():
    return torch.arange(0, 300, 23).to("cuda")


def packed_of(model):
    return [weight._view.store.packed for weight in model.parameters() if weight.ndim > 1]


def same(a, b):
    return a.is_cuda and torch.equal(a.cpu(), b.cpu())


@pytest.mark.parametrize(("dtype", "share"), [(torch.bfloat16, 0.7), (torch.float32, 0.85)])
def test_results_and_gradients_are_the_plain_ones(dtype, share):
    plain, ours = make_model(dtype), compress_weights(make_model(dtype))
    assert all(weight.is_cuda for weight in ours.parameters())
    assert all(packed.coded.is_cuda for packed in packed_of(ours))
    assert sum(packed.coded.nbytes for packed in packed_of(ours)) < share * 428 * 128 * dtype.itemsize
    results = [model(tokens()) for model in (plain, ours)]
    assert same(*results)
    for result in results:
        result.square().sum().backward()
    assert all(same(a.grad, b.grad) for a, b in zip(ours.parameters(), plain.parameters(), strict=True))


def test_layers_are_decoded_into_one_buffer_without_a_wait(emulator, waits, monkeypatch):
    model, x, addresses, decoded = make_model(), tokens(), [], gpu_store.GpuStore.decoded
    with waits(2):  # one for each matrix
        compress_weights(model[:1])
        compress_weights(model[1:])

    def noting(*arguments, **options):
        data = decoded(*arguments, **options)
        addresses.append(data.data_ptr())
        return data

    monkeypatch.setattr(gpu_store.GpuStore, "decoded", noting)
    uploads = emulator.emulator_pageable_uploads()
    with waits(0), torch.inference_mode():
        model(x)
    assert addresses == addresses[:1] * 3
    assert emulator.emulator_pageable_uploads() == uploads
    del model
    gc.collect()
    assert not gpu_store._buffers


def test_views_decode_their_own_segments():
    plain, weight = make_model()[0].weight, compress_weights(make_model())[0].weight
    for index in (slice(280, None), (slice(250, 260), slice(None, None, 3)), 3):
        assert isinstance(weight[index], CompressedWeight)
        assert same(weight[index].clone(), plain[index])
    assert same(weight[torch.tensor([299, 0])], plain[[299, 0]])
    assert same(torch.zeros_like(weight), torch.zeros_like(plain))


def test_writes_reach_the_compressed_form():
    plain, ours = make_model(), compress_weights(make_model())
    twin = copy.deepcopy(ours[1].weight)
    for model in (plain, ours):
        with torch.no_grad():
            model[1].weight.mul_(2)
        model[0].weight.data[7] = 1
        model[1].weight.data = model[1].weight.data
    assert all(packed_of(ours))
    assert same(ours(tokens()), plain(tokens()))
    assert isinstance(twin, CompressedWeight)
    assert same(twin * 2, plain[1].weight)


def test_conversions():
    plain, ours = make_model(), compress_weights(make_model())
    assert all(packed_of(ours.to("cuda", torch.float16)))
    assert same(ours[1].weight.clone(), plain.half()[1].weight)
    weight = ours.to("cpu")[1].weight
    assert (type(weight), weight.is_cpu) == (nn.Parameter, True)
    assert torch.equal(weight, plain[1].weight.cpu())


def test_damage_is_reported_by_the_next_use():
    model = compress_weights(make_model())
    packed_of(model)[1].coded[9000:9001].add_(1)
    model[1].weight.clone().cpu()
    with pytest.raises(hans.CorruptDataError, match="failed its checksum"):
        model[0].weight.clone()
    with pytest.raises(hans.CorruptDataError, match="failed its checksum"):
        model[1].weight.data  # noqa: B018


@pytest.mark.parametrize(
    "use",
    [
        lambda weight: weight.cpu(),
        lambda weight: weight.to("cpu"),
        lambda weight: weight.to(torch.float16),
        lambda weight: weight.tolist(),
        lambda weight: compress_weights(make_model())[1].weight.detach().copy_(weight),
    ],
    ids=["cpu", "to", "recoded", "list", "into another"],
)
def test_damage_is_reported_before_a_lasting_copy_is_made(use):
    model = compress_weights(make_model())
    packed_of(model)[1].coded[9000:9001].add_(1)
    with pytest.raises(hans.CorruptDataError, match="failed its checksum"):
        use(model[1].weight.detach())


def test_other_levels_are_refused():
    with pytest.raises(hans.ParameterError, match='only level "fastest"'):
        compress_weights(make_model(), level="small")
