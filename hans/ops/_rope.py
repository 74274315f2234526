"""The Rope operation."""

import math

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _rows
from hans.ops._arguments import check_rank, check_shape, naturals
from hans.ops._integers import exact_sum
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import RopeParam


def rope_mode(param: Fields[RopeParam]) -> Mode:
    coefficient = param.integer("rotary_coeff", 1)

    def run(call: Invocation) -> None:
        q, k, cos, sin = map(call.tensor, ("q", "k", "cos", "sin"))
        check_rank(q.shape, "q", "[tokens, heads * size] or [tokens, heads, size]", 2, 3)
        check_rank(k.shape, "k", "of the same rank as q", len(q.shape))
        check_rank(cos.shape, "cos", "[tokens, size] or [tokens, size / 2]", 2)
        tokens, width = q.shape[0], cos.shape[1]
        check_shape(k, "k", (tokens, k.shape[1], *q.shape[2:]))
        check_shape(cos, "cos", (tokens, width))
        check_shape(sin, "sin", cos.shape)
        lengths = naturals(call.given["seqlen"], "seqlen")
        if lengths.ndim != 1 or exact_sum(lengths) != tokens:
            raise ParameterError(f"seqlen must be a vector that adds up to the {tokens} tokens")
        is_adjacent = coefficient == width
        size = q.shape[2] if len(q.shape) == 3 else _flat_head_size(q, k, cos, sin, coefficient)
        if not size or size % 2 or width not in (size, size // 2):
            raise ParameterError(
                f"cos is {width} wide, and must cover all or half of an even head size, {size}"
            )
        if not is_adjacent and (coefficient not in (2, 4) or size % coefficient):
            raise ParameterError(
                f"rotary_coeff is {coefficient}: it must be 2 or 4 and divide the head size, {size}, "
                f"or be the width of cos, {width}"
            )
        for name, view in (("q", q), ("k", k)):
            if math.prod(view.shape[1:]) % size:
                raise ParameterError(f"{name} {view.shape} does not hold whole heads of size {size}")
        outputs = call.outputs((q.shape, q.dtype), (k.shape, k.dtype))
        if tokens:
            _rows.rope(
                (q, k), (cos, sin), outputs, size, 1 if is_adjacent else size // coefficient, call.threads
            )

    return Mode(("q", "k", "cos", "sin", "seqlen"), 2, run)


def _flat_head_size(q: TensorView, k: TensorView, cos: TensorView, sin: TensorView, coefficient: int) -> int:
    """Flat q and k do not give the size. Full tables show themselves by holding each pair's angle twice."""
    width = cos.shape[1]
    if not width or q.shape[1] % (2 * width) or k.shape[1] % (2 * width):
        return width
    if coefficient == width:
        return width if _pairs_agree(cos, 1) and _pairs_agree(sin, 1) else 2 * width
    if coefficient not in (2, 4) or width % coefficient:
        return 2 * width
    if _pairs_agree(cos, width // coefficient) and _pairs_agree(sin, width // coefficient):
        return width
    raise ParameterError(
        f"cos and sin do not repeat each angle, so the head size of flat q and k could be {width} or "
        f"{2 * width}: pass q and k as [tokens, heads, size]"
    )


def _pairs_agree(table: TensorView, span: int) -> bool:
    """Whether the members of each pair, which lie `span` columns apart, have the same bits."""
    if table.shape[1] % (2 * span):
        return False
    pairs = table.array().view(f"u{table.dtype.itemsize}").reshape(-1, 2, span)
    return bool((pairs[:, 0] == pairs[:, 1]).all())
