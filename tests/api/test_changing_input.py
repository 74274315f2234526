"""Whatever another thread does to the input meanwhile, the result decodes or the call raises."""

import contextlib
import threading

import numpy as np
import pytest

import hans
from hans.codec import FrameWriter, frame_bound
from hans.core.view import view_of
from tests.codec.samples import bell, samples
from tests.helpers import BF16, LEVELS

ROUNDS = 3


@contextlib.contextmanager
def alternating(first, second):
    """An array that a thread keeps rewriting. NumPy lets go of the GIL while it copies."""
    states = [np.frombuffer(x.tobytes(), np.uint8) for x in (first, second)]
    live, stop = states[0].copy(), threading.Event()

    def rewrite():
        while not stop.is_set():
            for state in states:
                np.copyto(live, state)

    thread = threading.Thread(target=rewrite)
    thread.start()
    try:
        yield live.view(first.dtype).reshape(first.shape), states
    finally:
        stop.set()
        thread.join()


def assert_made_of(restored, states):
    found = np.frombuffer(restored.tobytes(), np.uint8)
    assert ((found == states[0]) | (found == states[1])).all()


@pytest.mark.parametrize("level", LEVELS)
def test_every_recipe_decodes(level, simd):
    for _, x, base in samples(200, 250):
        with alternating(x, x[::-1]) as (live, states):
            for _ in range(ROUNDS):
                blob = hans.compress(live, level=level, base=base, threads=1)
                assert_made_of(hans.decompress(blob, base=base), states)


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32])
@pytest.mark.parametrize("counted", [True, False])
def test_the_operator_decodes(dtype, counted, simd):
    x = bell(1 << 17).astype(dtype)
    pdf = None if counted else hans.encode(x)[0]
    with alternating(x, (64 * bell(x.size, 1)).astype(dtype)) as (live, states):
        for _ in range(4 * ROUNDS):
            assert_made_of(hans.decode(*hans.encode(live, pdf=pdf, threads=1)[1:]), states)


def test_a_base_that_changes_is_refused():
    """The result's own memory stands in for another thread: writing the frame changes the base."""
    x = view_of(bell(1 << 18), "x")
    room = np.zeros(frame_bound(x.nbytes) + 1024, np.uint8)
    writer = FrameWriter()
    writer.add(x, x.dtype, x.shape, "fast", view_of(room[: x.nbytes], "base"))
    with pytest.raises(hans.MismatchError, match="base changed"):
        writer.write_into(view_of(room, "room"), 1)
