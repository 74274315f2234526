"""Runs every kernel against the CPU's codec, before a GPU is trusted with anyone's data."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hans.codec import FrameSet, encode_frame
from hans.codec.hans_encode import encode_bound, name_buffers, prepare_encode
from hans.core.dtypes import BFLOAT16, UINT8
from hans.core.errors import DeviceError, HansError
from hans.core.view import view_of
from hans.cuda.frame_encoding import encode_with_teams
from hans.cuda.frames import Loader
from hans.cuda.gpu import Array, Gpu
from hans.cuda.hans_decode import decode_on_gpu
from hans.cuda.hans_encode import encode_on_gpu
from hans.cuda.kernel_facts import PADDING
from hans.cuda.resident import Segments, coded_size, new_alarm
from hans.cuda.teams import Room

SHAPE = 136, 248  # just above the operator's least size, and ragged for 128 lanes


def self_test(gpu: Gpu) -> None:
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.02, SHAPE).astype(np.float32)
    scaled = np.ldexp(weights, rng.integers(-4, 4, (SHAPE[0], 1))) + np.linspace(
        -0.1, 0.1, SHAPE[1], dtype="f4"
    )
    checks: dict[str, Callable[[], bool]] = {
        "the narrow coder": lambda: _operator_agrees(gpu, weights),
        "the wide coder": lambda: _operator_agrees(gpu, scaled.astype(np.float16)),
        "a fastest frame": lambda: _teams_agree(gpu, weights.astype(BFLOAT16.numpy)),
        "a fast frame": lambda: _frame_decodes(gpu, np.maximum(weights, 0), "fast"),
        "a small frame": lambda: _frame_decodes(gpu, scaled.astype(BFLOAT16.numpy), "small"),
        "a tensor that stays on the GPU": lambda: _stays_whole(gpu, weights[:32].astype(BFLOAT16.numpy)),
        "a strided copy": lambda: _strides_agree(gpu, weights[0].tobytes()),
    }
    for name, check in checks.items():
        message = f"{gpu.name} failed hans's self-test, so it will not be used: {name} differs from the CPU's"
        try:
            with gpu.scope():
                agrees = check()
        except HansError as error:
            raise DeviceError(f"{message} ({error})") from error
        if not agrees:
            raise DeviceError(message)


def _operator_agrees(gpu: Gpu, x: Array) -> bool:
    sizes = x.nbytes - x.size, 4096, encode_bound(x.size)
    pdf, expected = np.zeros(256, np.int32), [np.zeros(size, np.uint8) for size in sizes]
    prepare_encode(x, pdf, True, False, *expected, threads=1).run()
    buffers: list[Any] = [gpu.empty((size,), UINT8) for size in sizes]
    views = [gpu.view(buffer, "a buffer") for buffer in buffers]
    gpu.upload(bytes(sizes[2]), views[2].address)
    counted, restored = np.zeros_like(pdf), np.zeros_like(x)
    with gpu.scope():
        encode_on_gpu(gpu, x, counted, None, True, False, buffers)
        decode_on_gpu(gpu, name_buffers(*buffers), None, None, restored, None, None)
    found = [counted.tobytes(), restored.tobytes(), *(gpu.read(view, 0, view.nbytes) for view in views)]
    return found == [array.tobytes() for array in (pdf, x, *expected)]


def _teams_agree(gpu: Gpu, x: Array) -> bool:
    source = view_of(x, "x")
    expected = encode_frame(source, source.dtype, source.shape, "fastest", None, 1)
    found = encode_with_teams(gpu, source, source.dtype, source.shape, 1)
    return found == (expected, 0) and _frame_decodes(gpu, x, "fastest")


def _frame_decodes(gpu: Gpu, x: Array, level: str) -> bool:
    source = view_of(x, "x")
    frames = FrameSet.of(encode_frame(source, source.dtype, source.shape, level, None, 1), "the frame")
    address, loader = gpu.scratch(x.nbytes), Loader(gpu, 1)
    loader.add(frames, address)
    loader.finish()
    return not loader.on_cpu and gpu.download(address, x.nbytes).tobytes() == x.tobytes()


def _stays_whole(gpu: Gpu, x: Array) -> bool:
    """And raises the alarm once it is damaged."""
    segments, alarm = Segments.for_bytes(gpu, x.nbytes), new_alarm(gpu)
    coded, restored = gpu.scratch(segments.bound + PADDING), gpu.scratch(x.nbytes)
    last_job = segments.encode(gpu, view_of(x, "x"), Room(coded, segments.bound))

    def decode() -> tuple[bytes, int]:
        segments.decode(gpu, coded, 0, x.nbytes, restored, gpu.address_of(alarm))
        return gpu.download(restored, x.nbytes).tobytes(), int(alarm[0])

    if decode() != (x.tobytes(), 0):
        return False
    gpu.upload(bytes(8), coded + coded_size(last_job) - 8)
    return decode()[1] == 1


def _strides_agree(gpu: Gpu, data: bytes) -> bool:
    """No checksum covers these copies."""
    buffer = gpu.empty((3 * len(data),), UINT8)
    whole, strided = gpu.view(buffer, "a buffer"), gpu.view(buffer[::3], "a buffer")
    with gpu.writing(strided, len(data)) as address:
        gpu.upload(data, address)
    return gpu.read(whole, 0, whole.nbytes)[::3] == gpu.read(strided, 0, len(data)) == data
