"""What transformers loads only from plain files. Given tensors instead, it would leave weights out."""

import re
from pathlib import Path
from typing import Any

import transformers

from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.files.folders.members import check_members

ADVICE = "restore the folder with `hans decompress`, and load that with transformers"
_RANK_FILE = re.compile(r"shard-\d{5}-model-\d{5}-of-\d{5}\.safetensors", re.IGNORECASE)


def check_options(options: dict[str, Any]) -> None:
    if options.pop("state_dict", None) is not None:
        raise ParameterError("state_dict= cannot be given with a folder, which holds the weights")
    for name in ("gguf_file", "from_tf", "from_flax"):
        if options.pop(name, None):
            raise ParameterError(f"{name}= is not supported: {ADVICE}")
    if transformers.__version__.startswith("4."):  # these two look for files, even when given tensors
        places = options.get("device_map")
        if isinstance(places, dict) and "disk" in places.values():
            raise ParameterError(f'"disk" in device_map= needs transformers 5; or else {ADVICE}')
        if _is_torchao(options.get("quantization_config")):
            raise ParameterError(f"quantising with torchao needs transformers 5; or else {ADVICE}")


def check_layout(root: Path) -> None:
    check_members(root, [])  # refuses an unfinished folder
    if any(_RANK_FILE.match(file.name) for file in root.iterdir()):
        raise UnsupportedFormatError(f"{root} holds a distributed checkpoint, a part for each rank: {ADVICE}")


def check_quantization(root: Path, config: Any) -> None:
    parts = (config, config.get_text_config(decoder=True))
    if any(_is_torchao(getattr(part, "quantization_config", None)) for part in parts):
        raise UnsupportedFormatError(
            f"{root} was quantised with torchao, whose tensors transformers rebuilds only from plain files: "
            f"{ADVICE}"
        )


def _is_torchao(quantization: Any) -> bool:
    if isinstance(quantization, dict):
        return quantization.get("quant_method") == "torchao"
    return getattr(quantization, "quant_method", None) == "torchao"
