"""hans bench: both levels beside zstd, in memory, on the start of the user's file."""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import zstandard

from hans.api.round_trip import decompress
from hans.cli.convert import files_of, input_of
from hans.cli.display import human, printable, share, table
from hans.codec import LEVELS, encode_frame
from hans.core.errors import HansError, ParameterError
from hans.core.pool import run_tasks, thread_count
from hans.core.view import view_of
from hans.files.container.base import open_model
from hans.files.container.pieces import Piece, Plan
from hans.files.formats.contents import Contents
from hans.files.io.locations import located
from hans.files.io.sources import Source, open_source
from hans.files.io.urls import shown

MAX_SAMPLE = 512 << 20
ROUNDS = 3

Sample = list[tuple[Piece, bytes]]
Encode = Callable[[Piece, bytes], bytes]
Decode = Callable[[bytes, bytearray], object]


def run(arguments: argparse.Namespace, name: str) -> None:
    sample: Sample = []
    with located(input_of(name), dict(arguments.storage_option)) as given:
        for file in files_of(given):
            with open_source(file) as source:
                original, contents = open_model(source, None, arguments.threads)
                if contents.tensors or (file is given and name != "-"):
                    room = MAX_SAMPLE - sum(len(data) for _, data in sample)
                    sample += _read_pieces(original, contents, room)
    name = shown(name)
    size, threads = sum(len(data) for _, data in sample), thread_count(arguments.threads, len(sample))
    if not size:
        raise ParameterError(f"{name} holds nothing to measure")
    codecs: dict[str, tuple[Encode, Decode]] = {
        **{f"hans {level}": (partial(_hans_encode, level), _hans_decode) for level in LEVELS},
        "zstd -1": (lambda _, data: zstandard.compress(data, 1), _zstd_decode),
        "zstd -3": (lambda _, data: zstandard.compress(data, 3), _zstd_decode),
    }
    results = [{"codec": codec, **_measure(sample, *calls, threads)} for codec, calls in codecs.items()]
    if arguments.json:
        print(json.dumps({"input": name, "bytes": size, "threads": threads, "results": results}))
        return
    print(f"{printable(name)}: {human(size)} in memory, {threads} thread(s), every round trip checked")
    rows = [
        [r["codec"], share(r["bytes"], size), f"{r['compress_gbps']:.2f}", f"{r['decompress_gbps']:.2f}"]
        for r in results
    ]
    print(table([["codec", "size", "compress GB/s", "decompress GB/s"], *rows], 1))


def _read_pieces(source: Source, contents: Contents, limit: int) -> Sample:
    sample: Sample = []
    for piece in Plan(source, contents, None, ""):
        if piece.offset >= limit or not (data := source.read(piece.offset, piece.size)):
            break
        sample.append((piece, data))
    return sample


def _hans_encode(level: str, piece: Piece, data: bytes) -> Any:
    shape = piece.shape if len(data) == piece.size else ()
    return encode_frame(view_of(data, "data"), piece.dtype, shape, level, None, 1)


def _hans_decode(blob: bytes, out: bytearray) -> None:
    decompress(blob, out=out, threads=1)


def _zstd_decode(blob: bytes, out: bytearray) -> None:
    zstandard.ZstdDecompressor().stream_reader(blob, read_size=len(blob)).readinto(out)


def _measure(sample: Sample, encode: Encode, decode: Decode, threads: int) -> dict[str, Any]:
    blobs, outputs = [b""] * len(sample), [bytearray(len(data)) for _, data in sample]

    def compress_one(index: int, _worker: int) -> None:
        blobs[index] = encode(*sample[index])

    def best_speed(task: Callable[[int, int], object]) -> float:
        seconds = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            run_tasks(task, len(sample), threads)
            seconds.append(time.perf_counter() - start)
        return sum(map(len, outputs)) / min(seconds) / 1e9

    speeds = best_speed(compress_one), best_speed(lambda index, _: decode(blobs[index], outputs[index]))
    if any(out != data for out, (_, data) in zip(outputs, sample, strict=True)):
        raise HansError("a codec did not restore its input")
    return {"bytes": sum(map(len, blobs)), "compress_gbps": speeds[0], "decompress_gbps": speeds[1]}
