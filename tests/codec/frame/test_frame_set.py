import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hans
from hans.codec import Frame, FrameSet
from hans.core.view import view_of
from tests.helpers import SEGMENT, weights

CONTENT = weights(500_000).tobytes()
CUTS = [0, 10, 10, 600_001, len(CONTENT)]
BLOBS = [hans.compress(CONTENT[a:b], dtype="bfloat16") for a, b in itertools.pairwise(CUTS)]
positions = st.integers(0, len(CONTENT)) | st.sampled_from([*CUTS, 11, 150_538, 600_000])
spans = st.tuples(positions, positions).map(sorted)


def whole_set():
    frames = FrameSet()
    for blob in BLOBS:
        frames.add(blob, "it")
    return frames


def read(frames, start, stop, base=None):
    out = bytearray(stop - start)
    frames.read_into(start, view_of(out, "out"), base and view_of(base, "base"))
    return out


def test_frames_join_into_one_content():
    assert whole_set().read_all() == CONTENT


@given(st.lists(spans, max_size=6), st.booleans(), st.integers(1, 3))
def test_any_batch_of_ranges(ranges, is_strided, threads):
    step = 1 + is_strided
    outs = [np.zeros(step * (stop - start), np.uint8)[::step] for start, stop in ranges]
    targets = [view_of(out, "out") for out in outs]
    whole_set().read_batch([start for start, _ in ranges], targets, None, threads)
    assert [out.tobytes() for out in outs] == [CONTENT[start:stop] for start, stop in ranges]


def test_a_batch_into_the_rows_of_one_target():
    starts, out = [900_000, 3, 599_990, 3], np.zeros((4, 100), np.uint8)
    whole_set().read_batch(starts, view_of(out, "out"))
    assert [row.tobytes() for row in out] == [CONTENT[start:][:100] for start in starts]


def test_a_part_fetches_only_its_segments_and_needs_only_their_base():
    base = weights(500_000, seed=1).tobytes()
    blob, fetched, frames = hans.compress(CONTENT, dtype="bfloat16", base=base), [], FrameSet()

    def fetch(offset, size):
        fetched.append(size)
        return blob[offset : offset + size]

    frames.add_part(Frame(view_of(blob, "blob"), "it"), 300_000, 300_100, fetch)
    assert sum(fetched) < SEGMENT
    assert frames.around(300_000) == (frames.start, frames.stop)
    assert read(frames, 300_000, 300_100, base[frames.start : frames.stop]) == CONTENT[300_000:300_100]
    with pytest.raises(hans.MismatchError, match="base has"):
        read(frames, 300_000, 300_100, base)


@pytest.mark.parametrize(("start", "stop"), [(99, 101), (105, 125), (112, 115), (125, 131), (140, 141)])
def test_bytes_that_no_frame_holds_are_refused(start, stop):
    frames = FrameSet(100)
    frames.add(BLOBS[0], "it")
    frames.skip(10)
    frames.add(BLOBS[0], "it")
    assert read(frames, 120, 130) == CONTENT[:10]
    with pytest.raises(IndexError):
        read(frames, start, stop)


def test_damage_names_its_frame_and_spares_the_others():
    damaged, frames = bytearray(BLOBS[2]), FrameSet()
    damaged[-1] ^= 1
    frames.add(BLOBS[0], "the first")
    frames.add(damaged, "the second")
    assert read(frames, 0, 1000) == CONTENT[:1000]
    with pytest.raises(hans.CorruptDataError, match="the second is damaged: segment 4 of 4"):
        frames.read_all()
