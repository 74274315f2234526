"""The golden files on a GPU, and the GPU's own output in the reference decoder."""

import numpy as np
import pytest

import hans
from hans.codec import FrameSet
from hans.core.dtypes import UINT8
from hans.core.view import view_of
from hans.cuda.frames import decode_into
from hans.cuda.hans_encode import code_segments
from hans.cuda.opening import open_gpu
from tests.codec.samples import bell, with_outliers
from tests.golden import catalog
from tests.helpers import BF16
from tests.reference.conventions import Cursor
from tests.reference.stream import read_stream

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # the CPU covered for a kernel


def test_golden_frames(pt):
    for golden in catalog.frames():
        with open_gpu("cuda", "pt") as gpu:
            frames = FrameSet()
            frame = frames.add(golden.frame, golden.name)
            out = gpu.empty((frame.nbytes,), UINT8)  # as bytes, since torch lacks some of the dtypes
            base = None if golden.base is None else view_of(golden.base, "base")
            decode_into(gpu, frames, gpu.view(out, "out"), base, None)
        assert catalog.sha256(pt.bytes_of(out)) == golden.expected.sha256, golden.name


def test_golden_operator_buffers(pt):
    for golden in catalog.operator_buffers():
        result = hans.decode(golden.mantissa, golden.fixed, golden.var, framework="pt", device="cuda")
        assert catalog.Expected.of(pt.to_host(result)) == golden.expected, golden.name


@pytest.mark.parametrize(
    ("dtype", "last", "header"),
    [(BF16, 1600, 0x0A), (BF16, 9024, 0x12), ("f2", 960, 0x03), ("f2", 4160, 0x0B)],
)
def test_a_short_last_segment_has_fewer_lanes(dtype, last, header):
    """Only tensors of hundreds of megabytes end so, and so the kernel is given such a segment directly."""
    x, step = with_outliers(bell(32768 + last)).astype(dtype), 32768
    pdf = hans.encode(x)[0].tobytes()
    with open_gpu("cuda", "pt") as gpu:
        found = code_segments(gpu, gpu.upload(x), x.size, 2, step, 0, gpu.upload(pdf), gpu.scratch(x.size))
        body, escapes = gpu.download(found.sizes + 8, 8).view(np.uint32)
        slot = gpu.download(found.slots + found.slot_size, found.slot_size).tobytes()
    coded = slot[len(slot) - body :] + slot[:escapes]
    top = x[step:].view(np.uint8)[1::2]
    assert coded[4] == header
    assert read_stream(Cursor(coded[4:]), last) == (top << 1 | top >> 7).tobytes()
