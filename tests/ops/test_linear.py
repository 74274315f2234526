"""Linear, and compressed operands."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

import hans
from hans import ops
from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import BFLOAT16
from tests.helpers import weights
from tests.ops.tensors import DTYPES, Maker, assert_close, assert_same_bits, makers, to_torch

sides = st.sampled_from([1, 3, 9, 0, 33, 300])


def in_frames(array, cuts):
    data = array.tobytes()
    pieces = [data[start:end] for start, end in pairwise([0, *cuts, len(data)])]
    frames = [hans.compress(piece, dtype="bfloat16") for piece in pieces]
    return CompressedTensor._from_frames(BFLOAT16, array.shape, frames), frames


def test_the_specified_example():
    x, weight = Maker(torch.float16).randn(4, 8), Maker(torch.float16).randn(8, 3)
    param = ops.LinearParam()
    param.has_bias = False
    param.transpose_b = False
    linear = ops.Operation(param)
    param.has_bias = True
    assert (linear.name, linear.input_num, linear.output_num) == ("LinearOperation", 2, 1)
    assert_close(linear.forward([x, weight])[0], x.double() @ weight.double(), torch.float16)


@given(
    makers, sides, sides, sides, st.sampled_from([(), (2,)]), st.booleans(), st.booleans(), st.integers(0, 2)
)
def test_linear(make, m, n, k, batch, transpose_a, transpose_b, bias_rank):
    x, weight, bias = make.randn(*batch, m, k), make.randn(k, n, scale=0.2), make.randn(n)
    param = ops.LinearParam(transpose_a=transpose_a, transpose_b=transpose_b, has_bias=bias_rank > 0)
    inputs = [
        x.mT if transpose_a else x,
        weight.T if transpose_b else weight,
        *[[], [bias], [bias[None]]][bias_rank],
    ]
    (y,) = make.forward(param, *inputs)
    assert_close(y, x.double() @ weight.double() + bias * (bias_rank > 0), make.dtype)
    inputs[1] = CompressedTensor(inputs[1])
    assert_same_bits(make.forward(param, *inputs)[0], y)


@given(makers, sides, st.sampled_from(DTYPES))
def test_accumulator_and_result_type(make, m, dtype):
    x, weight, start = make.randn(m, 20), make.randn(5, 20), make.randn(m, 5).to(dtype)
    product, accumulator = x.double() @ weight.double().T, make.given(start)
    (y,) = ops.Operation(ops.LinearParam(has_bias=False, en_accum=True)).forward([x, weight, accumulator])
    assert y is accumulator
    assert_close(y, product + start, dtype)
    param = ops.LinearParam(has_bias=False, out_data_type=ops.AclDataType.ACL_FLOAT)
    assert_close(make.forward(param, x, weight)[0], product, torch.float32)


@pytest.mark.parametrize("m", [1, 5, 22, 40])
@pytest.mark.parametrize(
    ("shape", "transpose_b"), [((1203, 777), True), ((3, 150001), True), ((2500, 901), False)]
)
def test_rows_that_straddle_segments_and_frames(simd, m, shape, transpose_b):
    weight, make = weights(shape), Maker()
    x = make.randn(m, shape[transpose_b], scale=0.3)
    param = ops.LinearParam(has_bias=False, transpose_b=transpose_b)
    (y,) = make.forward(param, x, to_torch(weight))
    exact = to_torch(weight).double()
    assert_close(y, x.double() @ (exact.T if transpose_b else exact), torch.float32)
    for compressed in CompressedTensor(weight, level="small"), in_frames(weight, [7, 7, 600_001])[0]:
        assert_same_bits(make.forward(param, x, compressed)[0], y)


def test_callers_on_many_threads_leave_blas_as_it_was():
    def blas_threads():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    before, x, weight = blas_threads(), weights((1100, 300)), weights((600, 300), seed=1)
    linear, compressed = ops.Operation(ops.LinearParam(has_bias=False)), CompressedTensor(weight)
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(lambda _: linear.forward([x, compressed])[0], range(8)))
    for result in results:
        assert_same_bits(result, linear.forward([x, weight])[0])
    assert_close(results[0], to_torch(x).double() @ to_torch(weight).double().T, torch.bfloat16)
    assert blas_threads() == before


def test_compressed_tensor():
    weight = weights((2000, 3, 111))
    for tensor in CompressedTensor(weight), pickle.loads(pickle.dumps(in_frames(weight, [1001, 900_000])[0])):
        assert (tensor.shape, tensor.dtype, tensor.nbytes) == (weight.shape, weight.dtype, weight.nbytes)
        assert tensor.compressed_nbytes < 0.9 * weight.nbytes
        assert_same_bits(tensor.decompress(), weight)
        assert_same_bits(tensor.decompress(framework="pt"), weight)
        for indices in np.array(1999), np.random.default_rng(0).integers(0, 2000, (50, 3)), np.arange(2000):
            assert_same_bits(ops.gather(tensor, indices, threads=3), weight[indices])
        assert isinstance(ops.gather(tensor, torch.tensor([1])), torch.Tensor)
        assert_same_bits(
            ops.Operation(ops.GatherParam(axis=1)).forward([tensor, [2, 0]])[0], weight[:, [2, 0]]
        )


def test_only_the_rows_asked_for_are_decoded_and_damage_is_reported():
    weight = weights((2000, 512))
    frame = bytearray(in_frames(weight, [])[1][0])
    frame[len(frame) * 9 // 16] ^= 0x10
    tensor = CompressedTensor._from_frames(BFLOAT16, weight.shape, [frame])
    assert_same_bits(ops.gather(tensor, [1999, 0]), weight[[1999, 0]])
    with pytest.raises(hans.CorruptDataError):
        ops.gather(tensor, [1125])
    for m in (1, 20):
        with pytest.raises(hans.CorruptDataError):
            ops.Operation(ops.LinearParam(has_bias=False)).forward([weights((m, 512)), tensor])


def test_frames_must_add_up_and_stand_alone():
    with pytest.raises(hans.CorruptDataError, match="hold 6 bytes"):
        CompressedTensor._from_frames(BFLOAT16, (4,), [hans.compress(bytes(6))])
    with pytest.raises(hans.MismatchError, match="base"):
        CompressedTensor._from_frames(BFLOAT16, (4,), [hans.compress(bytes(8), base=bytes(8))])
