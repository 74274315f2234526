import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import hans
from hans import aclnn, ops
from tests.helpers import run_python
from tests.ops.tensors import DTYPES, Maker, assert_close, assert_same_bits, makers, shapes, to_torch

ONES = np.ones((2, 6), np.float32)


def repeat_gradient(y_grad, repeats, axis, groups):
    shape = list(y_grad.shape)
    shape[axis] = groups
    owners = torch.arange(groups).repeat_interleave(torch.as_tensor(repeats))
    return torch.zeros(shape, dtype=torch.float64).index_add(axis, owners, y_grad.double())


@given(makers, shapes(), st.data())
def test_repeat_interleave_grad(make, shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    groups, sizes = shape[axis], list(shape)
    if groups == 1 or data.draw(st.booleans()):
        repeat = data.draw(st.sampled_from([1, 2, 3, 4, 5, 8, 40]))
        repeats = data.draw(st.sampled_from([repeat, torch.tensor(repeat), np.array([repeat], np.int32)]))
        sizes[axis] *= repeat
    else:
        counts = st.lists(st.sampled_from([0, 1, 2, 5, 70]), min_size=groups, max_size=groups)
        repeats = torch.tensor(data.draw(counts), dtype=torch.int64)
        sizes[axis] = int(repeats.sum())
    y_grad = make.randn(*sizes)
    result = ops.repeat_interleave_grad(make.given(y_grad), repeats, axis)
    assert isinstance(result, torch.Tensor) == (make.framework == "pt")
    assert_close(result, repeat_gradient(y_grad, repeats, axis, groups), make.dtype)
    out = make.given(torch.ones(shape[::-1], dtype=make.dtype))
    assert ops.repeat_interleave_grad(make.given(y_grad), repeats, axis, out=out, threads=3) is out
    assert_same_bits(out.reshape(shape), result)


@pytest.mark.parametrize("inner", [1, 5, 2100])
@pytest.mark.parametrize("repeats", [2, 1500, [1100, 0, 1, 1899]])
def test_repeat_interleave_grad_across_tasks(simd, inner, repeats):
    y_grad = Maker().randn(1 if inner > 5 else 30, 3000, inner, scale=0.01)
    x = torch.zeros(
        len(y_grad), 3000 // repeats if isinstance(repeats, int) else 4, inner, requires_grad=True
    )
    x.repeat_interleave(torch.tensor(repeats), 1).backward(y_grad)
    result = ops.repeat_interleave_grad(y_grad, repeats, 1, threads=1)
    assert_close(result, x.grad, torch.float32)
    assert_same_bits(ops.repeat_interleave_grad(y_grad, repeats, 1, threads=4), result)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"repeats": 4}, "repeats"),
        ({"repeats": 0}, "repeats"),
        ({"repeats": [1, 2]}, "repeats"),
        ({"repeats": [7, -1]}, "repeats"),
        ({"repeats": [[2]]}, "repeats"),
        ({"repeats": 2.0}, "repeats"),
        ({"repeats": [2**63 - 1, 2**63 - 1, 8]}, "repeats"),
        ({"axis": 2}, "axis"),
        ({"axis": -3}, "axis"),
        ({"y_grad": ONES.astype(np.float64)}, "y_grad"),
        ({"out": np.zeros(5, np.float32)}, "out"),
        ({"out": np.zeros(6, np.float16)}, "out"),
        ({"out": ONES[0]}, "out"),
        ({"threads": 0}, "threads"),
    ],
)
def test_repeat_interleave_grad_refuses(changes, named):
    with pytest.raises(hans.ParameterError, match=named):
        ops.repeat_interleave_grad(**{"y_grad": ONES, "repeats": 2, "axis": 1, **changes})


@given(
    makers, shapes(), st.sampled_from(DTYPES), st.integers(0, 2), st.sampled_from([0, 0.3, 1, 5]), st.data()
)
def test_smooth_l1_loss(make, shape, other_dtype, reduction, beta, data):
    other_shape = [data.draw(st.sampled_from([side, 1])) for side in shape][
        data.draw(st.integers(0, len(shape) - 1)) :
    ]
    x, y = make.randn(*shape), make.randn(*other_shape).to(other_dtype)
    x, y = (y, x) if data.draw(st.booleans()) else (x, y)
    name = ("none", "mean", "sum")[reduction]
    expected = functional.smooth_l1_loss(
        *torch.broadcast_tensors(x.double(), y.double()), reduction=name, beta=beta
    )
    dtype = torch.promote_types(x.dtype, y.dtype)
    result = ops.smooth_l1_loss(make.given(x), make.given(y), reduction, beta)
    assert_close(result, torch.atleast_1d(expected).to(dtype), dtype)
    out = make.given(torch.zeros_like(to_torch(result)))
    assert_same_bits(ops.smooth_l1_loss(x, y, name, beta, out=out, threads=3), result)


