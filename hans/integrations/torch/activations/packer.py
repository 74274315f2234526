"""The interface between the autograd side and whatever packs and unpacks one storage."""

from typing import Protocol

import torch

from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.temporary_path import TemporaryPath


class Packed(Protocol):
    """One storage in its compressed form."""

    resident_bytes: int
    offloaded_bytes: int
    path: TemporaryPath | None  # of what lies outside the process

    def replace_original(self) -> None:
        """Called once, right after the graph has let go of the original, whose memory may now be free."""

    def unpack(self) -> torch.UntypedStorage:
        """A new copy of the original. May be called many times, on any thread."""


class Packer(Protocol):
    works_in_background: bool  # packs and prefetches on a thread of its own
    keeps_whole: bool  # as one frame in host memory, which needs no site

    def pack(self, flat: torch.Tensor, site: Site) -> Packed:
        """`flat` spans a whole storage. The result keeps no reference to it."""
