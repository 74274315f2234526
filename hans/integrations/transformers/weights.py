"""Finds the files that transformers would read a model's weights from, and reads them."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.results import check_output_size
from hans.files.container.base import open_base
from hans.files.container.base_links import BaseLike
from hans.files.container.batches import Options
from hans.files.folders.members import check_members, find_member, is_listed, missing_member
from hans.files.folders.names import find_entry
from hans.files.reading import safe_open
from hans.files.transfer import Settings
from hans.integrations.transformers.later_saves import check_twin, is_compressed, two_models
from hans.integrations.transformers.lazy import LazyTensor

_WEIGHT_NAMES = (("model", "safetensors"), ("pytorch_model", "bin"))


@dataclass
class WeightFiles:
    root: Path
    paths: dict[str, Path]  # by original name, in the order of loading
    promised: dict[str, str] = field(default_factory=dict)  # each tensor in an index, with its file's name
    dtype: torch.dtype | None = None  # if an index gives one

    @contextmanager
    def open(
        self, base: BaseLike | None, threads: int | None, max_output_size: int | None
    ) -> Iterator[dict[str, LazyTensor]]:
        """Nothing is decoded yet. The tensors can be read until the block ends."""
        weights: dict[str, LazyTensor] = {}
        total = 0
        with ExitStack() as cleanup:
            # Once, not for each shard.
            opened: Any = cleanup.enter_context(open_base(base, threads, delta=self.root))
            for name, path in self.paths.items():
                file = safe_open(path, "pt", base=opened, threads=threads, max_output_size=max_output_size)
                cleanup.enter_context(file)
                # safetensors sorts the names, and the first float gives its dtype to a model that has none.
                keys = file.keys() if name.endswith(".safetensors") else file.offset_keys()
                shard = {key: LazyTensor(file, key) for key in keys}
                total += sum(tensor.nbytes for tensor in shard.values())
                check_output_size(total, max_output_size)
                try:
                    check_twin(self.root, name, path, Settings(base=opened, options=Options(threads)))
                except ParameterError:
                    for key in keys:  # reading has the better errors for a wrong base or for damage
                        file.get_tensor(key)
                    raise
                weights |= shard
            if absent := sorted(self.promised.keys() - weights.keys()):
                path = self.paths[self.promised[absent[0]]]
                raise CorruptDataError(f"{path} lacks {absent[0]!r}, which the index lists in it")
            yield weights


def find_weights(root: Path, config: Any, variant: str | None, use_safetensors: bool | None) -> WeightFiles:
    """They are checked against the folder's manifest."""
    if named := getattr(config, "transformers_weights", None):
        file = _find_inside(root, named, root / "config.json")
        files = _named(root, named, file)
    else:
        files = _by_usual_names(root, variant, use_safetensors)
    for name in getattr(type(config), "extra_files", ()):  # such as a head that is published on its own
        if extra := find_member(root, name):
            files.paths.setdefault(name, extra)
        elif is_listed(root, name):
            raise missing_member(root / name)
    check_members(root, [file.relative_to(root).as_posix() for file in files.paths.values()])
    return files


def _by_usual_names(root: Path, variant: str | None, use_safetensors: bool | None) -> WeightFiles:
    infix = f".{variant}" if variant else ""
    lost: list[Path] = []
    names = [
        name
        for stem, extension in _WEIGHT_NAMES
        if use_safetensors in (None, extension == "safetensors")
        for name in (f"{stem}{infix}.{extension}", f"{stem}.{extension}.index{infix}.json")
    ]
    for number, name in enumerate(names):
        if file := find_member(root, name):
            if lost:  # of a model in two formats, people remove one to save room
                warnings.warn(f"{missing_member(lost[0])}; {name} is loaded instead", stacklevel=5)
            files = _named(root, name, file)
            _check_rivals(files, name, names[number + 1 :])
            return files
        if is_listed(root, name):
            lost.append(root / name)
    if lost:
        raise missing_member(lost[0])
    raise ParameterError(
        f"{root} has no model{infix}.safetensors or pytorch_model{infix}.bin, whole or in shards"
    )


def _named(root: Path, name: str, file: Path) -> WeightFiles:
    return _shards(root, file) if name.endswith(".json") else WeightFiles(root, {name: file})


def _check_rivals(files: WeightFiles, chosen: str, others: list[str]) -> None:
    """Plain weights under another of the usual names were saved after the compressed ones.

    Not so those of another format where there is no manifest: files may have been compressed one by one.
    """
    root, compressed = files.root, next(filter(is_compressed, files.paths.values()), None)
    for name in others:
        is_suspect = name.partition(".")[0] == chosen.partition(".")[0] or is_listed(root, chosen)
        if compressed and is_suspect and (file := find_member(root, name)):
            try:
                rivals = _named(root, name, file).paths
            except CorruptDataError:  # an index that has outlived its shards
                continue
            for rival, path in rivals.items():
                plain = find_entry(root, rival)
                if plain and (plain == path or is_listed(root, rival)) and rival not in files.paths:
                    raise two_models(compressed, plain)


def _shards(root: Path, index: Path) -> WeightFiles:
    try:
        content = json.loads(index.read_bytes())  # as bytes, so that a BOM or UTF-16 is read
        places = dict(content["weight_map"])
        # As in transformers: of two files with one tensor, the last wins.
        names = sorted(set(places.values()))
        dtype = getattr(torch, dict(content.get("metadata") or {}).get("dtype") or "", None)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = 'it has no "weight_map"' if isinstance(error, KeyError) else error
        raise CorruptDataError(f"{index} is not a valid index of shards: {cause}") from error
    if not places:
        raise CorruptDataError(f'{index} is not a valid index of shards: its "weight_map" is empty')
    paths = {name: _find_inside(root, name, index) for name in names}
    return WeightFiles(root, paths, places, dtype if isinstance(dtype, torch.dtype) else None)


def _find_inside(folder: Path, name: Any, named_in: Path) -> Path:
    is_inside = isinstance(name, str) and not os.path.isabs(name) and ".." not in Path(name).parts
    if not is_inside or not (file := find_member(folder, name)):
        raise CorruptDataError(f"{named_in} names the file {name!r}, which is not in its folder")
    return file
