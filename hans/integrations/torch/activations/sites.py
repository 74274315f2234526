"""What is remembered between steps about each place where autograd saves a tensor."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from hans.codec.hans_encode import ELEMENT_MULTIPLE, MIN_ELEMENTS
from hans.integrations.torch.activations.coder import Coder, Parts, size_of
from hans.integrations.torch.activations.running_modules import running_modules

OPERATOR_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
REFRESH_EVERY = 100  # steps
MAX_DRIFT = 0.01  # of the original size; a site that loses more is refreshed at once
MAX_SITES = 4096  # for each module

_sites_by_module: Any = WeakIdKeyDictionary()
_sites_outside_modules: dict[tuple[int, torch.dtype], "Site"] = {}


class Site:
    """Keeps a pdf and the choice of codec. Both affect only the size: each result describes itself."""

    def __init__(self) -> None:
        self._pdf: Any = None  # None while the frame codec is the smaller
        self._share = 1.0
        self._uses_left = 0
        self._caps_fixed = False
        self.share_on_gpu: float | None = None  # of the last result there that is known

    def encode(self, flat: torch.Tensor, coder: Coder) -> Parts:
        size = flat.numel()
        if flat.dtype not in OPERATOR_DTYPES or size < MIN_ELEMENTS or size % ELEMENT_MULTIPLE:
            return coder.encode_frame(flat)
        if self._uses_left <= 0 or coder.caps_fixed != self._caps_fixed:
            return self._refresh(flat, coder)
        pdf = self._pdf
        parts = coder.encode_frame(flat) if pdf is None else coder.encode_operator(flat, pdf, recount=False)
        self._note_use(size_of(parts) / flat.nbytes)
        return parts

    def _note_use(self, share: float) -> None:
        self._uses_left = 0 if share > self._share + MAX_DRIFT else self._uses_left - 1

    def _refresh(self, flat: torch.Tensor, coder: Coder) -> Parts:
        pdf = np.empty(256, np.int32)
        encoded, frame = coder.encode_operator(flat, pdf, recount=True), coder.encode_frame(flat)
        # A frame is offloaded whole, so then it has to beat the part of HansEncode's output that is.
        to_beat = size_of(encoded) - (encoded["fixed"].nbytes if coder.caps_fixed else 0)
        best = frame if size_of(frame) < to_beat else encoded
        self._pdf = pdf if best is encoded else None
        self._share, self._uses_left = size_of(best) / flat.nbytes, REFRESH_EVERY - 1
        self._caps_fixed = coder.caps_fixed
        return best


class SiteFinder:
    """Names a site by the module that saves and the number of its saves so far, which every step repeats."""

    def __init__(self) -> None:
        self._saves: Counter[int] = Counter()

    def end_step(self) -> None:
        self._saves.clear()

    def next_site(self, dtype: torch.dtype) -> Site:
        module = next(iter(running_modules()), None)
        sites: dict[tuple[int, torch.dtype], Site] = (
            _sites_outside_modules if module is None else _sites_by_module.setdefault(module, {})
        )
        self._saves[id(sites)] += 1
        return sites.setdefault((self._saves[id(sites)] % MAX_SITES, dtype), Site())
