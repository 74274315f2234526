"""What works under torch's save_on_cpu works here, with the same results."""

import pytest
import torch
from torch.autograd.graph import save_on_cpu

from hans.integrations.torch import compress_activations
from tests.integrations.activations.steps import assert_same_bits
from tests.integrations.activations.torch_features import FEATURES, chain, leaf, total


@pytest.mark.filterwarnings("ignore")  # torch calls several of these a prototype, or deprecated
@pytest.mark.parametrize("name", FEATURES)
def test_results_are_those_of_save_on_cpu(name, tmp_path):
    def run(block):
        torch.manual_seed(0)
        return FEATURES[name](block)

    expected = run(save_on_cpu)
    assert_same_bits(run(compress_activations), expected)
    assert_same_bits(run(lambda: compress_activations(tmp_path)), expected)


def test_tensors_under_vmap_are_compressed():
    with compress_activations() as stats:
        output = torch.vmap(chain)(leaf())
    assert output.requires_grad
    assert 0 < stats.resident_bytes < 0.9 * stats.original_bytes


@pytest.mark.parametrize("block", [save_on_cpu, compress_activations])
def test_func_grad_is_refused_by_torch_and_leaves_no_hooks(block):
    def with_block(x):
        with block():
            return total(x)

    with pytest.raises(RuntimeError, match="saved tensor hooks"), block():
        torch.func.grad(total)(leaf())
    with pytest.raises(RuntimeError, match="saved tensor hooks"):
        torch.func.grad(with_block)(leaf())
    x = leaf()
    assert_same_bits([torch.func.grad(total)(x)], torch.autograd.grad(total(x), x))


def test_buffers_of_a_module_that_has_returned_are_left_alone():
    class Table(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rows = torch.nn.Buffer(torch.randn(5, 8192))

        def forward(self):
            return self.rows[:4]

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = Table()

        def forward(self, x):
            return x * self.table()

    with compress_activations() as stats:
        output = Model()(leaf())
    assert output.requires_grad
    assert stats.original_bytes == 0


def test_it_decorates_a_function(tmp_path):
    x, decorated = leaf(), compress_activations(tmp_path)(total)
    for _ in range(2):
        loss = decorated(x)
        assert list(tmp_path.iterdir())
        assert_same_bits(torch.autograd.grad(loss, x), torch.autograd.grad(total(x), x))
