"""The operations that need less than the whole weight, decoded. Each returns None where it does not apply."""

from itertools import pairwise

import torch
from torch.nn.functional import linear as plain_linear

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.view import view_of
from hans.integrations.torch.team import in_torch_shares
from hans.integrations.torch.weights import tiling
from hans.integrations.torch.weights.processor import Kernel, kernel_for
from hans.integrations.torch.weights.view import View
from hans.ops._dot_products import dot_compressed_at

_TILE_ELEMENTS = 1 << 21  # stays in the last cache between its decoding and its product
_MAX_TRIED_ROWS = 8  # each count of rows needs a trial, and with more of them tiles save little time


def is_plain(x: object, dtype: torch.dtype) -> bool:
    return (
        (type(x) is torch.Tensor or type(x) is torch.nn.Parameter)
        and x.dtype is dtype
        and x.is_cpu
        and x.layout is torch.strided
        and not x.is_nested
    )


def linear(x: torch.Tensor, weight: View, bias: torch.Tensor | None) -> torch.Tensor | None:
    """x @ weight.T + bias, outside autograd."""
    matrix, dtype, settings = weight.matrix(), weight.dtype, weight.store.settings
    if matrix is None or not is_plain(x, dtype):
        return None
    (outputs, length), shape = weight.shape, x.shape
    if not shape or shape[-1] != length or 0 in shape:
        return None
    if bias is not None and not (is_plain(bias, dtype) and bias.shape == (outputs,)):
        return None
    count, kernel = shape.numel() // length, kernel_for(dtype)
    if settings.exact:
        if len(shape) == 1 or not _has_usual_strides(x):  # torch has other routes for these
            return None
        return _by_tiles(x, matrix, weight, bias, _exact_tiles(x, count, weight, bias))
    if count <= few_rows(kernel) and (out := _directly(x, count, matrix, bias)) is not None:
        return out
    return _decoding(x, matrix, weight, bias)


def _has_usual_strides(x: torch.Tensor) -> bool:
    """Also along axes of length 1, as in `x[:, -1:]`: `is_contiguous` overlooks those, unlike `matmul`."""
    strides, shape = x.stride(), x.shape
    return strides[-1] == 1 and all(strides[k - 1] == strides[k] * shape[k] for k in range(1, len(shape)))


def few_rows(kernel: Kernel) -> int:
    """Up to here, decoding costs more than a matrix product saves. Widening the weight costs more still."""
    return 8 if kernel is Kernel.NATIVE else 32


def _directly(
    x: torch.Tensor, count: int, matrix: CompressedTensor, bias: torch.Tensor | None
) -> torch.Tensor | None:
    x = x.resolve_neg().contiguous()
    shape, has_bias = (*x.shape[:-1], matrix._shape[0]), bias is not None
    out = x.new_empty(shape, dtype=torch.float32) if has_bias else x.new_empty(shape)
    if not (address := x.data_ptr()):  # autograd's zeros have no memory
        return None
    if not in_torch_shares(dot_compressed_at, address, count, matrix, out.data_ptr(), has_bias):
        return None
    return out if bias is None else out.add_(bias).to(x.dtype)  # rounded once


def _decoding(
    x: torch.Tensor, matrix: CompressedTensor, weight: View, bias: torch.Tensor | None
) -> torch.Tensor:
    x = x.contiguous().view(-1).view(x.shape)  # with other strides, torch may take a slower, batched route
    if kernel_for(x.dtype) is Kernel.NATIVE:
        return _by_tiles(x, matrix, weight, bias, tiling.bounds(weight.shape, 8 * _TILE_ELEMENTS))
    cuts = tiling.bounds(weight.shape, _TILE_ELEMENTS)
    return _by_tiles(x.float(), matrix, weight, None if bias is None else bias.float(), cuts)


def _exact_tiles(x: torch.Tensor, count: int, weight: View, bias: torch.Tensor | None) -> tuple[int, ...]:
    if kernel_for(x.dtype) is Kernel.DOTS:
        return tiling.bounds(weight.shape, _TILE_ELEMENTS)
    cuts = tiling.bounds(weight.shape, 2 * _TILE_ELEMENTS)  # each call of a matrix kernel is slow to start
    if len(cuts) > 2 and count <= _MAX_TRIED_ROWS and tiling.keeps_bits(x, bias, cuts, weight.skew):
        return cuts
    return 0, weight.shape[0]


def _by_tiles(
    x: torch.Tensor, matrix: CompressedTensor, weight: View, bias: torch.Tensor | None, cuts: tuple[int, ...]
) -> torch.Tensor:
    """Multiplies in `x`'s dtype, and gives the weight's."""
    (outputs, length), dtype, store = weight.shape, weight.dtype, weight.store
    is_widened = x.dtype is not dtype

    def multiply(first: int, end: int, bias: torch.Tensor | None) -> torch.Tensor:
        start = first * length * dtype.itemsize
        tile, target = store.settings.workspace.take((end - first, length), dtype, weight.skew + start)
        in_torch_shares(matrix._frames.read_into, start, target, None)
        return plain_linear(x, tile.float() if is_widened else tile, bias)

    if len(cuts) == 2:
        out = multiply(0, outputs, bias)
        return out.to(dtype) if is_widened else out
    out = x.new_empty((*x.shape[:-1], outputs), dtype=dtype)
    for first, end in pairwise(cuts):
        out[..., first:end] = multiply(first, end, None if bias is None else bias[first:end])
    return out


def grouped(x: torch.Tensor, experts: View, ends: torch.Tensor) -> torch.Tensor | None:
    """Each run of `x`'s rows times its own matrix. An expert without rows is not decoded."""
    if not is_plain(x, experts.dtype) or x.ndim != 2 or len(experts.shape) != 3:
        return None
    if ends.shape != experts.shape[:1] or ends.dtype is not torch.int32 or x.shape[1] != experts.shape[1]:
        return None
    out = x.new_zeros((len(x), experts.shape[2]))
    for index, (first, end) in enumerate(pairwise([0, *ends.tolist()])):
        if first < end:
            expert = experts.select(index)
            product = linear(x[first:end], expert.transposed(), None)
            out[first:end] = x[first:end] @ expert.decode(briefly=True) if product is None else product
    return out


def rows(weight: View, indices: torch.Tensor) -> torch.Tensor | None:
    """weight[indices]. Indices that are out of range are left to torch."""
    packed, shape = weight.store.packed, weight.shape
    if weight.store.device.type != "cpu":
        return None
    if not packed or weight.store.is_transposed or not shape or not weight.on_meta().is_contiguous():
        return None
    if not (is_plain(indices, torch.int64) or is_plain(indices, torch.int32)) or 0 in shape:
        return None
    wanted, size = indices.reshape(-1).tolist(), weight.dtype.itemsize
    if not wanted or min(wanted) < 0 or max(wanted) >= shape[0]:
        return None
    out = indices.new_empty((*indices.shape, *shape[1:]), dtype=weight.dtype)
    starts = [(weight.offset + row * weight.strides[0]) * size for row in wanted]
    in_torch_shares(packed.whole._frames.read_batch, starts, view_of(out, "the result"), None)
    return out
