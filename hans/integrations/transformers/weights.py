"""Finds the files that transformers would read a model's weights from, and reads them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.results import check_output_size
from hans.files.base import open_base
from hans.files.reading import load_file
from hans.files.records import SUFFIX
from hans.files.sources import PathLike

_WEIGHT_NAMES = (("model", "safetensors"), ("pytorch_model", "bin"))


@dataclass
class WeightFiles:
    listed: dict[Path, set[str]]  # each file, with the tensors that an index says it holds
    dtype: torch.dtype | None = None  # if an index gives one

    def load(self, base: PathLike | None, threads: int | None, max_output_size: int | None) -> dict[str, Any]:
        weights: dict[str, Any] = {}
        loaded = 0
        with open_base(base, threads) as opened:  # once, not for each shard
            shared_base: Any = opened
            for file in self.listed:
                check_output_size(loaded, max_output_size)
                room = None if max_output_size is None else max_output_size - loaded
                shard = load_file(file, "pt", base=shared_base, threads=threads, max_output_size=room)
                loaded += sum(tensor.nbytes for tensor in shard.values())
                # safetensors sorts the names, and the first float gives its dtype to a model that has none.
                is_sorted = ".safetensors" in file.name.lower()
                weights |= {name: shard[name] for name in sorted(shard)} if is_sorted else shard
        for file, expected in self.listed.items():
            if absent := expected - weights.keys():
                raise CorruptDataError(f"{file} lacks {min(absent)!r}, which the index lists in it")
        return weights


def find_weights(root: Path, config: Any, variant: str | None, use_safetensors: bool | None) -> WeightFiles:
    if named := getattr(config, "transformers_weights", None):
        file = _find_inside(root, named, root / "config.json")
        files = _shards(file) if named.endswith(".json") else WeightFiles({file: set()})
    else:
        files = _by_usual_names(root, variant, use_safetensors)
    for name in getattr(type(config), "extra_files", ()):  # such as a head that is published on its own
        if extra := _find(root / name):
            files.listed.setdefault(extra, set())
    return files


def _by_usual_names(root: Path, variant: str | None, use_safetensors: bool | None) -> WeightFiles:
    infix = f".{variant}" if variant else ""
    for stem, extension in _WEIGHT_NAMES:
        if use_safetensors not in (None, extension == "safetensors"):
            continue
        if single := _find(root / f"{stem}{infix}.{extension}"):
            return WeightFiles({single: set()})
        if index := _find(root / f"{stem}.{extension}.index{infix}.json"):
            return _shards(index)
    raise ParameterError(
        f"{root} has no model{infix}.safetensors or pytorch_model{infix}.bin, whole or in shards"
    )


def _shards(index: Path) -> WeightFiles:
    try:
        content = json.loads(index.read_bytes())  # as bytes, so that a BOM or UTF-16 is read
        places = dict(content["weight_map"])
        dtype = getattr(torch, dict(content.get("metadata") or {}).get("dtype") or "", None)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = 'it has no "weight_map"' if isinstance(error, KeyError) else error
        raise CorruptDataError(f"{index} is not a valid index of shards: {cause}") from error
    if not places:
        raise CorruptDataError(f'{index} is not a valid index of shards: its "weight_map" is empty')
    by_name: dict[str, set[str]] = {}
    for tensor, name in places.items():
        by_name.setdefault(str(name), set()).add(tensor)
    # In transformers' order: where two files hold one tensor, the last has the say.
    listed: dict[Path, set[str]] = {}
    for name in sorted(by_name):
        listed.setdefault(_find_inside(index.parent, name, index), set()).update(by_name[name])
    return WeightFiles(listed, dtype if isinstance(dtype, torch.dtype) else None)


def _find_inside(folder: Path, name: Any, named_in: Path) -> Path:
    is_inside = isinstance(name, str) and not os.path.isabs(name) and ".." not in Path(name).parts
    if not is_inside or not (file := _find(folder / name)):
        raise CorruptDataError(f"{named_in} names the file {name!r}, which is not in its folder")
    return file


def _find(plain: Path) -> Path | None:
    return next((path for path in (Path(f"{plain}{SUFFIX}"), plain) if path.is_file()), None)
