"""Quantised GGUF files, alone and from their original: python -m benchmarks.quantised

It needs llama.cpp's llama-quantize, which conda-forge has. The K types need rows of a multiple of 256 values,
which most of the small model's are not, so they are measured on one layer of the larger one too.
"""

import argparse
import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zstandard
from huggingface_hub import hf_hub_download

import hans
from benchmarks import gguf_models, models
from benchmarks.timing import ram_folder
from hans.files.container.in_place import Container
from hans.files.io.sources import open_source

LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# The model, the layers and the rows of its vocabulary that are kept, and the types.
CASES = [
    (models.TUNED, None, None, ["Q8_0", "Q4_0", "Q5_0", "Q4_K"]),
    (LARGER, 1, 4096, ["Q4_K", "Q5_K", "Q6_K"]),
]


def folder_of(model: str) -> Path:
    for name in ("config.json", "tokenizer.json"):
        hf_hub_download(model, name)
    return models.weights_path(model).parent


def best_seconds(call: Callable[[], Any], rounds: int) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def share_of_type(stored: bytes, kind: str) -> float:
    """llama.cpp gives some of a file's tensors another type, and its header has the tokenizer."""
    container = Container(open_source(io.BytesIO(stored)), None, 1)
    tensors = [each for each in container.contents.tensors if each.declared and each.declared[0] == kind]
    return sum(container.stored_size(x.offset, x.end) for x in tensors) / sum(x.nbytes for x in tensors)


def cells(path: Path, kind: str, base: Path | None, level: str, rounds: int, scratch: Path) -> list[str]:
    stored, restored, size = scratch / "stored", scratch / "restored", path.stat().st_size
    options: dict[str, Any] = {"base": base, "threads": 1, "overwrite": True}
    packing = best_seconds(lambda: hans.compress_file(path, stored, level=level, **options), rounds)
    restoring = best_seconds(lambda: hans.decompress_file(stored, restored, **options), rounds)
    if restored.read_bytes() != path.read_bytes():
        raise AssertionError(f"{path} was not restored")
    data = stored.read_bytes()
    return [
        f"{len(data) / size:.2%} ({share_of_type(data, kind):.2%})",
        f"{size / packing / 1e9:.2f} / {size / restoring / 1e9:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="llama-quantize")
    parser.add_argument("--level", default="small")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the GGUF files for the next run")
    arguments = parser.parse_args()
    print("Targets for Q8_0, Q4_0 and Q4_K: 93.5%, 90% and 95% alone; 6%, 9% and 12% from the original.")
    print("Sizes are of the file, and in brackets of its tensors of that type.")
    print("Speeds are to compress / restore, in GB/s of the quantised file, on one thread.\n")
    columns = "model", "type", "zstd -3", "alone", "speed", "from the original", "speed"
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    with tempfile.TemporaryDirectory(dir=ram_folder()) as scratch:
        for model, layers, rows, kinds in CASES:
            folder = (arguments.keep or Path(scratch)) / Path(model).name
            folder.mkdir(parents=True, exist_ok=True)
            if not (original := folder / "BF16.gguf").exists():
                gguf_models.write_original(folder_of(model), original, layers, rows)
            for kind in kinds:
                if not (path := folder / f"{kind}.gguf").exists():
                    gguf_models.quantise(arguments.program, original, path, kind)
                zstd = len(zstandard.compress(path.read_bytes(), 3)) / path.stat().st_size
                row = [folder.name + ", one layer" * bool(layers), kind, f"{zstd:.2%}"]
                for base in (None, original):
                    row += cells(path, kind, base, arguments.level, arguments.rounds, Path(scratch))
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
