import gc

import pytest
from hypothesis import HealthCheck, settings

from hans.codec import simd as instruction_sets

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection, in forked children too, would walk through torch and transformers


@pytest.fixture(params=instruction_sets.available())
def simd(request):
    """Runs a test on each instruction set."""
    before = instruction_sets.current()
    instruction_sets.select(request.param)
    yield request.param
    instruction_sets.select(before)
