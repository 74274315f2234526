"""A folder's config, its model class and its settings for generation, as transformers chooses them."""

import copy
import os
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

from hans.core.errors import ParameterError


def read_config(root: Path, model_class: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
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


def read_generation_config(root: Path) -> Any:
    if (root / "generation_config.json").is_file():
        return transformers.GenerationConfig.from_pretrained(root)
    if not (root / "config.json").is_file():
        return None
    # Older models keep it in their config.
    return transformers.GenerationConfig.from_pretrained(root, "config.json", _from_model_config=True)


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


def adopt_custom_generate(model: Any, root: Path) -> None:
    """Runs the folder's code, so the caller must have passed `trust_remote_code=True`."""
    if (root / "custom_generate" / "generate.py").is_file():
        generate = model.load_custom_generate(os.fspath(root), trust_remote_code=True)
        model.generate = partial(generate, model=model)
