"""The functions of safetensors.torch, with their signatures, on compressed files."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import torch

from hans.files import reading, saving
from hans.files.container.base_links import BaseLike
from hans.files.io.sources import PathOrFile
from hans.files.io.urls import StorageOptions

Tensors = Mapping[str, torch.Tensor]
Metadata = Mapping[str, str] | None


def save(
    tensors: Tensors,
    metadata: Metadata = None,
    *,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
) -> bytes:
    """The bytes that `save_file` would write."""
    return saving.save(tensors, metadata, level=level, base=base, threads=threads)


def save_file(
    tensors: Tensors,
    filename: PathOrFile,
    metadata: Metadata = None,
    *,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
) -> None:
    """Tensors may have any strides, and may share memory."""
    saving.save_file(tensors, filename, metadata, level=level, base=base, threads=threads)


def save_model(
    model: torch.nn.Module,
    filename: PathOrFile,
    metadata: Metadata = None,
    force_contiguous: bool = True,
    *,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
) -> None:
    """Of tied weights one is saved, and the metadata maps the other names to it.

    `force_contiguous` changes nothing, since any strides can be saved.
    """
    state = model.state_dict()
    dropped = _covered(state, ())
    if dropped and (metadata is None or isinstance(metadata, Mapping)):
        metadata = {**dropped, **(metadata or {})}
    kept = {name: tensor for name, tensor in state.items() if name not in dropped}
    save_file(kept, filename, metadata, level=level, base=base, threads=threads)


def load(
    data: bytes,
    *,
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> dict[str, torch.Tensor]:
    """The tensors in a file's bytes, compressed or plain."""
    return reading.load(data, "pt", base=base, threads=threads, max_output_size=max_output_size)


def load_file(
    filename: PathOrFile,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, torch.Tensor]:
    """The tensors of a file, compressed or plain, on any of torch's devices."""
    return reading.load_file(
        filename,
        "pt",
        device,
        backend=backend,
        base=base,
        threads=threads,
        max_output_size=max_output_size,
        storage_options=storage_options,
    )


def load_model(
    model: torch.nn.Module,
    filename: PathOrFile,
    strict: bool = True,
    device: Any = "cpu",
    *,
    backend: str = "mmap",
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
    storage_options: StorageOptions = None,
) -> tuple[set[str], list[str]]:
    """Returns the names that the file lacks, and those that the model has no place for.

    With `strict`, any of either is a RuntimeError. A second value for a tied weight has no place.
    """
    loaded = load_file(
        filename,
        device,
        backend=backend,
        base=base,
        threads=threads,
        max_output_size=max_output_size,
        storage_options=storage_options,
    )
    covered = _covered(model.state_dict(), loaded)
    outcome = model.load_state_dict(loaded, strict=False)
    lacking = set(outcome.missing_keys) - covered.keys()
    unexpected = [*outcome.unexpected_keys, *(name for name in covered if name in loaded)]
    if strict and (lacking or unexpected):
        findings = [
            f"{kind} key(s) in state_dict: " + ", ".join(f'"{name}"' for name in sorted(names))
            for kind, names in (("Missing", lacking), ("Unexpected", unexpected))
            if names
        ]
        raise RuntimeError(
            "\n    ".join([f"Error(s) in loading state_dict for {type(model).__name__}:", *findings])
        )
    return lacking, unexpected


def _covered(state: Mapping[str, Any], preferred: Collection[str]) -> dict[str, str]:
    """For each tensor that another holds in full, the name of that other, which spans their storage."""
    sharers = defaultdict(list)
    for name, tensor in sorted(state.items()):
        is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
        if is_dense and tensor.numel() and (address := tensor.untyped_storage().data_ptr()):
            sharers[tensor.device, address, tensor.untyped_storage().nbytes()].append(name)
    covered: dict[str, str] = {}
    for names in sharers.values():
        if whole := [name for name in names if _spans_its_storage(state[name])]:
            holder = min(whole, key=lambda name: name not in preferred)
            covered |= {name: holder for name in names if name != holder}
        else:  # slices of one buffer, of which only the very same ones repeat each other
            firsts: dict[object, str] = {}
            for name in sorted(names, key=lambda name: name not in preferred):
                view = state[name]
                holder = firsts.setdefault((view.data_ptr(), view.dtype, view.shape, view.stride()), name)
                covered |= {name: holder} if holder != name else {}
    return covered


def _spans_its_storage(tensor: torch.Tensor) -> bool:
    """An expanded view may be as large as its storage, and still leave some of it out."""
    by_stride = tensor.permute(sorted(range(tensor.ndim), key=lambda axis: -tensor.stride()[axis]))
    return by_stride.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
