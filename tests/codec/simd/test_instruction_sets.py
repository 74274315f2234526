import os

import google_crc32c
import pytest

import hans
from hans.codec import checksum
from hans.codec import simd as instruction_sets
from tests.codec.samples import samples
from tests.helpers import LEVELS, assert_same, instruction_set, noise, run_python
from tests.platforms.digests import digests


def test_every_instruction_set_writes_and_reads_the_same_bytes():
    with instruction_set("portable"):
        expected = dict(digests())
    for name in instruction_sets.available()[:-1]:
        with instruction_set(name):
            assert [label for label, data in digests() if data != expected[label]] == [], name


@pytest.mark.parametrize("level", LEVELS)
def test_thread_count_does_not_change_the_bytes(level):
    for name, x, base in samples(900, 400):
        blob = hans.compress(x, level=level, base=base, threads=1)
        assert hans.compress(x, level=level, base=base, threads=5) == blob, name
        assert_same(hans.decompress(blob, base=base, threads=3), x)


def test_checksum_is_crc32c(simd):
    data = noise(5000).tobytes()
    for size in [*range(40), 1023, 1024, 1025, 2048, 4999]:
        assert checksum(data[1 : 1 + size]) == google_crc32c.value(data[1 : 1 + size])
    assert checksum(data[1500:], checksum(data[:1500])) == google_crc32c.value(data)


def test_frame_holds_the_crc32c_of_its_content(simd):
    for name, x, base in samples(256, 62):
        for level in LEVELS:
            expected = google_crc32c.value(x.tobytes()).to_bytes(4, "little")
            assert expected in hans.compress(x, level=level, base=base)[:80], name


def test_environment_forces_an_instruction_set():
    code = """
        try:
            from hans.codec import simd as instruction_sets
            print(instruction_sets.current())
        except ValueError as error:
            print(error)
    """
    assert run_python(code, env={**os.environ, "HANS_SIMD": "portable"}) == "portable"
    assert "HANS_SIMD is 'mmx'" in run_python(code, env={**os.environ, "HANS_SIMD": "mmx"})
