"""PEFT adapters, found and applied as transformers does it."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers
from transformers.utils import import_utils

from hans.core.errors import CorruptDataError, ParameterError, UnsupportedFormatError
from hans.files.container.records import SUFFIX
from hans.files.folders.members import check_members, find_member, is_listed, missing_member
from hans.files.io.sources import PathLike
from hans.integrations.transformers import lazy
from hans.integrations.transformers.weights import WeightFiles

_CONFIG = "adapter_config.json"


@dataclass
class Adapter:
    name: str
    config: Any
    files: WeightFiles

    def model_source(self) -> str:
        """The model that it was trained on, which may since have been compressed beside its old place."""
        if not (named := self.config.base_model_name_or_path):
            raise ParameterError(f"{self.files.root} holds a PEFT adapter that names no model, and no model")
        packed = Path(named.rstrip("/") + SUFFIX)
        return str(packed if packed.is_dir() and not Path(named).is_dir() else named)

    def apply(self, model: Any, options: dict[str, Any], *reading: Any) -> dict[str, Any] | None:
        """Returns transformers' report, if it gives one. `reading` is for WeightFiles.open."""
        is_old = transformers.__version__.startswith("4.")
        extras = {} if is_old else {"ignore_mismatched_sizes": options.get("ignore_mismatched_sizes", False)}
        with self.files.open(*reading) as weights:
            report = model.load_adapter(
                adapter_name=self.name,
                peft_config=self.config,
                adapter_state_dict=lazy.state_dict_for(type(model), weights),
                **extras,
            )
        return None if report is None else dict(report.to_dict())


def find_adapter(folder: PathLike, root: Path, options: dict[str, Any]) -> Adapter | None:
    """Takes the adapter's keywords out of `options`. `root` is the folder, or its `subfolder=`."""
    keywords, name = options.pop("adapter_kwargs", None) or {}, options.pop("adapter_name", "default")
    if "_adapter_model_path" in keywords:
        raise ParameterError("adapter_kwargs= cannot name another folder: give the adapter's as the source")
    place = Path(folder, keywords["subfolder"] or "") if "subfolder" in keywords else root
    if not (file := find_member(place, _CONFIG)):
        if is_listed(place, _CONFIG) and _find_weights(place, None):
            warnings.warn(f"{missing_member(place / _CONFIG)}; the adapter is left out", stacklevel=4)
        if place != root:
            raise ParameterError(f"adapter_kwargs= names {place}, which has no {_CONFIG}")
        return None
    if not import_utils.is_peft_available():
        if place != root or not find_member(root, "config.json"):
            raise UnsupportedFormatError(f"{place} holds a PEFT adapter, which needs `pip install peft`")
        # Without peft, transformers too loads the model alone.
        warnings.warn(f"the PEFT adapter in {place} is left out, as peft is not installed", stacklevel=4)
        return None
    if not (found := _find_weights(place, options.get("use_safetensors"))):
        raise CorruptDataError(
            f"{place} has a PEFT adapter's config, but no adapter_model.safetensors or .bin"
        )
    check_members(place, [path.relative_to(place).as_posix() for path in found.values()])
    return Adapter(name, _read_config(file), WeightFiles(place, found))


def _find_weights(place: Path, use_safetensors: bool | None) -> dict[str, Path]:
    names = ["adapter_model.safetensors", "adapter_model.bin"]
    for name in reversed(names) if use_safetensors is False else names:
        if file := find_member(place, name):
            return {name: file}
    return {}


def _read_config(file: Path) -> Any:
    import peft

    try:
        return peft.PeftConfig.from_peft_type(**json.loads(file.read_bytes()))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise CorruptDataError(f"{file} is not a valid config of a PEFT adapter: {error}") from error
