"""Every test is seeded, and most run in each of the three modes."""

import pytest
import torch

from hans.integrations.torch import compress_activations
from hans.integrations.torch.activations import bursts

MODES = ["memory", "mantissa", "all"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _short_bursts(monkeypatch):
    """So that a small model's step has several."""
    monkeypatch.setattr(bursts, "BURST_BYTES", 1 << 19)


@pytest.fixture(params=MODES)
def compressing(request, tmp_path):
    folder = None if request.param == "memory" else tmp_path
    return lambda: compress_activations(folder, offload_all=request.param == "all")
