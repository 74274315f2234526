"""Loads a compressed model in transformers, and keeps its Trainer's checkpoints compressed."""

from hans.integrations.transformers.loading import from_pretrained
from hans.integrations.transformers.trainer import CompressCheckpoints

__all__ = ["CompressCheckpoints", "from_pretrained"]
