"""Coding on several threads, next to torch's."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

from hans.integrations.torch import compress_activations, team
from tests.integrations.activations.steps import assert_same_bits, compare, mlp, step


@pytest.mark.parametrize("threads", [None, 1, 2, 5])
def test_any_number_of_threads_gives_the_plain_gradients(threads):
    model, x = mlp(), torch.randn(4096, 32)
    compare(lambda context: step(model, x, context), lambda: compress_activations(threads=threads))


def test_without_openmp_the_pool_does_the_coding(monkeypatch):
    monkeypatch.setattr(team, "_team_entry", lambda: 0)
    model, x = mlp(), torch.randn(4096, 32)
    compare(lambda context: step(model, x, context), lambda: compress_activations(threads=2))


def test_two_threads_train_at_once():
    model, x = mlp(), torch.randn(4096, 32)
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(lambda _: step(model, x, compress_activations())[0], range(4)))
        expected = pool.submit(step, model, x, nullcontext()).result()[0]
    for actual in runs:
        assert_same_bits(actual, expected)
