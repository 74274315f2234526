"""Patches: what changed between two sets of tensors, to be applied in place."""

from hans.api.patches.applying import apply_patch
from hans.api.patches.making import make_patch

__all__ = ["apply_patch", "make_patch"]
