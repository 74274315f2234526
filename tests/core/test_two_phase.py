import threading

import numpy as np
import pytest

import hans
from hans import aclnn
from tests.helpers import BF16, assert_same, weights


def buffers():
    return np.zeros((1, 256), np.int32), *(np.zeros(n, BF16) for n in (131072, 65536, 131072))


def encode(x, pdf, mantissa, fixed, var, stream=None):
    size, executor = aclnn.hans_encode_get_workspace_size(x, pdf, True, False, mantissa, fixed, var)
    aclnn.hans_encode(bytearray(size), size, executor, stream)


def decode(pdf, mantissa, fixed, var, stream=None):
    out = np.zeros(262144, BF16)
    size, executor = aclnn.hans_decode_get_workspace_size(mantissa, fixed, var, pdf, False, out)
    aclnn.hans_decode(np.empty(size + 1, np.uint8)[1:], size, executor, stream)
    return out


def test_two_phases_give_the_bytes_of_one_call():
    x, ours = weights(262144), buffers()
    encode(x, *ours)
    for actual, expected in zip(ours, hans.encode(x, out=buffers()), strict=True):
        assert_same(actual, expected)
    assert_same(decode(*ours), x)


def test_kernels_stay_within_the_workspace():
    x = weights((512, 512), np.float32).T
    out = [np.zeros((n, 2), np.float32)[:, 0] for n in (196608, 128, 70000)]
    calls = [
        (aclnn.hans_encode, aclnn.hans_encode_get_workspace_size(x, buffers()[0], True, False, *out)),
        (aclnn.hans_decode, aclnn.hans_decode_get_workspace_size(*out, None, None, np.empty_like(x))),
    ]
    for phase_two, (size, executor) in calls:
        workspace = np.full(size + 100_000, 0x55, np.uint8)
        phase_two(workspace, size, executor)
        assert (workspace[size:] == 0x55).all()
        assert (workspace[:size] != 0x55).any()


def test_stream_is_asynchronous_and_ordered():
    x, ours, go = weights(262144), buffers(), threading.Event()
    with hans.Stream() as stream:
        stream._enqueue(go.wait)
        encode(x, *ours, stream)
        out = decode(*ours, stream)
        nothing_ran = not ours[0].any()
        go.set()
    assert nothing_ran
    assert_same(out, x)


def test_stream_reports_an_error_once_and_skips_what_followed():
    x, ours, stream = weights(262144), buffers(), hans.Stream()
    decode(*buffers(), stream)
    encode(x, *ours, stream)
    with pytest.raises(hans.UnsupportedFormatError):
        stream.synchronize()
    assert not ours[0].any()
    encode(x, *ours, stream)
    stream.synchronize()
    assert ours[0].sum() == x.size


@pytest.mark.parametrize("absent", range(7))
def test_phase_one_refuses_none(absent):
    pdf, *outputs = buffers()
    arguments = [weights(262144), pdf, True, False, *outputs]
    arguments[absent] = None
    with pytest.raises(hans.ParameterError) as caught:
        aclnn.hans_encode_get_workspace_size(*arguments)
    assert caught.value.code == 161001


def test_phase_two_checks_its_arguments():
    pdf, *outputs = buffers()
    size, executor = aclnn.hans_encode_get_workspace_size(weights(262144), pdf, True, False, *outputs)
    workspace = bytearray(size)
    for arguments, message in [
        ((workspace, size - 1, executor), "is needed"),
        ((workspace[1:], size, executor), "less than workspace_size"),
        ((bytes(size), size, executor), "read-only"),
        ((np.empty(2 * size, np.uint8)[::2], size, executor), "contiguous"),
        ((None, size, executor), "workspace is required"),
        ((workspace, size, None), "executor is required"),
        ((workspace, size, executor, 0), "stream must be"),
    ]:
        with pytest.raises(hans.ParameterError, match=message):
            aclnn.hans_encode(*arguments)
    with pytest.raises(hans.ParameterError, match="belongs to HansEncode"):
        aclnn.hans_decode(workspace, size, executor)
    assert not pdf.any()
    aclnn.hans_encode(workspace, size, executor)
    with pytest.raises(hans.ParameterError, match="already run"):
        aclnn.hans_encode(workspace, size, executor)
