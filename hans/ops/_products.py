"""Matrix products with a plain or compressed weight.

Tiles depend on the shapes alone, so neither the weight's form nor the thread count changes a bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec.compressed_tensor import CompressedTensor, Window
from hans.core.pool import run_tasks, thread_count
from hans.core.view import TensorView
from hans.ops import _dot_products, _elementwise
from hans.ops._arguments import part
from hans.ops._blas import run_blas_tasks
from hans.ops._buffers import thread_buffer, thread_tile

Matrix = NDArray[np.float32]
Weight = TensorView | CompressedTensor

_FEW_VECTORS = 8  # up to here, reading the weight costs more than BLAS would save
_TILE_VECTORS = 1024
_TILE_ROWS = 256
_SLAB_ELEMENTS = 1 << 21
_BAND_BYTES = 128 << 10  # at least, to be worth a thread
_LONG_BAND_BYTES = 4 << 20  # from here on, decoding a shared segment twice costs little


def multiply(x: Matrix, weight: Weight, transpose: bool, out: Matrix, threads: int | None) -> None:
    """out = x @ weight.T if `transpose`, and x @ weight otherwise."""
    if not out.size or not x.size:
        out[...] = 0
    elif not transpose:
        _by_slabs(x, weight, out, threads)
    elif len(x) > _FEW_VECTORS:
        _by_tiles(x, weight, out, threads)
    elif isinstance(weight, CompressedTensor):
        _by_segments(x, weight, out, threads)
    else:
        _dot_products.dot_rows(part(x), weight.array(), part(out), 0, threads)


def _row_reader(weight: Weight, most_rows: int, threads: int | None) -> Callable[[int, int], NDArray[Any]]:
    """A function from a first row and a count to at least those rows."""
    if not isinstance(weight, CompressedTensor):
        array = weight.array()
        return lambda first, count: array[first:]
    dtype, length = weight.dtype, weight.shape[1]
    size = length * dtype.itemsize
    window = Window(weight, thread_buffer("window", Window.buffer_size(weight, most_rows * size)), threads)

    def read(first: int, count: int) -> NDArray[Any]:
        data = window.read(first * size, (first + count) * size)
        return np.ndarray((data.size // size, length), dtype, data)

    return read


def _even_step(length: int, most: int) -> int:
    """Cuts `length` into an even number of like pieces, which two threads can share."""
    return length if length <= most // 4 else -(-length // (16 * -(-length // (2 * most)))) * 8


def _band_count(weight: Weight, pieces: int, threads: int | None) -> int:
    """A band of rows is read in order by one thread. Only compressed weights need long ones."""
    if not isinstance(weight, CompressedTensor):
        return pieces
    seats = thread_count(threads, min(pieces, weight.nbytes // _BAND_BYTES))
    return min(pieces, seats * max(1, weight.nbytes // (seats * _LONG_BAND_BYTES)))


def _by_segments(x: Matrix, weight: CompressedTensor, out: Matrix, threads: int | None) -> None:
    """Each output is one row's dot product, so rows can be taken as they are decoded, each segment once."""
    vectors, target, dtype, length = part(x), part(out), weight.dtype, weight.shape[1]
    size, starts, segments = length * dtype.itemsize, weight._starts, len(weight._segments)
    run = 2 if segments >= 2 * thread_count(threads, segments) else 1  # fewer turns with the GIL
    # Rows that two runs share are pieced together, and multiplied last.
    seams = {start // size: np.empty(size, np.uint8) for start in starts[::run] if start % size}

    def multiply_run(index: int, seat: int) -> None:
        first, end = index * run, min((index + 1) * run, segments)
        start, stop = starts[first], starts[end]
        data = thread_buffer("window", stop - start)
        weight._decode(first, end, data, 1)
        head = min(-start % size, data.size)
        rows, tail = divmod(data.size - head, size)
        if head:
            seams[start // size][start % size :][:head] = data[:head]
        if tail:
            seams[stop // size][:tail] = data[-tail:]
        if rows:
            _dot_products.dot_rows(
                vectors, np.ndarray((rows, length), dtype, data, head), target, (start + head) // size, 1
            )

    run_tasks(multiply_run, -(-segments // run), threads)
    for row, data in seams.items():
        _dot_products.dot_rows(vectors, data.view(dtype)[None], target, row, 1)


def _by_tiles(x: Matrix, weight: Weight, out: Matrix, threads: int | None) -> None:
    n, k = weight.shape
    step = _even_step(n, _TILE_ROWS)
    tiles = -(-n // step)
    bands = _band_count(weight, tiles, threads)

    def multiply_band(index: int) -> None:
        block, band = divmod(index, bands)
        vectors = slice(block * _TILE_VECTORS, (block + 1) * _TILE_VECTORS)
        read = _row_reader(weight, step, 1)
        for first in range(tiles * band // bands * step, tiles * (band + 1) // bands * step, step):
            tile = thread_tile("weight", min(step, n - first), k)
            _elementwise.read_floats(part(read(first, len(tile))), 0, tile)
            np.matmul(x[vectors], tile.T, out=out[vectors, first : first + step])

    run_blas_tasks(multiply_band, -(-len(x) // _TILE_VECTORS) * bands, threads)


def _by_slabs(x: Matrix, weight: Weight, out: Matrix, threads: int | None) -> None:
    """For a [k, n] weight, whose stored rows each add to every output."""
    k, n = weight.shape
    depth = min(k, max(_TILE_ROWS, _SLAB_ELEMENTS // n))
    read = _row_reader(weight, depth, threads)
    for first in range(0, k, depth):
        count = min(depth, k - first)
        _add_slab(x[:, first : first + count], read(first, count)[:count], out, first > 0, threads)


def _add_slab(x: Matrix, slab: NDArray[Any], out: Matrix, accumulate: bool, threads: int | None) -> None:
    step = _even_step(slab.shape[1], _TILE_ROWS)
    tiles = -(-slab.shape[1] // step)

    def multiply_tile(index: int) -> None:
        block, column = divmod(index, tiles)
        vectors = slice(block * _TILE_VECTORS, (block + 1) * _TILE_VECTORS)
        columns = slice(column * step, (column + 1) * step)
        source, target = slab[:, columns], out[vectors, columns]
        tile = thread_tile("weight", *source.shape)
        _elementwise.read_floats(part(source), 0, tile)
        if accumulate:
            target += np.matmul(x[vectors], tile, out=thread_tile("product", *target.shape))
        else:
            np.matmul(x[vectors], tile, out=target)

    run_blas_tasks(multiply_tile, -(-len(x) // _TILE_VECTORS) * tiles, threads)
