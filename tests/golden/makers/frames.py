"""Frames from the encoder: every dtype, and every mode that it chooses."""

import numpy as np
import torch

import hans
from tests.codec.samples import bell, chance, samples
from tests.golden.dtypes import BY_TEXT, STAND_INS, numpy_dtype
from tests.golden.makers.assembled_frames import assembled_frames
from tests.golden.makers.entries import array_entry, content_entry, save, slug
from tests.helpers import BF16, noise
from tests.reference.dtypes import ITEMSIZES

# The samples, by the shape and level at which each reaches its mode. The large ones have the most lanes,
# and so run the vector loops.
CHOSEN_SAMPLES = {
    ((24, 40), "fast"): [
        *("bfloat16", "bfloat16 outliers", "bfloat16 pruned", "bfloat16 fine-tuned", "bfloat16 touched"),
        *("float32", "float32 pruned", "float32 fine-tuned", "float32 touched"),
        *("float64", "float64 pruned", "float64 touched", ">f4", ">f4 fine-tuned", ">f4 touched"),
        *("after ReLU", "widened float16", "widened delta", "float8 e5m2", "few int8", "signed int32"),
        *("sparse int64", "positions", "counter", "random mask", "constant", "noise"),
        *(f"{bits} bits" for bits in range(1, 8)),
    ],
    ((24, 40), "small"): ["bfloat16", "bfloat16 outliers", "float16 scaled", "repeated rows", "text"],
    ((100, 96), "fast"): ["bfloat16", "float16 fine-tuned"],
    ((100, 96), "small"): [
        *("bfloat16 scaled", "bfloat16 outliers", "float32", "float64", ">f4"),
        *("biased columns", "float8 e4m3"),
    ],
    ((128, 256), "fast"): ["bfloat16 outliers", "float16", "widened bfloat16"],
    ((128, 256), "small"): ["after ReLU"],
    ((300, 250), "small"): ["biased columns"],
}


def write(folder):
    section = {}
    for name, frame, entry, base in (*_of_dtypes(), *_encoded(), *_assembled()):
        stem = f"frames/{slug(name)}"
        section[slug(name)] = {
            "path": save(folder, f"{stem}.frame", frame),
            "base": None if base is None else save(folder, f"{stem}.base", base),
            "raw bytes": False,
            **entry,
        }
    return section


def _of_dtypes():
    for name, itemsize in ITEMSIZES.items():
        data = noise((2, 3 * itemsize)) % 2 if name == "bool" else noise((2, 3 * itemsize))
        x = (
            torch.from_numpy(data).view(getattr(torch, name))
            if name in STAND_INS
            else data.view(numpy_dtype(name))
        )
        yield f"dtype {name}", hans.compress(x), content_entry(name, (2, 3), data.tobytes()), None
    for number, (text, dtype) in enumerate(BY_TEXT.items()):
        data = noise(4 * dtype.itemsize)
        if dtype.kind == "U":
            data = np.array(["a", "bc", "déf", ""], dtype).view(np.uint8)
        if dtype.names:
            data.reshape(4, -1)[:, [12, 13, 16, 17]] = 0  # NumPy does not copy a structure's padding
        entry = content_entry([text], [4], data.tobytes())
        yield f"dtype text {number}", hans.compress(data.view(dtype)), entry, None


def _encoded():
    for (shape, level), names in CHOSEN_SAMPLES.items():
        by_name = {name: rest for name, *rest in samples(*shape)}
        for name in names:
            yield _compressed(f"{name} {shape[0]}x{shape[1]} {level}", *by_name[name], level=level)

    yield _compressed("scalar", np.array(1.5, np.float32))
    yield _compressed("rank 64", noise(5).reshape((1,) * 63 + (5,)))
    yield _compressed("empty", np.zeros((0, 3), BF16))
    yield _compressed("several segments", np.arange(70_000, dtype=np.int64))
    yield _compressed("signed int16", (bell(1000) * 2000).astype(np.int16))
    for dtype in (np.uint8, np.uint16, np.uint32):
        yield _compressed(f"rising {dtype.__name__}", np.cumsum(chance(1000, 50) + 1).astype(dtype))
    yield _compressed("touched uint8", noise(1000) + chance(1000, 5), noise(1000))
    earlier = bell(1000).astype(BF16)
    pruned = (bell(1000) + bell(1000, 1) / 16) * chance(1000, 95)
    yield _compressed("pruned delta", pruned.astype(BF16), earlier)

    data = earlier.tobytes() + b"\7"
    yield _compressed("raw bytes with a tail", data, dtype="bfloat16")
    yield _compressed("raw bytes with a base", data[:500] + b"changed" + data[507:], data)


def _compressed(name, x, base=None, **options):
    frame = hans.compress(x, base=base, **options)
    if isinstance(x, bytes):
        return name, frame, {"raw bytes": True, **content_entry("uint8", [len(x)], x)}, base
    return name, frame, array_entry(x), None if base is None else base.tobytes()


def _assembled():
    for name, frame, x, base in assembled_frames():
        yield f"assembled {name}", frame, array_entry(x), None if base is None else base.tobytes()
