"""Loads a compressed model in transformers, with no decompressed copy on disk."""

from hans.integrations.transformers.loading import from_pretrained

__all__ = ["from_pretrained"]
