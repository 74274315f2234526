"""Compressed storage for `torch.distributed.checkpoint`."""

import torch

# Older ones lack parts of the interface, or their async_save writes checkpoints that cannot be loaded.
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 8):
    raise ImportError(f"hans's checkpoints need torch 2.8 or later, and this is torch {torch.__version__}")

from hans.integrations.torch.checkpoint.reader import CheckpointReader
from hans.integrations.torch.checkpoint.writer import CheckpointWriter

__all__ = ["CheckpointReader", "CheckpointWriter"]
