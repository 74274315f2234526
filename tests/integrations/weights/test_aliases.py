"""Whatever else refers to a weight: optimizers, hooks, graphs, and tensors over its memory."""

import copy
import sys
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn

import hans
from hans.integrations.torch import compress_weights
from tests.integrations.weights.models import is_compressed

X = torch.linspace(-1, 1, 2 * 96).reshape(2, 96)
EARLIER = "former memory of 1 weights, such as weight"


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Linear(96, 80)


@pytest.mark.filterwarnings("ignore:a compressed weight was asked")
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "take", ["layer.weight", "layer.weight.data", "layer.state_dict()['weight']", "layer.weight[3:].t()"]
)
def test_a_weight_can_be_a_plain_tensors_data(layer, take, mode):
    results = []
    for each in (compress_weights(copy.deepcopy(layer)), layer):
        other = torch.empty(0)
        with mode():
            other.data = eval(take, {"layer": each})
        other.mul_(2)
        results.append((other.clone(), each.weight.clone()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_code_that_goes_straight_for_the_memory_gets_an_error(layer):
    weight = compress_weights(layer).weight.detach()
    with pytest.raises(RuntimeError, match="data pointer"):
        torch.utils.dlpack.to_dlpack(weight)


@pytest.mark.filterwarnings(f"ignore:the {EARLIER}")
@pytest.mark.parametrize(
    "hold",
    [
        lambda layer: layer(X),
        lambda layer: layer.weight.t(),
        lambda layer: weakref.ref(layer.weight),
        lambda layer: layer.weight.register_hook(lambda gradient: gradient * 2),
        lambda layer: layer.weight.register_post_accumulate_grad_hook(lambda w: setattr(w, "grad", -w.grad)),
        lambda layer: layer(X).sum().backward(),
    ],
)
def test_an_earlier_optimizer_still_steps_the_weight(layer, hold):
    ours = copy.deepcopy(layer)
    optimizers = [torch.optim.SGD(each.parameters(), lr=0.1) for each in (ours, layer)]
    _held = hold(ours), hold(layer)
    compress_weights(ours, exact=True)
    for each, optimizer in zip((ours, layer), optimizers, strict=True):
        each(X).square().sum().backward()
        optimizer.step()
    assert is_compressed(ours.weight)
    assert torch.equal(ours.weight, layer.weight)


def test_an_earlier_graph_is_refused(layer):
    loss = layer(X).sum()
    with pytest.warns(UserWarning, match=EARLIER):
        compress_weights(layer)
    with pytest.raises(hans.ParameterError, match="forward pass again"):
        loss.backward()


def test_compressing_inside_autocast(layer):
    with torch.autocast("cpu"):
        expected = layer(X).detach()
        assert torch.equal(compress_weights(layer, exact=True)(X), expected)


def test_tensors_that_are_left_behind_get_a_warning(layer):
    state = layer.state_dict()
    with pytest.warns(UserWarning, match=EARLIER):
        compress_weights(layer)
    layer.weight.data = state["weight"]
    with pytest.warns(UserWarning, match=EARLIER):
        compress_weights(layer)
    assert is_compressed(layer.weight)


@pytest.mark.parametrize("take", [lambda weight: weight.data, lambda weight: weight.detach()])
def test_views_outlive_a_change_of_settings(layer, take):
    held = take(compress_weights(layer).weight)
    compress_weights(layer, level="fast", exact=True)
    held.fill_(3)
    del held
    assert is_compressed(layer.weight)
    assert bool((layer.weight == 3).all())


def test_borrowed_memory_can_move(layer):
    compress_weights(layer).weight.data.share_memory_().fill_(3)
    assert bool((layer.weight == 3).all())
    assert is_compressed(compress_weights(layer).weight)
    assert bool((layer.weight == 3).all())


def test_a_collective_writes(layer, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    weight = compress_weights(layer).weight.detach()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_gather([weight], torch.ones(80, 96))
    finally:
        dist.destroy_process_group()
    assert bool((layer.weight == 1).all())
