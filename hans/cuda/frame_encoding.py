"""A tensor on a GPU to a frame in host memory, with the CPU's bytes."""

from typing import Any

import numpy as np

from hans.codec import Frame, FrameWriter, encode_frame, frame_header, segment_size_for
from hans.core.dtypes import DType
from hans.core.view import TensorView, view_of
from hans.cuda import teams
from hans.cuda.gpu import Array, Gpu, Landing
from hans.cuda.kernel_facts import ALIGNMENT, JOB

FLAGS_AT, HAS_TIERS = 5, 4  # a frame's byte of flags, and one of them


def encode_from(
    gpu: Gpu,
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    level: str,
    base: TensorView | None,
    threads: int | None,
) -> bytes:
    """As `encode_frame`. What has no kernel crosses the link as it is."""
    is_for_teams = level == "fastest" and base is None and source.nbytes > 0 and teams.can_encode(coded_as)
    if is_for_teams:
        return encode_with_teams(gpu, source, coded_as, shape, threads)[0]
    source, *bases = _on_host(gpu, [source] if base is None else [source, base])
    return encode_frame(source, coded_as, shape, level, next(iter(bases), None), threads)


def encode_with_teams(
    gpu: Gpu, source: TensorView, coded_as: DType, shape: tuple[int, ...], threads: int | None
) -> tuple[bytes, int]:
    """Also returns how many segments the CPU had to code."""
    nbytes = source.nbytes
    segment_size = segment_size_for(nbytes, coded_as, shape, "fastest")
    count, bound = -(-nbytes // segment_size), teams.coded_bound(nbytes, segment_size)
    landing, jobs = Landing(gpu, bound, is_for_host=True), gpu.scratch(count * JOB.itemsize)
    data, room = (
        gpu.readable(source, nbytes, ALIGNMENT),
        teams.Room(landing.address, bound + -bound % ALIGNMENT),
    )
    results = teams.encode(gpu, data, nbytes, coded_as.width, segment_size, room, jobs, exact=True)
    coded = gpu.fetch(results, count, teams.CODED)
    gpu.wait()

    ends = coded["length"].cumsum(dtype=np.int64)
    segments: list[Any] = np.split(landing.read(int(ends[-1])), ends[:-1])
    flags = HAS_TIERS * bool((coded["outcome"] == teams.WITH_TIERS).any())
    left = np.flatnonzero(coded["outcome"] == teams.LEFT)
    recoded = _recode([segments[i][1:] for i in left], coded_as, threads)
    for i, (modes, segment) in zip(left, recoded, strict=True):
        segments[i], coded["length"][i], flags = segment, len(segment), flags | modes
    directory = np.stack([coded["length"], coded["crc"]], 1).tobytes()
    return b"".join([frame_header(source, flags, segment_size, directory), *segments]), len(left)


def _recode(stored: list[Array], coded_as: DType, threads: int | None) -> list[tuple[int, memoryview]]:
    """For each, the flags and the one segment of a frame."""
    if not stored:
        return []
    writer = FrameWriter()
    for data in stored:
        writer.add(view_of(data, "a segment"), coded_as, (), "fastest", segment_size=len(data))
    written, recoded = memoryview(writer.write(threads)), []
    for start, length, _ in writer.places():
        frame = Frame(view_of(written[start : start + length], "a frame"), "the frame")
        recoded.append((written[start + FLAGS_AT], written[start + frame.start_of(0) : start + length]))
    return recoded


def _on_host(gpu: Gpu, views: list[TensorView]) -> list[TensorView]:
    copies = []
    for view in views:
        copy = view if view.location == "cpu" else view_of(np.empty(view.shape, view.dtype.numpy), "a copy")
        if copy is not view:
            with gpu.writing(copy, view.nbytes) as address:
                gpu.copy(address, gpu.readable(view, view.nbytes), view.nbytes)
        copies.append(copy)
    gpu.wait()
    return copies
