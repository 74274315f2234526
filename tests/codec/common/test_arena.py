import contextlib

import pytest
from hans.codec.common._arena import cap_scratch

import hans
from tests.codec.samples import samples
from tests.helpers import LEVELS, assert_same, weights


@contextlib.contextmanager
def scratch_of(size):
    cap_scratch(size)
    try:
        yield
    finally:
        cap_scratch(None)


def test_running_out_is_an_error_in_every_call():
    x = weights((512, 512))
    blob, buffers = hans.compress(x), hans.encode(x)[1:]
    calls = [hans.compress, hans.encode, lambda _: hans.decompress(blob), lambda _: hans.decode(*buffers)]
    for call in calls:
        with scratch_of(100), pytest.raises(hans.HansError, match="ran out of scratch"):
            call(x)
    assert_same(hans.decompress(blob), x)


@pytest.mark.parametrize("level", LEVELS)
def test_wherever_it_runs_out_the_result_is_right_or_refused(level):
    refused = passed = 0
    for _, x, base in samples(64, 64):
        for size in range(x.nbytes, 16 * x.nbytes + 60_000, x.nbytes + 9001):
            try:
                with scratch_of(size):
                    restored = hans.decompress(hans.compress(x, level=level, base=base), base=base)
            except hans.HansError as error:
                refused += 1
                assert "ran out of scratch" in str(error)  # noqa: PT017
            else:
                passed += 1
                assert_same(restored, x)
    assert refused
    assert passed
