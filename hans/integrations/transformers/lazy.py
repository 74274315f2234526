"""Tensors that are decoded when transformers asks for them, as it does with a safetensors file's."""

from collections.abc import Callable
from typing import Any

import transformers
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from hans.core.dtypes import little_endian
from hans.core.torch_tensors import torch_dtype
from hans.files.reading import safe_open


class LazyTensor:
    """Each index is decoded anew, so a rank of a parallel model reads only its part."""

    def __init__(self, file: safe_open, name: str) -> None:
        self.file, self.name, self._slice = file, name, file.get_slice(name)
        self.get_shape, self.get_dtype = self._slice.get_shape, self._slice.get_dtype
        self.source, self.stored = file._source, self._slice._tensor
        self.nbytes = self.stored.nbytes
        self.take_early: Callable[[], Any] | None = None  # if it is being decoded already; may give None

    @property
    def dtype(self) -> Any:
        return torch_dtype(little_endian(self.stored.dtype))

    def is_floating_point(self) -> bool:
        return bool(self.dtype.is_floating_point)

    def __getitem__(self, index: Any) -> Any:
        early = self.take_early() if self.take_early and index is ... else None
        return self._slice[index] if early is None else early


def has_standard_loader(model_class: Any) -> bool:
    standard: Any = transformers.PreTrainedModel.from_pretrained
    return getattr(model_class.from_pretrained, "__func__", None) is standard.__func__


def state_dict_for(model_class: Any, weights: dict[str, Any]) -> dict[str, Any]:
    """Version 4, ZeRO-3 and a class's own loader take only real tensors."""
    is_old = transformers.__version__.startswith("4.")
    if is_old or is_deepspeed_zero3_enabled() or not has_standard_loader(model_class):  # type: ignore[no-untyped-call]
        return {name: tensor[...] for name, tensor in weights.items()}
    return weights
