"""What transformers loads only from plain files. Given tensors instead, it would leave weights out."""

import warnings
from pathlib import Path
from typing import Any

from transformers.utils import import_utils

from hans.core.errors import ParameterError, UnsupportedFormatError

ADVICE = "restore the folder with `hans decompress`, and load that with transformers"


def check_options(options: dict[str, Any]) -> None:
    if options.pop("state_dict", None) is not None:
        raise ParameterError("state_dict= cannot be given with a folder, which holds the weights")
    for name in ("gguf_file", "from_tf", "from_flax"):
        if options.pop(name, None):
            raise ParameterError(f"{name}= is not supported: {ADVICE}")
    if (options.get("adapter_kwargs") or {}).keys() & {"subfolder", "_adapter_model_path"}:
        raise ParameterError(f"adapter_kwargs= names a PEFT adapter, which hans cannot apply: {ADVICE}")


def check_layout(root: Path) -> None:
    if (root / "adapter_config.json").is_file():
        if import_utils.is_peft_available() or not (root / "config.json").is_file():
            raise UnsupportedFormatError(f"{root} holds a PEFT adapter, which hans cannot apply: {ADVICE}")
        # Without peft, transformers too loads the model alone.
        warnings.warn(f"the PEFT adapter in {root} is left out, as peft is not installed", stacklevel=3)
    if any(root.glob("shard-[0-9]*-model-[0-9]*-of-[0-9]*.safetensors*")):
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
