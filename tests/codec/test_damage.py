"""Damaged input gives an error or the right data: never wrong data, a crash or a hang."""

import google_crc32c
import numpy as np
import pytest

import hans
from hans.codec._frame_decoder import Frame
from hans.core.view import view_of
from tests.codec.samples import samples
from tests.helpers import LEVELS, noise, weights


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def is_caught(call, expected):
    try:
        restored = call()
    except hans.CorruptDataError:
        return True
    assert restored.tobytes() == expected.tobytes()
    return False


def resealed(blob, change):
    """The frame of one segment, with a byte of its description changed and both checksums repaired."""
    data = bytearray(blob)
    data[change[0]] = change[1]
    for end in (7 + data[6], Frame(view_of(blob, "blob"), "blob").start_of(0) - 4):
        data[end : end + 4] = google_crc32c.value(bytes(data[:end])).to_bytes(4, "little")
    return bytes(data)


@pytest.mark.parametrize("level", LEVELS)
def test_every_bit_flip_and_truncation_of_small_frames(level):
    for name, x, base in samples(6, 24):
        blob = hans.compress(x, level=level, base=base)
        bits = range(8 * len(blob))
        caught = sum(is_caught(lambda: hans.decompress(flipped(blob, bit), base=base), x) for bit in bits)  # noqa: B023
        assert caught > 0.75 * len(bits), name  # the rest are padding, and fields that this data does not use
        for length in range(len(blob)):
            with pytest.raises(hans.CorruptDataError):
                hans.decompress(blob[:length], base=base)


@pytest.mark.parametrize("level", LEVELS)
def test_random_damage_to_large_frames(level, simd):
    rng = np.random.default_rng(0)
    for name, x, base in samples(200, 180):
        blob, caught = hans.compress(x, level=level, base=base), 0
        for attempt in range(60):
            damaged = np.frombuffer(blob, np.uint8).copy()
            reach = min(len(blob), 400) if attempt % 2 else len(blob)  # tables and headers come first
            damaged[rng.integers(20, reach, rng.integers(1, 4))] ^= np.uint8(rng.integers(1, 256))
            caught += is_caught(lambda: hans.decompress(damaged, base=base), x)  # noqa: B023
        assert caught > 45, name


def test_junk_or_a_second_frame_after_a_frame():
    blob = hans.compress(weights(1000))
    for extra in (b"\0", blob):
        with pytest.raises(hans.CorruptDataError, match="followed by"):
            hans.decompress(blob + extra)


def test_segments_are_tied_to_their_frame_and_place():
    blob, other = (hans.compress(noise(2**20, seed)) for seed in (0, 1))
    a, b, c = map(Frame(view_of(blob, "blob"), "blob").start_of, range(3))
    for mixed in (blob[:a] + blob[b:c] + blob[a:b] + blob[c:], blob[:c] + other[c:]):
        with pytest.raises(hans.CorruptDataError, match="fails its checksum"):
            hans.decompress(mixed)


def test_foreign_data_is_named():
    with pytest.raises(hans.UnsupportedFormatError, match="not written by hans"):
        hans.decompress(b"PK\x03\x04 and so on")
    with pytest.raises(hans.UnsupportedFormatError, match=r"hans\.decode reads"):
        hans.decompress(hans.encode(weights(32768))[2])


@pytest.mark.parametrize(
    ("change", "message"), [((4, 2), "version 2"), ((5, 64), "flags 0x40"), ((7, 99), "dtype code 99")]
)
def test_frames_from_a_newer_release_are_named(change, message):
    with pytest.raises(hans.UnsupportedFormatError, match=message):
        hans.decompress(resealed(hans.compress(weights(100)), change))


def test_frequency_table_with_a_wrong_sum():
    """No checksum covers the table itself, so there is none to repair."""
    blob = hans.compress(weights(30_000))
    stream = Frame(view_of(blob, "blob"), "blob").start_of(0) + 2
    assert blob[stream] & 7 == 2, "the narrow coder, whose table follows"
    for bit in range(8 * (stream + 3), 8 * (stream + 9)):
        with pytest.raises(hans.CorruptDataError, match="malformed"):
            hans.decompress(flipped(blob, bit))


def test_error_names_the_first_damaged_segment():
    blob = bytearray(hans.compress(weights(2**20)))
    frame = Frame(view_of(bytes(blob), "blob"), "blob")
    for segment in (3, 6):
        blob[frame.start_of(segment) - 1] ^= 1
    with pytest.raises(hans.CorruptDataError, match="segment 3 of 8 fails its checksum"):
        hans.decompress(blob, threads=4)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_damage_to_the_operators_buffers(dtype, simd):
    x, rng = weights(32768 * 5, dtype), np.random.default_rng(0)
    _, *buffers = hans.encode(x, reshuff=True, out=(None, None, np.empty(8000, dtype), None))
    buffers = [buffer.tobytes() for buffer in buffers]
    for which, data in enumerate(buffers):
        bits = [*rng.integers(0, 8 * (len(data) - 4), 60), *range(8 * 130 * (which == 1))]
        damaged = [flipped(data, bit) for bit in bits] + [data[:length] for length in (0, 40, len(data) - 4)]
        for replacement in damaged:
            with pytest.raises(hans.CorruptDataError):
                hans.decode(*buffers[:which], replacement, *buffers[which + 1 :])
