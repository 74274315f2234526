"""Takes a real model through the command line and back, checks every byte, and compares with zstd."""

import filecmp
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import hans
from benchmarks.models import TUNED, load, weights_path


def run_hans(folder: str, *arguments: object) -> None:
    print("\n$ hans", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "hans", *map(str, arguments)], check=True, cwd=folder)


def generate(path: Path) -> None:
    rng, packed = np.random.default_rng(0), path.with_name("generated")
    layers = {f"layer{i}": rng.normal(0, 0.02, (1536, 576)).astype(ml_dtypes.bfloat16) for i in range(60)}
    hans.save_file(layers, packed)
    hans.decompress_file(packed, path)


def main(folder: str) -> None:
    model = Path(folder, "model.safetensors")
    try:
        model.symlink_to(weights_path(TUNED))
        label = TUNED
    except Exception as error:  # the Hub client's errors have no common base
        print(f"Could not download {TUNED} ({type(error).__name__}), so these are GENERATED weights.")
        model, label = model.with_name("generated.safetensors"), "generated weights, not a real model"
        generate(model)
    print(f"Model: {label}")
    run_hans(folder, "compress", model.name)
    run_hans(folder, "decompress", f"{model.name}.hans", "-o", "restored.safetensors")
    if not filecmp.cmp(model, model.with_name("restored.safetensors"), shallow=False):
        sys.exit("The restored file differs from the original.")
    tensors = load(str(model))
    if any(hans.decompress(hans.compress(x)).tobytes() != x.tobytes() for x in tensors.values()):
        sys.exit("A tensor differs after its round trip.")
    print(f"\nThe file, and each of its {len(tensors)} tensors by itself, came back bit for bit.")
    run_hans(folder, "bench", model.name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
