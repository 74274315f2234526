"""Arguments in the wrong order are named as such, and damage is not."""

from itertools import permutations

import numpy as np
import pytest

import hans
from hans import aclnn

X = np.random.default_rng(0).normal(0, 0.02, 32768).astype(np.float16)


def spilled():
    return hans.encode(X, out=(None, None, np.empty(1024, X.dtype), None))


def decode_in_two_phases(*arguments):
    size, executor = aclnn.hans_decode_get_workspace_size(*arguments)
    aclnn.hans_decode(bytearray(size), size, executor)


def wrong_orders(*right):
    return list(permutations(right))[1:]


@pytest.mark.parametrize("framework", ["np", "pt"])
def test_the_results_of_encode_are_not_the_arguments_of_decode(framework):
    x = X if framework == "np" else pytest.importorskip("torch").from_numpy(X)
    with pytest.raises(hans.ParameterError, match="wrong order: the pdf was given as mantissa; decode takes"):
        hans.decode(*hans.encode(x))


@pytest.mark.parametrize("encode", [spilled, lambda: hans.encode(X)], ids=["spilled", "fitted"])
def test_every_wrong_order_of_decode(encode):
    pdf, *buffers = encode()
    for arguments in wrong_orders(*buffers, pdf):
        with pytest.raises(hans.ParameterError, match="wrong order"):
            hans.decode(*arguments)
    for arguments in wrong_orders(*buffers, pdf):
        with pytest.raises(hans.ParameterError, match="order"):
            decode_in_two_phases(*arguments, False, np.empty_like(X))


def test_swapped_files_are_named(tmp_path):
    mantissa, fixed, var = (tmp_path / name for name in "mfv")
    hans.encode(X, out=(None, mantissa, fixed, var))
    with pytest.raises(hans.ParameterError, match="mantissa was given as fixed, and fixed was given as mant"):
        hans.decode(fixed, mantissa, var)


def test_swapped_buffers_of_one_size_are_found_in_phase_two():
    pdf, mantissa, fixed, var = hans.encode(X, out=(None, None, np.empty(X.size // 2, X.dtype), None))
    with pytest.raises(hans.ParameterError, match="wrong order: mantissa was given as fixed"):
        decode_in_two_phases(fixed, mantissa, var, pdf, False, np.empty_like(X))


def test_misplaced_pdfs_and_flags():
    pdf, mantissa, fixed, var = spilled()
    out = np.empty_like(X)
    for call in [
        lambda: hans.encode(X, pdf),
        lambda: hans.encode(pdf, X),
        lambda: hans.encode(X, out=(mantissa, fixed, var, pdf)),
        lambda: hans.decode(mantissa, fixed, var, pdf, out),
        lambda: aclnn.hans_encode_get_workspace_size(pdf, X, True, False, mantissa, fixed, var),
        lambda: aclnn.hans_encode_get_workspace_size(X, True, False, pdf, mantissa, fixed, var),
        lambda: aclnn.hans_encode_get_workspace_size(X, pdf, mantissa, fixed, var, True, False),
        lambda: aclnn.hans_decode_get_workspace_size(mantissa, fixed, var, pdf, out, False),
        lambda: aclnn.hans_decode_get_workspace_size(mantissa, fixed, var, out, False, pdf),
    ]:
        with pytest.raises(hans.ParameterError, match="wrong order"):
            call()


def test_every_wrong_order_of_phase_two_leaves_the_executor_usable():
    pdf, *buffers = spilled()
    out = np.empty_like(X)
    size, executor = aclnn.hans_decode_get_workspace_size(*buffers, pdf, False, out)
    for arguments in wrong_orders(bytearray(size), size, executor):
        with pytest.raises(hans.ParameterError, match="wrong order"):
            aclnn.hans_decode(*arguments)
    aclnn.hans_decode(bytearray(size), size, executor)
    assert (out == X).all()


def test_damage_is_still_damage():
    _, mantissa, fixed, var = spilled()
    with pytest.raises(hans.CorruptDataError):
        hans.decode(mantissa[:-1], fixed, var)
    with pytest.raises(hans.UnsupportedFormatError):
        hans.decode(mantissa, np.zeros_like(fixed), var)
