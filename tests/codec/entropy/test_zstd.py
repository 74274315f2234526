import numpy as np
import pytest
from hans.codec.entropy._zstd import bind

import hans
from tests.helpers import LEVELS, noise, round_trip


@pytest.fixture
def rebinding():
    yield
    bind()


def test_kernels_reach_libzstd_without_python():
    assert bind()


@pytest.mark.parametrize("level", LEVELS)
def test_the_python_classes_give_the_same_bytes(level, rebinding):
    x = np.tile(noise(1000), 300)
    blob = round_trip(x, level=level)
    assert len(blob) < 5000
    assert not bind(())
    assert round_trip(x, level=level) == blob
    with pytest.raises(hans.CorruptDataError):
        hans.decompress(blob[:-20] + bytes(20))
