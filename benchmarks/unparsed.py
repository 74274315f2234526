"""Weights in formats that hans does not parse, beside the same weights as safetensors; and ordinary files."""

import argparse
import io
import math
import pickle
import tarfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import h5py
import msgpack
import safetensors.numpy
import zstandard
from huggingface_hub import hf_hub_download

import hans
from benchmarks import models
from hans.files.formats import floats

LEVELS = ("fast", "small")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
EXPORTS = {MINILM: ("ONNX", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}
ORDINARY_BYTES = 8 << 20  # of each file


def as_hdf5(tensors: models.Tensors) -> bytes:
    """As integers, which are the same bytes, since HDF5 has no bfloat16."""
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        for name, x in tensors.items():
            file[name] = x.view(f"u{x.itemsize}")
    return buffer.getvalue()


def as_msgpack(tensors: models.Tensors) -> bytes:
    """As Flax lays it out."""
    arrays = {name: msgpack.packb((x.shape, x.dtype.name, x.tobytes())) for name, x in tensors.items()}
    return bytes(msgpack.packb({name: msgpack.ExtType(1, data) for name, data in arrays.items()}))


def as_tar(tensors: models.Tensors) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, x in tensors.items():
            member = tarfile.TarInfo(name)
            member.size = x.nbytes
            archive.addfile(member, io.BytesIO(x.tobytes()))
    return buffer.getvalue()


WRITERS: dict[str, Callable[[models.Tensors], bytes]] = {
    "HDF5": as_hdf5,
    "msgpack": as_msgpack,
    "tar": as_tar,
    "pickle": pickle.dumps,
}


def files_of(model: str) -> Iterator[tuple[str, bytes]]:
    tensors = models.load(model)
    yield "safetensors", safetensors.numpy.save(tensors)
    if model in EXPORTS:
        label, repository, name = EXPORTS[model]
        yield label, Path(hf_hub_download(repository, name)).read_bytes()
    for label, write in WRITERS.items():
        yield label, write(tensors)


class Sink(io.RawIOBase):
    def write(self, data: memoryview) -> int:
        return len(data)


def packed(data: bytes, level: str) -> bytes:
    hans.compress_file(io.BytesIO(data), output := io.BytesIO(), level=level, threads=1)
    return output.getvalue()


def cpu_seconds(call: Callable[..., None], data: bytes, **options: str) -> float:
    start = time.process_time()
    call(io.BytesIO(data), Sink(), threads=1, **options)
    return time.process_time() - start


def weights(model: str, rounds: int) -> None:
    """Sizes and speeds count the bytes of the safetensors file, so a format's own padding earns nothing."""
    files = dict(files_of(model))
    total = len(files["safetensors"])
    rows = {label: [f"{100 * len(zstandard.compress(x, 3)) / total:.2f}%"] for label, x in files.items()}
    for level in LEVELS:
        containers = {label: packed(data, level) for label, data in files.items()}
        encode, decode = dict.fromkeys(files, math.inf), dict.fromkeys(files, math.inf)
        for label in [*files] * rounds:
            encode[label] = min(encode[label], cpu_seconds(hans.compress_file, files[label], level=level))
            decode[label] = min(decode[label], cpu_seconds(hans.decompress_file, containers[label]))
        for label, container in containers.items():
            hans.decompress_file(io.BytesIO(container), restored := io.BytesIO())
            if restored.getvalue() != files[label]:
                raise AssertionError(f"{model} as {label} was not restored")
            speeds = f"{total / encode[label] / 1e9:.2f} / {total / decode[label] / 1e9:.2f}"
            rows[label].append(f"{100 * len(container) / total:.2f}%, {speeds}")
    print(f"\n{model}\n\n| format | zstd -3 | {' | '.join(LEVELS)} |\n|---|---|---|---|")
    for label, cells in rows.items():
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def ordinary(paths: list[Path]) -> None:
    """Each file's start, with the search for floats and without."""
    found = (file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*"))))
    files = [file for file in found if file.is_file()]
    growths: dict[str, list[int]] = {level: [] for level in LEVELS}
    for file in files:
        with file.open("rb") as opened:
            data = opened.read(ORDINARY_BYTES)
        for level in LEVELS:
            with mock.patch.object(floats, "split", return_value=[]):
                plain = len(packed(data, level))
            growths[level].append(len(packed(data, level)) - plain)
            if growths[level][-1] > 0:
                print(f"{file} grew by {growths[level][-1]} bytes at the level {level}")
    print(f"\n{len(files)} ordinary files\n\n| level | smaller | the same | larger |\n|---|---|---|---|")
    for level, sizes in growths.items():
        print(f"| {level} | {sum(n < 0 for n in sizes)} | {sizes.count(0)} | {sum(n > 0 for n in sizes)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="*", default=[MINILM, models.TUNED], help="Hub ids or safetensors files"
    )
    parser.add_argument(
        "--ordinary", nargs="*", type=Path, default=[], help="files or folders without weights"
    )
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("Each cell is the size, then compress / restore in GB/s of CPU time, on one thread.")
    for model in arguments.models:
        weights(model, arguments.rounds)
    if arguments.ordinary:
        warnings.simplefilter("ignore")  # of files that are compressed already
        ordinary(arguments.ordinary)


if __name__ == "__main__":
    main()
