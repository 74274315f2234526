"""What is remembered between steps about each place where autograd saves a tensor."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from hans.codec._slots import ELEMENT_MULTIPLE, MIN_ELEMENTS
from hans.codec.encode_decode import bytes_used, encode
from hans.codec.round_trip import compress
from hans.integrations.torch.activations.packed import Packed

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

    def pack(self, flat: torch.Tensor, cap_fixed: bool, threads: int | None) -> Packed:
        size = flat.numel()
        if flat.dtype not in OPERATOR_DTYPES or size < MIN_ELEMENTS or size % ELEMENT_MULTIPLE:
            return _as_frame(flat, threads)
        if self._uses_left <= 0 or cap_fixed != self._caps_fixed:
            return self._refresh(flat, cap_fixed, threads)
        pdf = self._pdf
        packed = _as_frame(flat, threads) if pdf is None else _encoded(flat, pdf, False, cap_fixed, threads)
        has_drifted = packed.resident_bytes / flat.nbytes > self._share + MAX_DRIFT
        self._uses_left = 0 if has_drifted else self._uses_left - 1
        return packed

    def _refresh(self, flat: torch.Tensor, cap_fixed: bool, threads: int | None) -> Packed:
        pdf = np.empty(256, np.int32)
        encoded, frame = _encoded(flat, pdf, True, cap_fixed, threads), _as_frame(flat, threads)
        # A frame is offloaded whole, so then it has to beat the part of HansEncode's output that is.
        to_beat = encoded.resident_bytes - (encoded.fixed_bytes if cap_fixed else 0)
        best = frame if frame.resident_bytes < to_beat else encoded
        self._pdf = pdf if best is encoded else None
        self._share, self._uses_left = best.resident_bytes / flat.nbytes, REFRESH_EVERY - 1
        self._caps_fixed = cap_fixed
        return best


class SiteFinder:
    """Names a site by the module entered last and the number of saves since, which every step repeats."""

    def __init__(self) -> None:
        self._sites = _sites_outside_modules
        self._saves: Counter[int] = Counter()

    def enter(self, module: torch.nn.Module) -> None:
        self._sites = _sites_by_module.setdefault(module, {})

    def end_step(self) -> None:
        self._sites = _sites_outside_modules
        self._saves.clear()

    def next_site(self, dtype: torch.dtype) -> Site:
        self._saves[id(self._sites)] += 1
        return self._sites.setdefault((self._saves[id(self._sites)] % MAX_SITES, dtype), Site())


def _as_frame(flat: torch.Tensor, threads: int | None) -> Packed:
    return Packed({"frame": np.frombuffer(compress(flat, threads=threads), np.uint8)})


def _encoded(flat: torch.Tensor, pdf: Any, recount: bool, cap_fixed: bool, threads: int | None) -> Packed:
    """`cap_fixed` allows `fixed` four bits an element, and sends the rest to `var`."""
    room: Any = np.empty(flat.numel() // 2, np.uint8) if cap_fixed else None
    _, *outputs = encode(flat, recount, True, pdf=pdf, out=(None, None, room, None), threads=threads)
    mantissa, fixed, var = (x if x is room else x.view(torch.uint8).numpy() for x in outputs)
    if cap_fixed:
        fixed = fixed[: bytes_used(fixed)[0]].copy()
    return Packed({"mantissa": mantissa, "fixed": fixed, "var": var})
