"""Decoding to plain bytes, for array stores that keep the dtype and the shape themselves."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from hans.codec import FrameSet
from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.core.results import check_disjoint, check_output_size
from hans.core.view import view_of, writable_view_of

CHUNK_THREADS = 1  # zarr and Dask already work on many chunks at once
ZARR_LIMIT = "codec_pipeline.max_decompressed_nbytes"


def known_options(configuration: Mapping[str, Any], *known: str) -> dict[str, Any]:
    """A stored configuration, less the keys that a reader may skip."""
    options = {key: value for key, value in configuration.items() if not key.startswith("_")}
    if unknown := options.keys() - known:
        raise UnsupportedFormatError(
            f"the codec has unknown options {sorted(unknown)}, perhaps from a newer release; upgrade hans"
        )
    return options


def decode_raw(
    chunk: np.ndarray[Any, Any],
    out: np.ndarray[Any, Any] | None,
    max_output_size: int | None,
    size_in_metadata: int | None = None,
) -> np.ndarray[Any, Any]:
    """`chunk` and `out` are contiguous."""
    source, frames = view_of(chunk, "the chunk"), FrameSet()
    frame = frames.add(source, "the chunk")
    check_output_size(frame.nbytes, max_output_size)
    _check_limit(frame.nbytes, size_in_metadata, "the array's metadata")
    _check_limit(frame.nbytes, _zarr_limit(), f"zarr's setting {ZARR_LIMIT}")
    if out is None:
        out = np.empty(frame.nbytes, np.uint8)
    target = writable_view_of(out, "out")
    if target.nbytes != frame.nbytes:
        raise ParameterError(f"out has {target.nbytes} bytes, and the chunk holds {frame.nbytes}")
    check_disjoint({"out": target}, {"the chunk": source})
    frames.read_into(0, target, None, CHUNK_THREADS)
    return out


def _zarr_limit() -> Any:
    """zarr builds the codecs of an array that it opens, so only its settings can reach them."""
    config = getattr(sys.modules.get("zarr"), "config", None)
    return None if config is None else config.get(ZARR_LIMIT, None)


def _check_limit(nbytes: int, limit: Any, origin: str) -> None:
    if limit is None:
        return
    if type(limit) is not int:
        raise ParameterError(f"{origin} must be a number of bytes or None, not {limit!r}")
    if nbytes > limit:
        raise ParameterError(f"the chunk holds {nbytes} bytes, more than the {limit} that {origin} allows")
