import numpy as np
import pytest

import hans
from hans import ops
from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import BFLOAT16
from hans.core.view import view_of
from hans.ops._tier_products import dot_tier_rows
from tests.helpers import BF16, weights


def linear(x, weight):
    return ops.Operation(ops.LinearParam(has_bias=False)).forward([x, weight])[0]


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
@pytest.mark.parametrize("shape", [(700, 576), (1501, 96), (3, 150_016), (9000, 32)])
def test_error_is_that_of_float32_sums(dtype, shape, simd):
    weight = weights(shape, dtype)
    weight.reshape(-1)[-20_000::2] = 0  # the last segment then has a fill, and is decoded
    compressed = CompressedTensor(weight, level="fastest")
    for rows in (1, 3, 4):
        x, out = weights((rows, shape[1]), np.float32, 1), np.empty((2, rows, shape[0]), np.float32)
        for threads in (1, 2):
            is_taken = dot_tier_rows(view_of(x, "x"), compressed, view_of(out[threads - 1], "out"), threads)
            assert is_taken == (simd != "portable")
        if is_taken:
            exact, scale = x.astype("f8") @ weight.astype("f8").T, abs(x) @ abs(weight.astype("f4")).T
            assert (abs(out[0] - exact) <= 1e-6 * scale).all()
            assert out[0].tobytes() == out[1].tobytes()


@pytest.mark.parametrize("shape", [(300, 512), (301, 100)])
def test_one_hot_vectors_give_the_weights_themselves(shape, simd):
    weight = weights(shape)
    weight[5, 40] = 1e30
    compressed, columns = CompressedTensor(weight, level="fastest"), [0, 17, 40, shape[1] - 1]
    for count in (1, 4):
        x = np.eye(shape[1], dtype=np.float32)[columns[-count:]]
        assert (linear(x, compressed) == weight.astype(np.float32).T[columns[-count:]]).all()


def test_a_damaged_weight_is_refused_every_time(simd):
    frame = bytearray(hans.compress(weights((300, 512)), level="fastest"))
    frame[-100] ^= 1
    weight = CompressedTensor._from_frames(BFLOAT16, (300, 512), [frame])
    for _ in range(2):
        with pytest.raises(hans.CorruptDataError):
            linear(weights((1, 512)), weight)
