"""Loads a compressed model in transformers, with no decompressed copy on disk."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.results import check_output_size
from hans.files.reading import load_file
from hans.files.records import SUFFIX
from hans.files.sources import PathLike
from hans.files.base import open_base

__all__ = ["from_pretrained"]

_WEIGHT_NAMES = (("model", "safetensors"), ("pytorch_model", "bin"))
# These concern the reading of files, which is done here.
_FILE_OPTIONS = ("use_safetensors", "weights_only")


def from_pretrained(
    folder: PathLike,
    model_class: Any = None,
    *,
    base: PathLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
    **options: Any,
) -> Any:
    """Load the model in a folder that `hans compress` wrote.

    `model_class` is a model class or an Auto class; by default, the architecture that the config names.
    Other keywords, such as `dtype=`, go to transformers. The weights are private memory, not a mapped file.
    """
    root = Path(folder, options.pop("subfolder", ""))
    if not root.is_dir():
        raise ParameterError(f"{root} is not a folder")
    use_safetensors, _ = (options.pop(name, None) for name in _FILE_OPTIONS)
    variant = options.pop("variant", None)
    config, options = _config(root, model_class, options)
    files = _weight_files(root, variant, use_safetensors, getattr(config, "transformers_weights", None))
    concrete = _resolve(model_class, config, root, options.pop("trust_remote_code", None))
    if "generation_config" not in options and concrete.can_generate():
        options["generation_config"] = _generation_config(root)
    weights: dict[str, Any] = {}
    with open_base(base, threads) as opened:  # once, not for each shard
        shared_base: Any = opened
        loaded = 0
        for file, expected in files.items():
            check_output_size(loaded, max_output_size)
            room = None if max_output_size is None else max_output_size - loaded
            shard = load_file(file, "pt", base=shared_base, threads=threads, max_output_size=room)
            loaded += sum(tensor.nbytes for tensor in shard.values())
            weights |= shard
            if absent := [name for name in expected if name not in weights]:
                raise CorruptDataError(f"{file} lacks {min(absent)!r}, which the index lists in it")
    result = concrete.from_pretrained(None, config=config, state_dict=weights, **options)
    model = result[0] if isinstance(result, tuple) else result
    model.name_or_path = model.config.name_or_path = os.fspath(folder)
    return result


def _config(root: Path, model_class: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As in transformers, a keyword that names a config attribute overrides it."""
    config = options.pop("config", None)
    if isinstance(config, transformers.PretrainedConfig):
        return config, options
    if config is None and not (root / "config.json").is_file():
        raise ParameterError(f"{root} has no config.json")
    loading = {
        key: options.pop(key) for key in ("dtype", "torch_dtype", "quantization_config") if key in options
    }
    trust = {"trust_remote_code": options["trust_remote_code"]} if "trust_remote_code" in options else {}
    config_class = getattr(model_class, "config_class", None) or transformers.AutoConfig
    config, unused = config_class.from_pretrained(config or root, return_unused_kwargs=True, **options)
    unused.pop("name_or_path", None)
    return config, {**unused, **loading, **trust}


def _generation_config(root: Path) -> Any:
    if (root / "generation_config.json").is_file():
        return transformers.GenerationConfig.from_pretrained(root)
    if not (root / "config.json").is_file():
        return None
    # Older models keep it in their config.
    return transformers.GenerationConfig.from_pretrained(root, "config.json", _from_model_config=True)


def _resolve(model_class: Any, config: Any, root: Path, trust_remote_code: bool | None) -> Any:
    if model_class is None:
        named = (getattr(transformers, name, None) for name in config.architectures or ())
        remote = (
            getattr(transformers, name)
            for name in getattr(config, "auto_map", ())
            if name.startswith("AutoModelFor")
        )
        model_class = next(filter(None, named), None) or next(remote, transformers.AutoModel)
    if not isinstance(model_class, type) or not hasattr(model_class, "from_pretrained"):
        raise ParameterError(f"model_class must be a model class or an Auto class, not {model_class!r}")
    if issubclass(model_class, transformers.PreTrainedModel):
        return model_class
    # Auto classes refuse a state dict. An empty model, which costs no memory, shows which class they mean.
    trust = {} if trust_remote_code is None else {"trust_remote_code": trust_remote_code}
    config.name_or_path = os.fspath(root)
    with torch.device("meta"):
        return type(model_class.from_config(copy.deepcopy(config), **trust))  # type: ignore[attr-defined]


def _weight_files(
    root: Path, variant: str | None, use_safetensors: bool | None, named: str | None
) -> dict[Path, set[str]]:
    """Each file, with the tensors that an index says it holds."""
    if named:
        file = _find_inside(root, named, root / "config.json")
        return _shards(file) if named.endswith(".json") else {file: set()}
    infix = f".{variant}" if variant else ""
    for stem, extension in _WEIGHT_NAMES:
        if use_safetensors not in (None, extension == "safetensors"):
            continue
        if single := _find(root / f"{stem}{infix}.{extension}"):
            return {single: set()}
        index = root / f"{stem}.{extension}.index{infix}.json"
        if index.is_file():
            return _shards(index)
    raise ParameterError(
        f"{root} has no model{infix}.safetensors or pytorch_model{infix}.bin, whole or in shards"
    )


def _shards(index: Path) -> dict[Path, set[str]]:
    try:
        places = dict(
            json.loads(index.read_bytes())["weight_map"]
        )  # as bytes, so that a BOM or UTF-16 is read
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        cause = 'it has no "weight_map"' if isinstance(error, KeyError) else error
        raise CorruptDataError(f"{index} is not a valid index of shards: {cause}") from error
    shards: dict[Path, set[str]] = {}
    for tensor, name in places.items():
        shards.setdefault(_find_inside(index.parent, name, index), set()).add(tensor)
    return shards


def _find_inside(folder: Path, name: Any, named_in: Path) -> Path:
    is_inside = isinstance(name, str) and not os.path.isabs(name) and ".." not in Path(name).parts
    if not is_inside or not (file := _find(folder / name)):
        raise CorruptDataError(f"{named_in} names the file {name!r}, which is not in its folder")
    return file


def _find(plain: Path) -> Path | None:
    return next((path for path in (Path(f"{plain}{SUFFIX}"), plain) if path.is_file()), None)
