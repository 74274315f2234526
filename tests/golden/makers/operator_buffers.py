"""The operator's buffers, from the encoder and assembled."""

import lzma

import numpy as np

import hans
from tests.codec.samples import bell, with_outliers
from tests.golden import assembly
from tests.golden.catalog import sha256
from tests.golden.makers.entries import array_entry, save, slug
from tests.helpers import BF16, noise
from tests.reference.rans import WIDE


def write(folder):
    section, mantissas = {}, {}
    for name, x, (mantissa, fixed, var) in (*_encoded(), *_assembled()):
        stem, digest = f"operator/{slug(name)}", sha256(mantissa)
        if digest not in mantissas:
            mantissas[digest] = save(folder, f"{stem}.mantissa.xz", lzma.compress(mantissa))
        section[slug(name)] = {
            "mantissa": mantissas[digest],
            "fixed": save(folder, f"{stem}.fixed", fixed),
            "var": save(folder, f"{stem}.var", var) if var else None,
            **array_entry(x),
        }
    return section


def _from_top_bytes(top, dtype):
    """The other bytes repeat, so that xz can shrink the mantissa."""
    elements = np.resize(noise(251), (top.size, np.dtype(dtype).itemsize))
    elements[:, -1] = top.reshape(-1)
    return elements.view(dtype).reshape(top.shape)


def _like_weights(shape, dtype):
    x = with_outliers(bell(shape)).astype(dtype)
    return _from_top_bytes(x.view(np.uint8)[..., x.itemsize - 1 :: x.itemsize], dtype)


def _encoded():
    two_segments = _like_weights((1025, 64), np.float32)
    for name, x, reshuff, capacity in [
        ("bfloat16", _like_weights(32768, BF16), False, None),
        ("float16", _like_weights((128, 256), np.float16), True, None),
        ("raw fallback", _from_top_bytes(noise(32768), BF16), False, None),
        ("fitted slots", two_segments, False, None),
        ("fitted reshuff", two_segments, True, None),
        ("slots with gaps", two_segments, False, 26000),
        ("slots that overflow", two_segments, False, 8000),
        ("reshuff that overflows", two_segments, True, 8000),
    ]:
        fixed = None if capacity is None else np.zeros(capacity, np.uint8)
        _, *buffers = hans.encode(x, reshuff=reshuff, out=(None, None, fixed, None))
        yield name, x, [buffer.tobytes() for buffer in buffers]


def _assembled():
    """More segments than cores. Most are constant, so that they are small and quick to decode."""
    rotated = np.repeat(np.arange(66, dtype=np.uint8), 65536).reshape(66, -1)
    streams = [assembly.constant_stream(number) for number in range(66)]
    for number in (1, 32):
        rotated[number, ::1000] += 1
        streams[number] = assembly.rans_stream(rotated[number], WIDE, 1, number, 2)
    x = _from_top_bytes(rotated >> 1 | rotated << 7, np.float32)
    for name, flags, capacity in [
        ("slots that overflow", 0, 1100),
        ("directory that overflows", 1, 200),
        ("fitted slots that overflow", 2, 4000),
        ("fitted reshuff that overflows", 3, 700),
    ]:
        yield f"assembled {name}", x, assembly.operator_buffers(x, streams, flags, capacity)
