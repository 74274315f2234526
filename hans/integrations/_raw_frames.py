"""Decoding to plain bytes, for array stores that keep the dtype and the shape themselves."""

from typing import Any

import numpy as np

from hans.codec._frame_decoder import Frame
from hans.core.errors import ParameterError
from hans.core.results import check_disjoint
from hans.core.view import view_of, writable_view_of

CHUNK_THREADS = 1  # zarr and Dask already work on many chunks at once


def decode_raw(chunk: np.ndarray[Any, Any], out: np.ndarray[Any, Any] | None = None) -> np.ndarray[Any, Any]:
    """`chunk` and `out` are contiguous."""
    source = view_of(chunk, "the chunk")
    frame = Frame(source, "the chunk")
    frame.check_length(source.nbytes)
    if out is None:
        out = np.empty(frame.nbytes, np.uint8)
    target = writable_view_of(out, "out")
    if target.nbytes != frame.nbytes:
        raise ParameterError(f"out has {target.nbytes} bytes, and the chunk holds {frame.nbytes}")
    check_disjoint({"out": target}, {"the chunk": source})
    frame.decode(source, 0, 0, target, None, CHUNK_THREADS)
    return out
