"""Coding on several threads, next to torch's."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations.openmp import call_while_team_sleeps
from tests.integrations.activations.steps import assert_same_bits, compare, mlp, step


@pytest.mark.parametrize("threads", [None, 1, 2, 5])
def test_any_number_of_threads_gives_the_plain_gradients(threads):
    model, x = mlp(), torch.randn(4096, 32)
    compare(lambda context: step(model, x, context), lambda: compress_activations(threads=threads))


def test_torchs_threads_wake_after_an_error():
    def interrupted():
        raise KeyboardInterrupt

    threads = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        call_while_team_sleeps(interrupted)
    assert torch.get_num_threads() == threads
    assert torch.ones(1 << 20).sum() == 1 << 20


def test_torch_still_works_while_its_threads_sleep():
    """A finalizer or a signal handler may run then."""
    assert call_while_team_sleeps(lambda: torch.ones(1 << 20).sum()) == 1 << 20


def test_two_threads_train_at_once():
    model, x = mlp(), torch.randn(4096, 32)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: step(model, x, compress_activations())[0], range(4)))
        expected = pool.submit(step, model, x, nullcontext()).result()[0]
    for actual in runs:
        assert_same_bits(actual, expected)
