"""Whether torch gives the same bits for a weight's tiles as for the whole weight.

A matrix kernel may choose its order of summation by the shape. So each shape is tried once, on numbers whose
true sums are zero: the results are then nothing but rounding errors, and any other order changes them.
"""

from functools import lru_cache
from itertools import pairwise

import torch
from torch.nn.functional import linear

from hans.integrations.torch.weights.memory import ALIGNMENT, plain_tensor

_DISTINCT_ROWS = 31  # a prime, so that each comes to every place in a kernel's blocks


def bounds(shape: tuple[int, ...], elements: int) -> tuple[int, ...]:
    """The rows where tiles of about so many elements start, and then the end."""
    outputs, length = shape
    tiles = max(1, min(-(-outputs * length // elements), outputs // 64))
    return *(outputs * tile // tiles // 64 * 64 for tile in range(tiles)), outputs


def keeps_bits(x: torch.Tensor, bias: torch.Tensor | None, cuts: tuple[int, ...], skew: int) -> bool:
    """`skew` is how far the weight lies past an aligned address."""
    mkldnn = torch.backends.mkldnn
    state = torch.get_num_threads(), mkldnn.enabled, x.dtype is torch.float32 and _float32_precision()
    is_aligned = not x.data_ptr() % ALIGNMENT
    return is_aligned and _try(x.shape, x.dtype, bias is not None, cuts, skew % ALIGNMENT, state)


def _float32_precision() -> object:
    """Before torch 2.9 there is one setting for all back ends."""
    matmul = getattr(torch.backends.mkldnn, "matmul", None)
    return matmul.fp32_precision if matmul else torch.get_float32_matmul_precision()


@lru_cache(1024)
def _try(
    shape: torch.Size,
    dtype: torch.dtype,
    has_bias: bool,
    cuts: tuple[int, ...],
    skew: int,
    _state: object,
) -> bool:
    length, outputs, generator = shape[-1], cuts[-1], torch.Generator().manual_seed(0)
    order = torch.randperm(length, generator=generator, device="cpu")

    def twice(rows: int, sign: int) -> torch.Tensor:
        half = torch.randn(rows, length // 2, generator=generator, dtype=torch.float32, device="cpu")
        half = half**3  # of many sizes, or short floats would add up without rounding
        return torch.cat([half, sign * half, half.new_zeros(rows, length % 2)], 1)[:, order].to(dtype)

    x, rows = twice(shape.numel() // length, -1).view(shape), twice(_DISTINCT_ROWS, 1)
    weight = plain_tensor((outputs, length), dtype, skew)
    torch.index_select(rows, 0, torch.arange(outputs, device="cpu") % _DISTINCT_ROWS, out=weight)
    bias = linear(x, weight).view(-1)[:outputs].roll(1) / 3 if has_bias else None  # as small as the errors
    tiles = [linear(x, weight[a:b], None if bias is None else bias[a:b]) for a, b in pairwise(cuts)]
    whole = linear(x, weight, bias)
    return bool(whole.any()) and torch.equal(torch.cat(tiles, -1), whole)
