"""The files that a Hub model lists: which formats they are in, and which of them the cache lacks."""

from pathlib import Path

_FORMATS = {
    "safetensors": (".safetensors",),
    "PyTorch": (".bin", ".pt", ".pth", ".ckpt"),
    "GGUF": (".gguf",),
    "ONNX": (".onnx", ".onnx_data", ".onnx.data"),
    "TensorFlow": (".h5", ".pb", ".tflite"),
    "Flax": (".msgpack",),
    "Rust": (".ot",),
}

Sizes = dict[str, int | None]  # by path within the repository


def bytes_by_format(sizes: Sizes) -> dict[str, int]:
    return {
        label: sum(found)
        for label, suffixes in _FORMATS.items()
        if (found := [size or 0 for name, size in sizes.items() if name.lower().endswith(suffixes)])
    }


def is_compressed(name: str, path: Path) -> bool:
    """Whether the cache has the file of this name only as `hans cache compress` leaves it."""
    return path.name != name.rpartition("/")[2]


def what_is_lacking(files: dict[str, Path], sizes: Sizes) -> str | None:
    """A container that was cut says so when it is opened."""
    absent = [
        name
        for name, size in sizes.items()
        if name not in files
        or not (is_compressed(name, files[name]) or size in (None, files[name].stat().st_size))
    ]
    listing = ", ".join(absent[:3]) + ", ..." * (len(absent) > 3)
    return (
        f"is partial: {len(absent)} of {len(sizes)} files are missing or cut ({listing})" if absent else None
    )
