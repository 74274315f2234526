import pytest
from hypothesis import HealthCheck, settings

from hans.codec import _simd

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=_simd.available())
def simd(request):
    """Runs a test on each instruction set."""
    before = _simd.current()
    _simd.select(request.param)
    yield request.param
    _simd.select(before)
