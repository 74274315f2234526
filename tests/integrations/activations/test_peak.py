"""What keeps the peak of a step low: where compressed bytes lie, and what is left uncompressed."""

import weakref

import pytest
import torch

import hans
from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import coder, cpu_packer, heap, scheduler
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


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float64])
def test_a_storage_of_several_frames_and_segments(dtype):
    x, seen = (4 * torch.randn((2 * coder.MAX_FRAME + 300_008) // dtype.itemsize)).abs().to(dtype), []
    with compress_activations() as stats:
        loss = save(x.clone(), seen=seen)
    loss.backward()
    assert stats.resident_bytes == pytest.approx(len(hans.compress(x, level="fastest")), rel=0.01)
    assert_same_bits(seen, [x])


class Process:
    """In MiB. Its frames take new memory, and whatever else a step frees stays until it is trimmed."""

    def __init__(self, monkeypatch, gradients, steps=50):
        self.live, self.free, self.trims = 1000, 0, []
        self.trimmer = heap.HeapTrimmer(steps)
        self.trimmer.gradient_bytes = gradients << 20
        monkeypatch.setattr(heap, "_process_size", lambda: (self.live + self.free) << 20)
        monkeypatch.setattr(heap, "_trim", self.trim)

    def trim(self, spared):
        self.trims.append(spared >> 20)
        self.free = min(self.free, spared >> 20)

    def step(self, free, tensors=20):
        """What each trim spared."""
        self.free, self.trims = free, []
        for _ in range(tensors):
            self.live += 8
            self.trimmer.note_packed(10 << 20, 8 << 20)
        self.trimmer.end_forward_pass()
        self.live -= 8 * tensors
        return self.trims


def test_the_heap_is_given_back_only_when_it_holds_more_than_gradients_will_take(monkeypatch):
    process = Process(monkeypatch, gradients=300)
    assert process.step(free=0, tensors=3) == []
    assert process.step(free=0)
    assert process.step(free=190) == []
    assert process.step(free=300) == [180]
    assert process.step(free=600) == [0]


def test_a_backward_pass_is_trimmed_for_its_waste_but_not_again_for_its_need(monkeypatch):
    process = Process(monkeypatch, gradients=100)
    process.step(free=0)
    for live, free, trims in [(1160, 80, []), (1160, 200, [60]), (1400, 60, [60]), (1400, 80, [])]:
        process.live, process.free, process.trims = live, free, []
        process.trimmer.note_unpacked(heap.CHECK_EVERY)
        assert process.trims == trims


def test_what_a_process_needs_is_learnt_again(monkeypatch):
    process = Process(monkeypatch, gradients=0, steps=3)
    process.step(free=0)
    process.live -= 500
    assert [bool(process.step(free=400)) for _ in range(4)] == [False, False, True, True]


def test_gradients_are_counted_once_and_frozen_weights_not_at_all():
    model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 32), torch.nn.Linear(32, 8))
    model[1].requires_grad_(False)
    with compress_activations():
        loss = model(torch.randn(4, 64)).sum() + model(torch.randn(4, 64)).sum()
    loss.backward()
    expected = sum(weight.grad.nbytes for weight in model.parameters() if weight.grad is not None)
    assert cpu_packer._heap_with_frames.gradient_bytes == expected
