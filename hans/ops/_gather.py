"""gather, and the Gather operation."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.errors import ParameterError
from hans.core.pool import run_tasks, thread_count
from hans.core.view import TensorView
from hans.ops import _copies
from hans.ops._arguments import PYTHON_NUMBERS, naturals_view, part, resolve_axis
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import GatherParam
from hans.ops._window import Window

_ROWS_PER_BAND = 8  # at least, to be worth a thread


def gather(reference: Any, indices: Any, *, out: Any = None, threads: int | None = None) -> Any:
    """`reference[indices]`, for any dtype and indices of any shape. No index may be negative.

    Of a `CompressedTensor`, only the segments that hold the rows are decoded, and the result is of the
    same kind as `indices`.
    """
    given = {"reference": reference, "indices": indices}
    call = Invocation(given, None if out is None else {"out": out}, threads)
    _gather(call, "reference", 0, 0)
    return call.results[0]


def gather_mode(param: Fields[GatherParam]) -> Mode:
    axis, batch_dims = param.integer("axis"), param.integer("batch_dims", 0)
    if 0 <= axis < batch_dims:
        raise ParameterError(f"batch_dims is {batch_dims}, and must not exceed axis, {axis}")
    return Mode(("x", "indices"), 1, lambda call: _gather(call, "x", axis, batch_dims))


def _gather(call: Invocation, name: str, axis: int, batch_dims: int) -> None:
    source, dtype = call.maybe_compressed(name)
    shape = source.shape
    if not shape:
        raise ParameterError(f"{name} must have at least one dimension")
    axis = resolve_axis(axis, len(shape), "axis")
    given = call.given["indices"]
    if not isinstance(given, PYTHON_NUMBERS):
        given = call.tensor("indices", None)  # keeps `out` off them, and gives compressed rows their kind
    indices = naturals_view(given, "indices", shape[axis])
    if batch_dims > axis or indices.shape[:batch_dims] != shape[:batch_dims]:
        raise ParameterError(
            f"batch_dims is {batch_dims}: that many dimensions of {name} {shape} and indices "
            f"{indices.shape} must agree, and come before axis {axis}"
        )
    (out,) = call.outputs(((*shape[:axis], *indices.shape[batch_dims:], *shape[axis + 1 :]), dtype))
    batch, outer, length = math.prod(shape[:batch_dims]), math.prod(shape[batch_dims:axis]), shape[axis]
    if not isinstance(source, CompressedTensor):
        _copies.gather(source, indices, out, batch, outer, length, call.threads)
    elif out.nbytes:
        rows = np.arange(batch * outer).reshape(batch, outer, 1) * length + indices.array().reshape(
            batch, 1, -1
        )
        _gather_compressed(source, rows.ravel(), out, call.threads)


def _gather_compressed(
    source: CompressedTensor, rows: NDArray[np.int64], out: TensorView, threads: int | None
) -> None:
    """Decodes each distinct row once, in the order in which they are stored.

    FrameSet.read_batch takes a range for each index, which is slower where rows are short or repeated.
    """
    size = out.nbytes // rows.size
    wanted, positions = np.unique(rows, return_inverse=True)
    decoded = np.empty((wanted.size, size), np.uint8)
    bands = thread_count(threads, wanted.size // _ROWS_PER_BAND)

    def decode_band(band: int, worker: int) -> None:
        window = Window(source._frames, size, 1)
        done, end = wanted.size * band // bands, wanted.size * (band + 1) // bands
        while done < end:
            first = int(wanted[done])
            data = window.read(first * size, (first + 1) * size)
            held = data[: data.size // size * size].reshape(-1, size)
            stop = min(end, int(wanted.searchsorted(first + len(held))))
            decoded[done:stop] = held[wanted[done:stop] - first]
            done = stop

    run_tasks(decode_band, bands, bands)
    _copies.gather(part(decoded), part(positions.astype(np.int64)), out, 1, 1, wanted.size, threads)
