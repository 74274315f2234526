"""Compressed storage for `torch.distributed.checkpoint`."""

from hans.integrations.torch.checkpoint.reader import CheckpointReader
from hans.integrations.torch.checkpoint.writer import CheckpointWriter

__all__ = ["CheckpointReader", "CheckpointWriter"]
