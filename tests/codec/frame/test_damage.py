"""Damaged input gives an error or the right data: never wrong data, a crash or a hang."""

from functools import partial
from itertools import chain

import google_crc32c
import numpy as np
import pytest

import hans
from hans.codec import Frame
from hans.core.view import view_of
from tests.codec.samples import bell, biased, chance, samples
from tests.damage import bit_flips, flipped, truncations
from tests.helpers import BF16, LEVELS, noise, weights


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


def check_every_bit_flip_and_truncation(name, blob, x, base):
    caught = sum(is_caught(partial(hans.decompress, damaged, base=base), x) for damaged in bit_flips(blob))
    assert caught > 0.7 * 8 * len(blob), name  # the rest are padding, and fields that this data does not use
    for damaged in truncations(blob):
        with pytest.raises(hans.CorruptDataError):
            hans.decompress(damaged, base=base)


@pytest.mark.parametrize("level", LEVELS)
def test_every_bit_flip_and_truncation_of_small_frames(level):
    for name, x, base in samples(6, 24):
        check_every_bit_flip_and_truncation(name, hans.compress(x, level=level, base=base), x, base)


def sample(name, *shape):
    return next(x for found, x, _ in samples(*shape) if found == name)


def few_values(n):
    return (bell(n) * 40).astype(np.int8)


# The modes that only a larger tensor gets, each with a byte of the first segment that shows it.
LARGER_FRAMES = {
    "zstd segment": (sample("causal mask", 16, 64), "small", 0, 1),
    "two fills": (sample("causal mask", 16, 64), "fast", 0, 0x82),
    "zstd stream": (sample("causal mask", 32, 66), "fast", 3, 4),
    "narrow, 64 lanes": (sample("few int8", 96, 96), "fast", 2, 0x12),
    "narrow, 128 lanes": (sample("few int8", 160, 162), "fast", 2, 0x1A),
    "wide, 32 lanes": (few_values(8200), "small", 2, 0x0B),
    "wide, 64 lanes": (few_values(32768), "small", 2, 0x13),
    "scaled by rows and columns": (sample("float8 e5m2", 32, 66), "small", 4, 3),
    "scaled, with escapes": (sample("bfloat16 outliers", 32, 66), "small", 0, 0x0B),
    "scaled, with signs and contexts": (
        (biased(160, 162).astype(BF16).view("u2") & 0xFFE0).view(BF16),
        "small",
        4,
        0x0E,
    ),
    "two segments": (np.arange(40_000), "fast", 0, 0x5A),
}


@pytest.mark.parametrize("mode", LARGER_FRAMES)
def test_every_bit_flip_and_truncation_of_larger_frames(mode):
    x, level, position, byte = LARGER_FRAMES[mode]
    blob = hans.compress(x, level=level)
    assert blob[Frame(view_of(blob, "blob"), "blob").start_of(0) + position] == byte
    check_every_bit_flip_and_truncation(mode, blob, x, None)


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


@pytest.mark.parametrize(
    ("dtype", "reshuff", "room"), [(BF16, False, None), (np.float16, True, 512), (np.float32, False, 512)]
)
def test_every_bit_flip_and_truncation_of_the_operators_buffers(dtype, reshuff, room):
    x = np.where(chance(32768, 2), bell(32768), 1).astype(dtype)
    _, mantissa, fixed, var = hans.encode(
        x, reshuff=reshuff, out=(None, None, room and np.zeros(room, "u1"), None)
    )
    mantissa, fixed, var = mantissa.tobytes(), fixed.tobytes(), var.tobytes()
    assert bool(var) == bool(room)
    attempts = chain(
        ((mantissa, damaged, var) for damaged in chain(bit_flips(fixed), truncations(fixed))),
        ((mantissa, fixed, damaged) for damaged in chain(bit_flips(var), truncations(var))),
        # The mantissa has no structure, and one checksum covers it: a sample of its bits will do.
        ((flipped(mantissa, bit), fixed, var) for bit in range(0, 8 * len(mantissa), 257)),
        ((mantissa[:length], fixed, var) for length in range(0, len(mantissa), 33)),
    )
    caught = [is_caught(partial(hans.decode, *buffers, threads=1), x) for buffers in attempts]
    assert np.mean(caught) > 0.9
