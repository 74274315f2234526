import numpy as np
import pytest

import hans
from hans.codec import Frame, FrameWriter
from hans.core.view import view_of
from tests.helpers import LEVELS, noise, weights


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("level", LEVELS)
def test_a_batch_holds_the_frames_that_single_calls_write(level, threads):
    tensors = [weights((300, 700)), weights((0, 3)), noise(300_000), weights((64, 64)).T, weights(5)]
    bases = [weights((300, 700), seed=1), None, None, None, weights(5)]
    writer = FrameWriter()
    for gap, (x, base) in enumerate(zip(tensors, bases, strict=True)):
        view = view_of(x, "x")
        writer.add(view, view.dtype, view.shape, level, None if base is None else view_of(base, "b"), gap=gap)
    room = np.full(writer.bound, 0xAA, np.uint8)
    used, expected = writer.write_into(view_of(room, "room"), threads), b""
    for gap, (x, base, place) in enumerate(zip(tensors, bases, writer.places(), strict=True)):
        blob = hans.compress(x, level=level, base=base)
        assert place == (len(expected) + gap, len(blob), Frame(view_of(blob, "blob"), "it").checksum)
        expected += b"\xaa" * gap + blob
    assert room[:used].tobytes() == expected
