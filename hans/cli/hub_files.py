"""The files that a Hub model lists: which formats they are in, and which of them a folder lacks."""

import warnings
from pathlib import Path

from hans.cli.display import human

_FORMATS = {
    "safetensors": (".safetensors",),
    "PyTorch": (".bin", ".pt", ".pth", ".ckpt"),
    "GGUF": (".gguf",),
    "ONNX": (".onnx", ".onnx_data", ".onnx.data"),
    "TensorFlow": (".h5", ".pb", ".tflite"),
    "Flax": (".msgpack",),
    "Rust": (".ot",),
}
_MINOR_SHARE = 0.01  # training_args.bin is no second copy of the weights

Sizes = dict[str, int | None]  # by path within the repository


def bytes_by_format(sizes: Sizes) -> dict[str, int]:
    return {
        label: sum(found)
        for label, suffixes in _FORMATS.items()
        if (found := [size or 0 for name, size in sizes.items() if name.lower().endswith(suffixes)])
    }


def point_out_formats(model: str, sizes: Sizes) -> None:
    totals = bytes_by_format(sizes)
    least = _MINOR_SHARE * max(totals.values(), default=0)
    major = [f"{label}, {human(size)}" for label, size in totals.items() if size >= least]
    if len(major) > 1:
        warnings.warn(
            f"{model} has weights in several formats ({'; '.join(major)}), and all will be fetched."
            " --include and --exclude choose among them, as in --include '*.safetensors' --include '*.json'",
            stacklevel=2,
        )


def files_in(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def what_is_lacking(folder: Path, sizes: Sizes) -> str | None:
    absent = [
        name
        for name, size in sizes.items()
        if not (folder / name).is_file() or size not in (None, (folder / name).stat().st_size)
    ]
    listing = ", ".join(absent[:3]) + ", ..." * (len(absent) > 3)
    return (
        f"is partial: {len(absent)} of {len(sizes)} files are missing or cut ({listing})" if absent else None
    )
