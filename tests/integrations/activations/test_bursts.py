"""Tensors are taken over, and restored, several at a time."""

import weakref

import pytest
import torch

from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import bursts, coder
from tests.integrations.activations.steps import assert_same_bits, save

SIZE = 1 << 15  # elements
IN_A_BURST = 4


@pytest.fixture(autouse=True)
def decoded(monkeypatch):
    """Every storage that is decoded, for as long as it lives."""
    storages, decode = [], coder.Coder.decode_frames

    def noting(self, frames):
        storages.append(weakref.ref(storage := decode(self, frames)))
        return storage

    monkeypatch.setattr(bursts, "BURST_BYTES", IN_A_BURST * 4 * SIZE)
    monkeypatch.setattr(coder.Coder, "decode_frames", noting)
    return storages


def saved_one_by_one(count):
    """Each loss's gradient by its weight is the tensor that it saved."""
    expected = [torch.randn(SIZE) for _ in range(count)]
    weights = [torch.ones(SIZE, requires_grad=True) for _ in range(count)]
    with compress_activations():
        losses = [(weight * x.clone()).sum() for weight, x in zip(weights, expected, strict=True)]
    return expected, losses, weights


def test_no_more_than_a_burst_waits_uncompressed():
    originals, losses = [], []
    with compress_activations():
        for _ in range(5 * IN_A_BURST):
            x = torch.randn(SIZE)
            originals.append(weakref.ref(x.untyped_storage()))
            losses.append(save(x))
            assert sum(original() is not None for original in originals) <= IN_A_BURST + 1


def test_the_backward_pass_decodes_each_storage_once_a_burst_at_a_time(decoded):
    expected, losses, weights = saved_one_by_one(3 * IN_A_BURST)
    for done, loss in enumerate(reversed(losses)):
        loss.backward()
        assert len(decoded) == (done // IN_A_BURST + 1) * IN_A_BURST
    assert_same_bits([weight.grad for weight in weights], expected)


def test_another_order_decodes_nothing_more_than_twice_and_holds_two_bursts(decoded):
    expected, losses, weights = saved_one_by_one(6 * IN_A_BURST)
    for place in sorted(range(len(losses)), key=lambda place: place % IN_A_BURST):
        losses[place].backward()
        assert_same_bits([weights[place].grad], [expected[place]])
        assert sum(storage() is not None for storage in decoded) <= 2 * IN_A_BURST
    assert len(decoded) <= 2 * len(losses)


def test_a_change_after_a_tensor_was_restored_ahead_is_an_error(decoded):
    x = torch.randn(SIZE)
    with compress_activations():
        first, second = save(x), (torch.randn(SIZE) * torch.ones((), requires_grad=True)).sum()
    second.backward()
    assert sum(storage() is not None for storage in decoded) == 1
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        first.backward()


def test_a_storage_that_its_owner_empties_until_it_is_needed_is_left_alone():
    """As FSDP does with the weights that it gathers."""
    x, seen = torch.randn(SIZE), []
    expected, storage = x.clone(), x.untyped_storage()
    with compress_activations():
        first, *others = save(x, seen=seen), *(save(torch.randn(SIZE)) for _ in range(IN_A_BURST - 1))
        storage.resize_(0)
    sum(others).backward()
    assert storage.nbytes() == 0
    storage.resize_(expected.nbytes).copy_(expected.untyped_storage())
    first.backward()
    assert_same_bits(seen, [expected])
