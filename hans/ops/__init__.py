"""Companion operators, on NumPy arrays and torch tensors. Their bits do not depend on the thread count."""

from hans.ops._attention_params import PagedAttentionParam, ReshapeAndCacheParam, SelfAttentionParam
from hans.ops._enums import AclDataType, ActivationType, DynamicQuantType, InputLayout, QuantType
from hans.ops._gather import gather
from hans.ops._operation import Operation
from hans.ops._params import (
    ActivationParam,
    ElewiseParam,
    GatherParam,
    LayerNormParam,
    LinearParam,
    RmsNormParam,
    RopeParam,
    SoftmaxParam,
    SplitParam,
)
from hans.ops._repeat_interleave_grad import repeat_interleave_grad
from hans.ops._smooth_l1_loss import smooth_l1_loss

__all__ = [
    "AclDataType",
    "ActivationParam",
    "ActivationType",
    "DynamicQuantType",
    "ElewiseParam",
    "GatherParam",
    "InputLayout",
    "LayerNormParam",
    "LinearParam",
    "Operation",
    "PagedAttentionParam",
    "QuantType",
    "ReshapeAndCacheParam",
    "RmsNormParam",
    "RopeParam",
    "SelfAttentionParam",
    "SoftmaxParam",
    "SplitParam",
    "gather",
    "repeat_interleave_grad",
    "smooth_l1_loss",
]