def test_smooth_l1_loss_sums_accurately_on_any_threads(simd):
    x, y = Maker().randn(2, 3, 1, 2, 1, 2, 5, 2, 9001)
    results = [ops.smooth_l1_loss(x, y, "sum", threads=threads) for threads in (1, 2, 5)]
    assert len({result.item() for result in results}) == 1
    expected = functional.smooth_l1_loss(x.double(), y.double(), reduction="sum")
    assert results[0].item() == pytest.approx(expected.item(), rel=2e-7)


@pytest.mark.parametrize(
    ("changes", "named", "code"),
    [
        *[({name: None}, name, 161001) for name in ("self", "target", "result")],
        *[({name: ONES.astype(np.int32)}, name, 161002) for name in ("self", "target", "result")],
        *[
            ({name: np.ones(shape, np.float32)}, name, 161002)
            for name in ("self", "target", "result")
            for shape in ((), (1,) * 9)
        ],
        *[({"reduction": value}, "reduction", 161002) for value in (3, -1, "max", 1.0)],
        *[({"beta": value}, "beta", 161002) for value in (-1, float("nan"), "1")],
        ({"target": ONES[:, :5]}, "broadcast", 161002),
        ({"result": np.zeros(12, np.float32)}, "result", 161002),
        ({"reduction": 1}, "result", 161002),
    ],
)
def test_smooth_l1_loss_error_table(changes, named, code):
    result = np.zeros_like(ONES)
    arguments = {"self": ONES, "target": -ONES, "reduction": 0, "beta": 1.0, "result": result, **changes}
    with pytest.raises(hans.ParameterError, match=named) as error:
        aclnn.smooth_l1_loss_get_workspace_size(**arguments)
    assert error.value.code == code
    assert not result.any()


@pytest.mark.parametrize("on_stream", [False, True])
def test_two_phases(on_stream):
    stream = hans.Stream() if on_stream else None
    sums, loss = np.zeros(8, np.float32), np.zeros(1, np.float16)
    size, summing = aclnn.repeat_interleave_grad_get_workspace_size(ONES, [1, 2, 2, 1], 1, sums)
    loss_size, scoring = aclnn.smooth_l1_loss_get_workspace_size(sums, np.zeros(1, np.float32), 2, 0.0, loss)
    assert not sums.any()
    with pytest.raises(hans.ParameterError, match="belongs to"):
        aclnn.smooth_l1_loss(None, 0, summing, stream)
    aclnn.repeat_interleave_grad(None, size, summing, stream)
    aclnn.smooth_l1_loss(np.empty(loss_size + 1, np.uint8)[1:], loss_size, scoring, stream)
    if stream:
        stream.synchronize()
    assert (sums.tolist(), loss.tolist()) == ([1, 2, 2, 1] * 2, [12])


@given(
    makers,
    shapes(min_side=1),
    shapes(0, 2),
    st.sampled_from([None, torch.uint8, torch.int64, torch.complex128]),
)
def test_gather(make, shape, index_shape, dtype):
    x = make.randn(*shape, scale=50).abs().to(dtype or make.dtype)
    indices = torch.randint(shape[0], index_shape, generator=torch.Generator().manual_seed(make.seed))
    assert_same_bits(ops.gather(make.given(x), make.given(indices.int())), x[indices])
    out = make.given(torch.zeros_like(x[indices]))
    assert_same_bits(ops.gather(make.given(x), indices, out=out, threads=3), x[indices])


def test_gather_takes_lists_and_strings():
    assert ops.gather(np.array(["a", "bcd"]), [[1], [0]]).tolist() == [["bcd"], ["a"]]
    assert ops.gather(ONES, []).shape == (0, 6)


@pytest.mark.parametrize(
    "indices", [[0, -1], [2], [0.0], [True], np.array([2**63], np.uint64), [[0], []], None]
)
def test_gather_refuses_indices(indices):
    out = np.zeros((2, 6), np.float32)
    with pytest.raises(hans.ParameterError, match="indices"):
        ops.gather(ONES, indices, out=out)
    assert not out.any()


def test_gather_does_not_overwrite_its_indices():
    indices = np.array([1, 0])
    with pytest.raises(hans.ParameterError, match="shares memory with indices"):
        ops.gather(np.array([99, 99]), indices, out=indices)


@pytest.mark.parametrize("dtype", DTYPES)
def test_many_short_groups_on_the_last_axis(simd, dtype):
    repeats = torch.arange(2500) * 7 % 11
    repeats[[3, 1000]] = torch.tensor([2048, 4099])
    y_grad = Maker(dtype).randn(5, int(repeats.sum()))
    y_grad[2, 77] = torch.nan
    assert_close(
        ops.repeat_interleave_grad(y_grad, repeats, -1),
        repeat_gradient(y_grad, repeats, 1, 2500),
        dtype,
    )


def test_imports_stay_light():
    code = (
        "import sys, hans; print('hans.ops' in sys.modules); import hans.ops; print('torch' in sys.modules)"
    )
    assert run_python(code).split() == ["False", "False"]
