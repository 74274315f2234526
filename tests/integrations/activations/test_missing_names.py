"""A torch or a C library without one of the private names that hans uses."""

import pytest
import torch

from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import cpu_packer, heap, private_torch
from tests.integrations.activations.steps import CASES, compare, save, step


@pytest.mark.parametrize("case", ["bfloat16", "lstm cell"])
@pytest.mark.parametrize(
    "name", ["_storage_Use_Count", "_DisableFuncTorch", "_DisableTorchDispatch", "DisableTorchFunction"]
)
def test_steps_are_still_compressed_and_exact(name, case, monkeypatch):
    model, x = CASES[case]()
    compare(lambda context: step(model, x, context), compress_activations)  # torch's own lazy imports
    monkeypatch.delattr(torch._C, name)
    compare(lambda context: step(model, x, context), compress_activations)


def test_without_malloc_trim(monkeypatch):
    monkeypatch.setattr(heap, "_malloc_trim", lambda: None)
    monkeypatch.setattr(heap, "CHECK_EVERY", 1)
    monkeypatch.setattr(cpu_packer, "_heap_with_frames", heap.HeapTrimmer(steps=1))
    model, x = CASES["float32"]()
    compare(lambda context: step(model, x, context), compress_activations)


def test_without_an_essential_name_autograd_saves_and_checks_as_usual(monkeypatch):
    monkeypatch.setattr(private_torch, "ESSENTIALS", ("_version", "_gone"))
    x = torch.randn(65536)
    with pytest.warns(UserWarning, match=r"lacks Tensor\._gone$"), compress_activations() as stats:
        loss = save(x)
    assert stats.original_bytes == 0
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()
