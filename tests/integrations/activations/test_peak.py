"""What keeps the peak of a step low: where compressed bytes lie, and what is left uncompressed."""

import weakref

import numpy as np
import pytest
import torch

import hans
from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import heap, pages, scheduler
from tests.integrations.activations.steps import assert_same_bits, save

UNIT = 1 << 14  # elements


@pytest.mark.parametrize("level", [None, "fastest", "fast", "small"])
def test_a_storage_takes_the_size_of_its_frame_at_the_level(level):
    x, seen = torch.randn(8 * UNIT).bfloat16(), []
    with compress_activations(**({"level": level} if level else {})) as stats:
        loss = save(x.clone(), seen=seen)
    loss.backward()
    assert stats.resident_bytes == len(hans.compress(x, level=level or "fastest"))
    assert_same_bits(seen, [x])


def test_an_unknown_level_is_refused_on_entry():
    with pytest.raises(hans.ParameterError, match="level"), compress_activations(level="quick"):
        pass


@pytest.mark.parametrize(
    ("sizes", "kept"),
    [
        ([2, 2, 2, 4], [3]),
        ([2, 2, 2, 4, 1], [3]),
        ([2, 2, 2, 4, 2, 2], []),
        ([4, 4, 4], [2]),
        ([1, 4], [1]),
        ([4], []),
    ],
)
def test_a_large_storage_that_the_backward_pass_needs_first_stays_as_it_is(sizes, kept, monkeypatch):
    monkeypatch.setattr(scheduler, "MIN_LARGE", 4 * 4 * UNIT)
    expected, losses, originals, seen = [torch.randn(size * UNIT) for size in sizes], [], [], []
    with compress_activations():
        for x in map(torch.clone, expected):
            originals.append(weakref.ref(x.untyped_storage()))
            losses.append(save(x, seen=seen))
        del x
    assert [place for place, original in enumerate(originals) if original() is not None] == kept
    for loss in losses:
        loss.backward()
    assert_same_bits(seen, expected)


def test_pages_keep_what_was_written_and_go_with_it():
    store, random, written = pages.Pages(), np.random.default_rng(0), []
    for value, size in enumerate(random.integers(1, 1 << 20, 24)):
        room = store.room(2 * size)
        room[:] = value
        store.keep(size)
        written.append(room[:size])
    store.close()
    assert all((part == value).all() for value, part in enumerate(written))
    mappings = [weakref.ref(part.base.base.obj) for part in written]
    del written[1:], room
    assert mappings[0]() is not None
    assert mappings[-1]() is None


def test_each_step_of_a_block_trims_what_the_last_one_left(monkeypatch):
    trims = []
    monkeypatch.setattr(heap, "_malloc_trim", lambda: trims.append)
    monkeypatch.setattr(heap, "_process_size", lambda: 1 << 30)  # it never grows
    monkeypatch.setattr(heap, "CHECK_EVERY", 8 * UNIT)
    with compress_activations():
        save(torch.randn(UNIT)).backward()
        assert not trims
        for step in range(3):
            sum(save(torch.randn(2 * UNIT)) for _ in range(4)).backward()
            assert len(trims) == step + 1
