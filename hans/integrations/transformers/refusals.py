"""What transformers loads only from plain files. Given tensors instead, it would leave weights out."""

import re
import warnings
from pathlib import Path
from typing import Any

from transformers.utils import import_utils

from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.files.folders import check_members, find_member

ADVICE = "restore the folder with `hans decompress`, and load that with transformers"
_RANK_FILE = re.compile(r"shard-\d{5}-model-\d{5}-of-\d{5}\.safetensors", re.IGNORECASE)


def check_options(options: dict[str, Any]) -> None:
    if options.pop("state_dict", None) is not None:
        raise ParameterError("state_dict= cannot be given with a folder, which holds the weights")
    for name in ("gguf_file", "from_tf", "from_flax"):
        if options.pop(name, None):
            raise ParameterError(f"{name}= is not supported: {ADVICE}")
    if (options.get("adapter_kwargs") or {}).keys() & {"subfolder", "_adapter_model_path"}:
        raise ParameterError(f"adapter_kwargs= names a PEFT adapter, which hans cannot apply: {ADVICE}")


def check_layout(root: Path) -> None:
    check_members(root, [])  # refuses an unfinished folder
    if find_member(root, "adapter_config.json"):
        if import_utils.is_peft_available() or not find_member(root, "config.json"):
            raise UnsupportedFormatError(f"{root} holds a PEFT adapter, which hans cannot apply: {ADVICE}")
        # Without peft, transformers too loads the model alone.
        warnings.warn(f"the PEFT adapter in {root} is left out, as peft is not installed", stacklevel=3)
    if any(_RANK_FILE.match(file.name) for file in root.iterdir()):
        raise UnsupportedFormatError(f"{root} holds a distributed checkpoint, a part for each rank: {ADVICE}")


def check_quantization(root: Path, config: Any) -> None:
    for part in (config, config.get_text_config(decoder=True)):
        stored = getattr(part, "quantization_config", None)
        method = (
            stored.get("quant_method") if isinstance(stored, dict) else getattr(stored, "quant_method", None)
        )
        if method == "torchao":
            raise UnsupportedFormatError(
                f"{root} was quantised with torchao, whose tensors transformers rebuilds only from plain "
                f"files: {ADVICE}"
            )
