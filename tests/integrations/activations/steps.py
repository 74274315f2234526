"""Models, and ways to run a step. The reference is always the same step without hans."""

import copy
from contextlib import nullcontext

import torch
from torch import nn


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


def compare(run, compressing):
    """`run` takes a context, and returns tensors and the context's value."""
    actual, stats = run(compressing())
    assert_same_bits(actual, run(nullcontext())[0])
    assert stats.resident_bytes < stats.original_bytes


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
