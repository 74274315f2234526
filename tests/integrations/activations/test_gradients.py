"""The loss and the gradients are the plain run's."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from hans.integrations.torch import compress_activations
from tests.integrations.activations.steps import CASES, assert_same_bits, compare, mlp, step


@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_loss_and_gradients_are_the_plain_runs(case, backward_inside, compressing, tmp_path):
    model, x = CASES[case]()
    actual, stats = step(model, x, compressing(), backward_inside)
    assert_same_bits(actual, step(model, x, nullcontext())[0])
    assert 0 < stats.resident_bytes + stats.offloaded_bytes < stats.original_bytes
    assert min(stats.compress_seconds, stats.decompress_seconds) > 0
    assert not list(tmp_path.iterdir())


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
