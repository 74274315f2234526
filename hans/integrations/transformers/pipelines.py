"""Pipelines and models of diffusers, which reads only from a path."""

import importlib.util
import json
import os
from pathlib import Path
from typing import Any

from hans.core.errors import CorruptDataError, ParameterError, UnsupportedFormatError
from hans.core.results import check_output_size
from hans.files.container.base_links import BaseLike
from hans.files.folders.members import find_member
from hans.files.restoring import original_size, restored
from hans.integrations.transformers.checkpoint_folders import containers


def diffusers_class(root: Path, model_class: Any) -> Any:
    """The class of diffusers that loads the folder, or None if it is for transformers."""
    if model_class is not None:
        packages = {parent.__module__.partition(".")[0] for parent in getattr(model_class, "__mro__", ())}
        return model_class if "diffusers" in packages else None
    config = find_member(root, "config.json")
    if config and b'"_diffusers_version"' in config.read_bytes():
        name = _class_name(config)
    elif not config and find_member(root, "model_index.json"):
        name = "DiffusionPipeline"
    else:
        return None
    if not importlib.util.find_spec("diffusers"):
        raise UnsupportedFormatError(f"{root} was saved by diffusers, and needs `pip install diffusers`")
    if not hasattr(found := getattr(importlib.import_module("diffusers"), name, None), "from_pretrained"):
        raise ParameterError(f"diffusers has no {name}, which {config} names: give model_class=")
    return found


def load(
    model_class: Any,
    root: Path,
    options: dict[str, Any],
    base: BaseLike | None,
    threads: int | None,
    max_output_size: int | None,
) -> Any:
    if max_output_size is not None:
        check_output_size(sum(map(original_size, containers(root))), max_output_size)
    with restored(root, base=base, threads=threads) as path:
        loaded = model_class.from_pretrained(os.fspath(path), **options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded  # with output_loading_info=True
    if hasattr(model, "register_to_config"):
        model.register_to_config(_name_or_path=os.fspath(root))
    return loaded


def _class_name(config: Path) -> str:
    try:
        return str(json.loads(config.read_bytes())["_class_name"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CorruptDataError(f"{config} is not a valid config of diffusers: {error}") from error
