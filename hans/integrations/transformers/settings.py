"""A folder's config, its model class and its settings for generation, as transformers chooses them."""

import copy
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from hans.core.errors import ParameterError
from hans.files.folders.members import find_member


def read_config(root: Path, model_class: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """As in transformers, a keyword that names a config attribute overrides it."""
    config = options.pop("config", None)
    if isinstance(config, transformers.PretrainedConfig):
        return config, options
    if config is None:
        if not (file := find_member(root, "config.json")):
            raise ParameterError(f"{root} has no config.json")
        config = root if file == root / "config.json" else file  # a model's own code is found by its folder
    loading = {
        key: options.pop(key) for key in ("dtype", "torch_dtype", "quantization_config") if key in options
    }
    trust = {"trust_remote_code": options["trust_remote_code"]} if "trust_remote_code" in options else {}
    config_class = getattr(model_class, "config_class", None) or transformers.AutoConfig
    config, unused = config_class.from_pretrained(config, return_unused_kwargs=True, **options)
    unused.pop("name_or_path", None)
    return config, {**unused, **loading, **trust}


def read_generation_config(root: Path) -> Any:
    if file := find_member(root, "generation_config.json"):
        return transformers.GenerationConfig.from_pretrained(file.parent, file.name)
    if file := find_member(root, "config.json"):  # older models keep it there
        return transformers.GenerationConfig.from_pretrained(file.parent, file.name, _from_model_config=True)
    return None


def resolve_class(
    model_class: Any, config: Any, root: Path, trust_remote_code: bool | None
) -> tuple[Any, Any]:
    """The concrete class, and the config, or the part of it, that this class takes."""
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
        return model_class, config
    # Auto classes refuse a state dict. An empty model, which costs no memory, shows which class they mean.
    trust = {} if trust_remote_code is None else {"trust_remote_code": trust_remote_code}
    config.name_or_path = os.fspath(root)
    with torch.device("meta"):
        concrete = type(model_class.from_config(copy.deepcopy(config), **trust))  # type: ignore[attr-defined]
    text_class = config.sub_configs.get("text_config")
    if text_class is None or getattr(concrete, "config_class", None) is not text_class:
        return concrete, config
    text_config = copy.deepcopy(config.get_text_config())  # the language model of a multimodal one
    if (quantization := getattr(config, "quantization_config", None)) is not None:
        text_config.quantization_config = quantization
    return concrete, text_config


def finish_generation(model: Any, saved: Any, root: Path, is_trusted: bool) -> None:
    """What transformers does only when it reads the settings for generation itself."""
    # The model's copy of the settings loses this, and version 4 needs it to generate.
    if hasattr(saved, "_original_object_hash"):
        model.generation_config._original_object_hash = saved._original_object_hash
    if is_trusted and find_member(root, "custom_generate/generate.py"):
        generate = model.load_custom_generate(os.fspath(root), trust_remote_code=True)
        model.generate = partial(generate, model=model)
