"""Hooks switch off autograd's check for changed tensors, and hans restores it."""

from contextlib import nullcontext

import pytest
import torch

from hans.integrations.torch import compress_activations
from tests.integrations.activations.steps import CASES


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


def test_a_change_between_two_orders_of_backward_is_an_error():
    leaf = torch.randn(65536, requires_grad=True)
    x = leaf * 2
    with compress_activations():
        (slope,) = torch.autograd.grad(x.sin().sum(), leaf, create_graph=True)
    x.detach().add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        slope.sum().backward()


def test_an_optimizer_step_before_the_backward_pass_is_an_error():
    model, x = CASES["float32"]()
    with compress_activations():
        loss = model(x).sum()
    with torch.no_grad():
        model[-1].weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
