"""Matrix products with a plain or compressed weight.

Tiles depend on the shapes alone, so neither the weight's form nor the thread count changes a bit.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.pool import thread_count
from hans.core.view import TensorView
from hans.ops import _dot_products, _elementwise
from hans.ops._arguments import as_float32, part
from hans.ops._blas import run_blas_tasks
from hans.ops._buffers import thread_tile
from hans.ops._window import Window

Matrix = NDArray[np.float32]
Weight = TensorView | CompressedTensor

_FEW_VECTORS = 8  # up to here, reading the weight costs more than BLAS would save
_FEW_VECTORS_BY_COLUMNS = 32  # the same for a [k, n] weight
_TILE_VECTORS = 1024
_TILE_ROWS = 256
_SLAB_ELEMENTS = 1 << 21
_BAND_BYTES = 128 << 10  # at least, to be worth a thread
_LONG_BAND_BYTES = 4 << 20  # from here on, decoding a shared segment twice costs little


def multiply(x: TensorView, weight: Weight, transpose: bool, out: TensorView, threads: int | None) -> None:
    """out = x @ weight.T if `transpose`, and x @ weight otherwise."""
    if not out.size or not x.size:
        out.array()[...] = 0
        return
    n, k = out.shape[-1], x.shape[-1]
    m = x.size // k
    if transpose and m <= _FEW_VECTORS:
        if isinstance(weight, CompressedTensor):
            _dot_products.dot_compressed_rows(x, weight, out, threads)
        else:
            _dot_products.dot_rows(x, weight, out, threads)
        return
    is_direct = out.dtype.name == "float32" and out.contiguous and not out.address % 4
    product = out.array().reshape(m, n) if is_direct else np.empty((m, n), np.float32)
    vectors = as_float32(x, threads).reshape(m, k)
    if transpose:
        _by_tiles(vectors, weight, product, threads)
    elif m <= _FEW_VECTORS_BY_COLUMNS:
        product[...] = 0
        for first, slab in _slabs(weight, threads):
            _dot_products.add_rows(part(vectors), first, part(slab), part(product), threads)
    else:
        for first, slab in _slabs(weight, threads):
            _add_slab(vectors[:, first : first + len(slab)], slab, product, first > 0, threads)
    if not is_direct:
        _elementwise.apply("copy", [part(product)], out, threads)


def _row_reader(weight: Weight, most_rows: int, threads: int | None) -> Callable[[int, int], NDArray[Any]]:
    """A function from a first row and a count to at least those rows."""
    if not isinstance(weight, CompressedTensor):
        array = weight.array()
        return lambda first, count: array[first:]
    dtype, length = weight.dtype, weight.shape[1]
    size = length * dtype.itemsize
    window = Window(weight._frames, most_rows * size, threads)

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
    workers = thread_count(threads, min(pieces, weight.nbytes // _BAND_BYTES))
    return min(pieces, workers * max(1, weight.nbytes // (workers * _LONG_BAND_BYTES)))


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
            _elementwise.read_floats(part(read(first, len(tile))), tile)
            np.matmul(x[vectors], tile.T, out=out[vectors, first : first + step])

    run_blas_tasks(multiply_band, -(-len(x) // _TILE_VECTORS) * bands, threads)


def _slabs(weight: Weight, threads: int | None) -> Iterator[tuple[int, NDArray[Any]]]:
    """Runs of a [k, n] weight's rows, each with its first row's number. Every run adds to every output."""
    k, n = weight.shape
    depth = min(k, max(_TILE_ROWS, _SLAB_ELEMENTS // n))
    read = _row_reader(weight, depth, threads)
    for first in range(0, k, depth):
        count = min(depth, k - first)
        yield first, read(first, count)[:count]


def _add_slab(x: Matrix, slab: NDArray[Any], out: Matrix, accumulate: bool, threads: int | None) -> None:
    step = _even_step(slab.shape[1], _TILE_ROWS)
    tiles = -(-slab.shape[1] // step)

    def multiply_tile(index: int) -> None:
        block, column = divmod(index, tiles)
        vectors = slice(block * _TILE_VECTORS, (block + 1) * _TILE_VECTORS)
        columns = slice(column * step, (column + 1) * step)
        source, target = slab[:, columns], out[vectors, columns]
        tile = thread_tile("weight", *source.shape)
        _elementwise.read_floats(part(source), tile)
        if accumulate:
            target += np.matmul(x[vectors], tile, out=thread_tile("product", *target.shape))
        else:
            np.matmul(x[vectors], tile, out=target)

    run_blas_tasks(multiply_tile, -(-len(x) // _TILE_VECTORS) * tiles, threads)
