"""The parameters of the twelve operations. docs/operators.md says what each field does."""

from dataclasses import dataclass, field
from enum import Enum

from hans.ops._enums import AclDataType, ActivationType, DynamicQuantType, QuantType


# Defined here, as RmsNormParam.NormParam cannot see the names in the class around it.
class _PrecisionMode(Enum):
    HIGH_PRECISION_MODE = 0
    HIGH_PERFORMANCE_MODE = 1


class _ModelType(Enum):
    LLAMA_MODEL = 0
    GEMMA_MODEL = 1


@dataclass(kw_only=True, slots=True)
class ActivationParam:
    class GeLUMode(Enum):
        TANH_MODE = 0
        NONE_MODE = 1

    activation_type: ActivationType = ActivationType.ACTIVATION_UNDEFINED
    scale: float = 1.0
    dim: int = -1
    gelu_mode: GeLUMode = GeLUMode.TANH_MODE


@dataclass(kw_only=True, slots=True)
class ElewiseParam:
    class ElewiseType(Enum):
        ELEWISE_UNDEFINED = 0
        ELEWISE_CAST = 1
        ELEWISE_MULS = 2
        ELEWISE_COS = 3
        ELEWISE_SIN = 4
        ELEWISE_NEG = 5
        ELEWISE_QUANT = 6
        ELEWISE_LOGICAL_NOT = 7
        ELEWISE_ADD = 8
        ELEWISE_MUL = 9
        ELEWISE_REALDIV = 10
        ELEWISE_LOGICAL_AND = 11
        ELEWISE_LOGICAL_OR = 12
        ELEWISE_LESS = 13
        ELEWISE_GREATER = 14
        ELEWISE_SUB = 15
        ELEWISE_EQUAL = 16
        ELEWISE_QUANT_PER_CHANNEL = 17
        ELEWISE_DEQUANT_PER_CHANNEL = 18
        ELEWISE_DYNAMIC_QUANT = 19
        ELEWISE_TANH = 20

    @dataclass(kw_only=True, slots=True)
    class QuantParam:
        input_scale: float = 1.0
        asymmetric: bool = False
        input_offset: int = 0

    @dataclass(kw_only=True, slots=True)
    class MulsParam:
        var_attr: float = 0.0

    elewise_type: ElewiseType = ElewiseType.ELEWISE_UNDEFINED
    quant_param: QuantParam = field(default_factory=QuantParam)
    muls_param: MulsParam = field(default_factory=MulsParam)
    out_tensor_type: AclDataType = AclDataType.ACL_DT_UNDEFINED


@dataclass(kw_only=True, slots=True)
class GatherParam:
    axis: int = 0
    batch_dims: int = 0


@dataclass(kw_only=True, slots=True)
class LayerNormParam:
    class LayerNormType(Enum):
        LAYER_NORM_UNDEFINED = 0
        LAYER_NORM_NORM = 1
        LAYER_NORM_PRENORM = 2
        LAYER_NORM_POSTNORM = 3
        LAYER_NORM_MAX = 4

    @dataclass(kw_only=True, slots=True)
    class NormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        begin_norm_axis: int = 0
        begin_params_axis: int = 0
        dynamic_quant_type: DynamicQuantType = DynamicQuantType.DYNAMIC_QUANT_UNDEFINED

    @dataclass(kw_only=True, slots=True)
    class PreNormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        op_mode: int = 0
        zoom_scale_value: float = 1.0

    @dataclass(kw_only=True, slots=True)
    class PostNormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        op_mode: int = 0
        zoom_scale_value: float = 1.0

    layer_type: LayerNormType = LayerNormType.LAYER_NORM_UNDEFINED
    norm_param: NormParam = field(default_factory=NormParam)
    pre_norm_param: PreNormParam = field(default_factory=PreNormParam)
    post_norm_param: PostNormParam = field(default_factory=PostNormParam)


@dataclass(kw_only=True, slots=True)
class RmsNormParam:
    PrecisionMode = _PrecisionMode
    ModelType = _ModelType

    class RmsNormType(Enum):
        RMS_NORM_UNDEFINED = 0
        RMS_NORM_NORM = 1
        RMS_NORM_PRENORM = 2
        RMS_NORM_POSTNORM = 3

    @dataclass(kw_only=True, slots=True)
    class NormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        layer_norm_eps: float = 1e-5
        rstd: bool = False
        precision_mode: _PrecisionMode = _PrecisionMode.HIGH_PRECISION_MODE
        model_type: _ModelType = _ModelType.LLAMA_MODEL
        dynamic_quant_type: DynamicQuantType = DynamicQuantType.DYNAMIC_QUANT_UNDEFINED

    @dataclass(kw_only=True, slots=True)
    class PreNormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        has_bias: bool = False

    @dataclass(kw_only=True, slots=True)
    class PostNormParam:
        quant_type: QuantType = QuantType.QUANT_UNQUANT
        epsilon: float = 1e-5
        has_bias: bool = False

    layer_type: RmsNormType = RmsNormType.RMS_NORM_UNDEFINED
    norm_param: NormParam = field(default_factory=NormParam)
    pre_norm_param: PreNormParam = field(default_factory=PreNormParam)
    post_norm_param: PostNormParam = field(default_factory=PostNormParam)


@dataclass(kw_only=True, slots=True)
class LinearParam:
    class MatmulType(Enum):
        MATMUL_UNDEFINED = 0
        MATMUL_EIN_SUM = 1

    transpose_a: bool = False
    transpose_b: bool = True
    has_bias: bool = True
    out_data_type: AclDataType = AclDataType.ACL_DT_UNDEFINED
    en_accum: bool = False
    matmul_type: MatmulType = MatmulType.MATMUL_UNDEFINED


@dataclass(kw_only=True, slots=True)
class RopeParam:
    rotary_coeff: int = 4
    cos_format: int = 0
    head_size: int = 0  # ours: for flat q and k, whose shapes may fit two sizes


@dataclass(kw_only=True, slots=True)
class SoftmaxParam:
    axes: list[int] = field(default_factory=list)


@dataclass(kw_only=True, slots=True)
class SplitParam:
    split_dim: int = 0
    split_num: int = 2
    split_sizes: list[int] = field(default_factory=list)
