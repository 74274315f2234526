"""Moves coded segments from scratch memory to their places in `fixed` and `var`, and writes the header."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hans.codec.hans_encode import (
    MAX_HEADER,
    fitted_capacity,
    header_size,
    layout_flags,
    make_header,
    mantissa_size,
    place_all,
    whole_elements,
)
from hans.core.view import TensorView
from hans.cuda.gpu import Array, Gpu
from hans.cuda.outputs import Outputs
from hans.cuda.probing import probe

PLACE = np.dtype([(name, np.int64) for name in ("fixed_start", "fixed_size", "var_start", "var_size", "gap")])


@dataclass(frozen=True)
class Pieces:
    """A run of device memory for each segment."""

    addresses: Array
    sizes: Array

    def after(self, address: int, size: int) -> "Pieces":
        return Pieces(np.append(address, self.addresses), np.append(size, self.sizes))


def place(
    gpu: Gpu,
    source: TensorView,
    bodies: Pieces,
    escapes: Pieces,
    mantissa: int,
    reshuff: bool,
    outputs: Outputs,
) -> None:
    width, is_fitted = source.dtype.itemsize, "fixed" not in outputs.given
    flags = layout_flags(reshuff, is_fitted)
    capacity = fitted_capacity(source.size) if is_fitted else outputs.given["fixed"].nbytes
    directory = (bodies.sizes + escapes.sizes).astype("<u4").tobytes()
    placed, fixed_used, var_used = place_all(
        source.size, width, flags, header_size(source), capacity, directory
    )
    places = np.frombuffer(placed, PLACE)
    bodies, escapes = bodies.after(gpu.upload(directory), len(directory)), escapes.after(0, 0)
    fixed_size = max(whole_elements(fixed_used, width), MAX_HEADER) if flags else capacity
    with (
        outputs.writing("fixed", fixed_size) as (fixed, fixed_end),
        outputs.writing("var", whole_elements(var_used, width)) as (var, var_end),
    ):
        runs = _runs(places, fixed, var, bodies, 0) + _runs(places, fixed, var, escapes, bodies.sizes)
        gpu.copy_runs(*np.concatenate(runs, 1))

        filled = places[places["fixed_size"] > 0]
        gap_starts = np.append(fixed + filled["fixed_start"] + filled["fixed_size"], var + var_used)
        gap_ends = np.append(fixed + filled["fixed_start"][1:], (fixed_end, var_end))
        gpu.copy_runs(gap_starts, np.zeros_like(gap_starts), gap_ends - gap_starts)

        probes = probe(gpu, mantissa, mantissa_size(source)), probe(gpu, var, var_used)
        gpu.upload(make_header(source, flags, capacity, fixed_used, var_used, *probes, directory), fixed)


def _runs(places: Array, fixed: int, var: int, pieces: Pieces, offsets: Any) -> list[Array]:
    """The copies that put a piece of each segment, from `offsets` on, in its place."""
    room = places["fixed_size"] - offsets
    fits = np.clip(room, 0, pieces.sizes)
    return [
        np.stack([fixed + places["fixed_start"] + offsets, pieces.addresses, fits]),
        np.stack(
            [var + places["var_start"] + np.maximum(-room, 0), pieces.addresses + fits, pieces.sizes - fits]
        ),
    ]
