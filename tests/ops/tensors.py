"""Random tensors in every dtype, layout and framework, and comparison with a float64 reference."""

from dataclasses import dataclass

import numpy as np
import torch
from hypothesis import strategies as st

from hans import ops
from tests.helpers import BF16

DTYPES = [torch.float32, torch.float16, torch.bfloat16]
TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def to_numpy(x):
    if not isinstance(x, torch.Tensor):
        return x
    return x.view(torch.int16).numpy().view(BF16) if x.dtype == torch.bfloat16 else x.numpy()


def to_torch(x):
    if isinstance(x, torch.Tensor):
        return x
    x = x.copy()
    return torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) if x.dtype == BF16 else torch.from_numpy(x)


@dataclass
class Maker:
    dtype: torch.dtype = torch.float32
    layout: str = "contiguous"
    framework: str = "pt"
    seed: int = 0

    def randn(self, *shape, scale=1.0):
        self.seed += 1
        return (torch.randn(shape, generator=torch.Generator().manual_seed(self.seed)) * scale).to(self.dtype)

    def given(self, x):
        """The same values, as the caller would hold them."""
        if not isinstance(x, torch.Tensor):
            return x
        x = x.clone()
        if x.ndim and self.layout == "transposed":
            x = x.transpose(0, -1).contiguous().transpose(0, -1)
        elif x.ndim and self.layout == "stepped":
            x = x.repeat_interleave(2, -1)[..., ::2]
        elif x.ndim and self.layout == "padded":
            x = torch.cat([x, x], -1)[..., : x.shape[-1]]
        if self.framework == "pt":
            return x
        array = to_numpy(x)
        return array[::-1].copy()[::-1] if x.ndim and self.layout == "reversed" else array

    def forward(self, param, *inputs):
        """Runs the operation into new results, and again into `out` on other threads, for the same bits."""
        operation = ops.Operation(param)
        given = [self.given(x) for x in inputs]
        results = operation.forward(given, threads=1)
        assert (operation.input_num, operation.output_num) == (len(inputs), len(results))
        assert all(isinstance(y, torch.Tensor) == (self.framework == "pt") for y in results)
        out = [self.given(torch.zeros_like(to_torch(y))) for y in results]
        for result, filled, target in zip(
            results, operation.forward(given, out=out, threads=3), out, strict=True
        ):
            assert filled is target
            assert_same_bits(filled, result)
        for after, before in zip(given, inputs, strict=True):
            if isinstance(before, torch.Tensor):
                assert_same_bits(after, before)
        return [to_torch(y) for y in results]


makers = st.builds(
    Maker,
    st.sampled_from(DTYPES),
    st.sampled_from(["contiguous", "transposed", "stepped", "padded", "reversed"]),
    st.sampled_from(["pt", "np"]),
    st.integers(0, 1000),
)


def shapes(min_rank=1, max_rank=3, min_side=0):
    sides = st.sampled_from([side for side in (1, 2, 3, 7, 16, 0, 45) if side >= min_side])
    return st.lists(sides, min_size=min_rank, max_size=max_rank).map(tuple)


def assert_same_bits(a, b):
    a, b = to_numpy(a), to_numpy(b)
    assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def assert_close(actual, expected, dtype):
    """Within one rounding to `dtype`, plus what float32 arithmetic loses."""
    actual = to_torch(actual)
    assert actual.dtype == dtype
    torch.testing.assert_close(
        actual.double(), expected.double(), rtol=TOLERANCE[dtype], atol=5e-5, equal_nan=True
    )
