"""A CheckpointIO that keeps Lightning's checkpoints compressed."""

import importlib
import importlib.util
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import IO, Any, cast

import fsspec
import torch
from fsspec.implementations.local import LocalFileSystem

from hans.codec import check_level
from hans.core.errors import ParameterError
from hans.files import opening
from hans.files.container.base import open_base
from hans.files.container.base_links import PathChain, absolute_paths
from hans.files.container.records import is_container
from hans.files.io.sources import PathLike, open_source

__all__ = ["CompressedCheckpointIO"]


class CompressedCheckpointIO:
    """`Trainer(plugins=[CompressedCheckpointIO()])`, or the same for Fabric.

    Files keep the names that Lightning gives them, since it finds and rotates them by those. `base` is a
    model or a checkpoint that stays, and whose tensors have the same names.
    """

    def __init__(
        self, *, level: str = "fast", base: PathChain | None = None, threads: int | None = None
    ) -> None:
        self._level, self._threads = check_level(level), threads
        self._base = absolute_paths(base)
        with open_base(self._base, threads):  # a bad base is refused now, and not hours later
            pass

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None
    ) -> None:
        """The file appears whole, or not at all. `storage_options` are fsspec's, for a URL."""
        system, name = fsspec.url_to_fs(os.fspath(path), **(storage_options or {}))
        if isinstance(system, LocalFileSystem) and self._is_base(name):
            raise ParameterError(f"{path} is the base of other checkpoints, so it cannot be saved over")
        system.makedirs(os.path.dirname(name), exist_ok=True)
        options: dict[str, Any] = {"level": self._level, "base": self._base, "threads": self._threads}
        with ExitStack() as stack:
            target = name
            if not isinstance(system, LocalFileSystem):
                stack.enter_context(system.transaction)
                target = stack.enter_context(system.open(name, "wb"))
            torch.save(checkpoint, stack.enter_context(opening.open(target, "wb", **options)))

    def load_checkpoint(
        self, path: PathLike, map_location: Callable[..., Any] | None = None, weights_only: bool | None = None
    ) -> Any:
        """A plain checkpoint is read too. `weights_only` is torch.load's, and tensors come to the CPU."""
        options: dict[str, Any] = {"map_location": map_location or "cpu", "weights_only": weights_only}
        with fsspec.open(os.fspath(path), "rb", expand=False) as file:
            with open_source(file) as source:
                is_compressed = is_container(source)
            file.seek(0)
            if not is_compressed:
                return torch.load(file, **options)
            with opening.open(file, "rb", base=self._base, threads=self._threads) as plain:
                return torch.load(cast(IO[bytes], plain), **options)

    def remove_checkpoint(self, path: PathLike) -> None:
        system, name = fsspec.url_to_fs(os.fspath(path))
        if isinstance(system, LocalFileSystem) and self._is_base(name):
            warnings.warn(f"{path} is kept, as it is the base of other checkpoints", stacklevel=2)
        elif system.exists(name):
            system.rm(name, recursive=True)

    def teardown(self) -> None:
        """Nothing is held between calls."""

    def _is_base(self, name: str) -> bool:
        with open_base(self._base, self._threads) as base:
            return bool(base and base.depends_on(name))


# Lightning is published as `lightning` and as `pytorch_lightning`, each with a CheckpointIO of its own.
for _package in ("lightning.fabric", "lightning_fabric"):
    if importlib.util.find_spec(_package.partition(".")[0]):
        importlib.import_module(f"{_package}.plugins").CheckpointIO.register(CompressedCheckpointIO)
