"""torch.compile gives the same gradients, in no more compilations, as under save_on_cpu."""

import pytest
import torch
from torch._dynamo import compiled_autograd
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd.graph import save_on_cpu

from hans.integrations.torch import compress_activations
from tests.integrations.activations.steps import assert_same_bits

pytestmark = pytest.mark.filterwarnings("error:.*global hooks", "error:Dynamo does not know how to trace")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
        yield
    torch.compiler.reset()


def block_around_the_model(model, block, compile):
    compiled = compile(model, fullgraph=True)

    def step(x):
        with block():
            loss = compiled(x).square().mean()
        (loss + compiled(x).mean()).backward()  # the same code serves outside the block

    return step


def block_inside_compiled_code(model, block, compile):
    def step(x):
        with block():
            loss = model(x).square().mean()
        loss.backward()

    return compile(step)


def graph_breaks_inside_the_block(model, block, compile):
    def uncompiled(x):
        return x.sin().exp()

    skipped = torch.compiler.disable(uncompiled, recursive=False)
    compiled = compile(lambda x: skipped(model[:2](x)).square().mean().backward())

    def step(x):
        with block():
            compiled(x)

    return step


def compiled_backward(model, block, compile):
    def step(x):
        with block():
            loss = model(x).square().mean()
        with compiled_autograd._enable(compile):
            loss.backward()

    return step


def train(make_step, block, backend):
    """The gradients, and the number of graphs compiled so far, after each step."""
    torch.compiler.reset()
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.GELU())
    counter, gradients, counts = CompileCounterWithBackend(backend), [], []
    step = make_step(model, block, lambda code, **options: torch.compile(code, backend=counter, **options))
    for _ in range(3):
        step(torch.randn(256, 32))
        gradients += [weight.grad for weight in model.parameters() if weight.grad is not None]
        counts.append(counter.frame_count)
        model.zero_grad()
    return gradients, counts


@pytest.mark.parametrize(
    ("make_step", "backend"),
    [
        (block_around_the_model, "eager"),
        (block_around_the_model, "aot_eager"),
        (block_inside_compiled_code, "eager"),
        (graph_breaks_inside_the_block, "eager"),
        (compiled_backward, "eager"),
    ],
)
def test_steps_are_those_of_save_on_cpu(make_step, backend):
    expected, their_counts = train(make_step, save_on_cpu, backend)
    actual, counts = train(make_step, compress_activations, backend)
    assert_same_bits(actual, expected)
    assert counts[0] == counts[-1] <= their_counts[-1]


def test_compiled_model_has_its_activations_compressed_and_its_buffers_left_alone():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Buffer(torch.randn(65536))

        def forward(self, x):
            return (x * self.scale).sin()

    model = torch.compile(torch.nn.Sequential(Scaled()), backend="aot_eager", fullgraph=True)
    with compress_activations() as stats:
        output = model(torch.randn(65536, requires_grad=True) * 2)
    assert stats.resident_bytes < stats.original_bytes == output.nbytes


def test_compiled_backward_notices_a_change_in_place():
    x = torch.randn(65536, requires_grad=True) * 2
    with compress_activations():
        loss = x.sin().sum()
    x.detach().add_(1)
    compiling = compiled_autograd._enable(torch.compile(backend="eager"))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"), compiling:
        loss.backward()
