"""The Split operation."""

from hans.core.errors import ParameterError
from hans.ops import _copies
from hans.ops._arguments import resolve_axis
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import SplitParam
from hans.ops._views import narrowed


def split_mode(param: Fields[SplitParam]) -> Mode:
    dim, count = param.integer("split_dim"), param.integer("split_num")
    given_sizes = param.integers("split_sizes", 0)
    if count not in (2, 3):
        raise ParameterError(f"split_num must be 2 or 3, not {count}")
    if given_sizes and len(given_sizes) != count:
        raise ParameterError(f"split_sizes has {len(given_sizes)} entries, and split_num is {count}")

    def run(call: Invocation) -> None:
        x = call.tensor("x", None)
        axis = resolve_axis(dim, len(x.shape), "split_dim")
        length = x.shape[axis]
        sizes = given_sizes or [length // count] * count
        if sum(sizes) != length:
            rule = f"split_sizes {sizes} must add up to" if given_sizes else f"split_num {count} must divide"
            raise ParameterError(f"{rule} the length of dimension {axis} of x, {length}")
        outputs = call.outputs(*[((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes])
        start = 0
        for size, out in zip(sizes, outputs, strict=True):
            _copies.copy(narrowed(x, axis, start, size), out, call.threads)
            start += size

    return Mode(("x",), count, run)
