"""A view that dies in a reference cycle, as when a traceback holds it, lets its memory go."""

import gc
import mmap
import sys

import pytest

import hans
from hans.core.view import view_of


@pytest.fixture(autouse=True)
def nothing_is_printed(monkeypatch):
    """Also keeps the collector to this test's objects, in the order that they were made."""
    ignored = []
    monkeypatch.setattr(sys, "unraisablehook", lambda failure: ignored.append(repr(failure.exc_value)))
    gc.collect(0)
    gc.disable()
    yield
    gc.enable()
    assert not ignored


def drop_in_a_cycle(make):
    held = make()  # older than the cycle, so cleared before it
    cycle = [held]
    cycle.append(cycle)
    del held, cycle
    gc.collect(0)


@pytest.mark.parametrize("wrap", [lambda data: data, memoryview], ids=["itself", "memoryview"])
def test_a_bytearray_can_be_resized_and_a_map_closed(wrap):
    data, mapped = bytearray(100), mmap.mmap(-1, 100)
    drop_in_a_cycle(lambda: view_of(wrap(data), "x"))
    drop_in_a_cycle(lambda: view_of(wrap(mapped), "x"))
    data.clear()
    mapped.close()
    assert not data
    assert mapped.closed


def test_an_error_that_is_kept_in_a_cycle():
    data = bytearray(hans.compress(bytes(range(256)) * 40))
    data[-20] ^= 1

    def fail():
        with pytest.raises(hans.CorruptDataError) as caught:
            hans.decompress(memoryview(data))
        return caught.value

    drop_in_a_cycle(fail)
    data.clear()
    assert not data
