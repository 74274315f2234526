"""The parameters of the attention operations and their cache. docs/operators.md says what each does."""

from dataclasses import dataclass
from enum import Enum

from hans.ops._enums import AclDataType, InputLayout


@dataclass(kw_only=True, slots=True)
class SelfAttentionParam:
    class CalcType(Enum):
        UNDEFINED = 0
        ENCODER = 1
        DECODER = 2
        PA_ENCODER = 3
        PREFIX_ENCODER = 4

    class MaskType(Enum):
        MASK_TYPE_UNDEFINED = 0
        MASK_TYPE_NORM = 1
        MASK_TYPE_ALIBI = 2
        MASK_TYPE_NORM_COMPRESS = 3
        MASK_TYPE_ALIBI_COMPRESS = 4
        MASK_TYPE_ALIBI_COMPRESS_SQRT = 5
        MASK_TYPE_ALIBI_COMPRESS_LEFT_ALIGN = 6
        MASK_TYPE_SLIDING_WINDOW_NORM = 7
        MASK_TYPE_SLIDING_WINDOW_COMPRESS = 8
        MASK_TYPE_CAUSAL_MASK = 9

    class KernelType(Enum):
        KERNELTYPE_DEFAULT = 0
        KERNELTYPE_HIGH_PRECISION = 1

    class ClampType(Enum):
        CLAMP_TYPE_UNDEFINED = 0
        CLAMP_TYPE_MIN_MAX = 1

    class KvCacheCfg(Enum):
        K_CACHE_V_CACHE = 0
        K_BYPASS_V_BYPASS = 1

    class CacheType(Enum):
        CACHE_TYPE_NORM = 0
        CACHE_TYPE_SWA = 1

    class ScaleType(Enum):
        SCALE_TYPE_TOR = 0
        SCALE_TYPE_LOGN = 1
        SCALE_TYPE_MAX = 2

    class QuantType(Enum):
        TYPE_QUANT_UNQUANT = 0
        TYPE_DEQUANT_FUSION = 1
        TYPE_QUANT_QKV_OFFLINE = 2
        TYPE_QUANT_QKV_ONLINE = 3

    quant_type: QuantType = QuantType.TYPE_QUANT_UNQUANT
    out_data_type: AclDataType = AclDataType.ACL_DT_UNDEFINED
    head_num: int = 0
    kv_head_num: int = 0
    q_scale: float = 1.0
    qk_scale: float = 1.0
    batch_run_status_enable: bool = False
    is_triu_mask: int = 0
    calc_type: CalcType = CalcType.UNDEFINED
    kernel_type: KernelType = KernelType.KERNELTYPE_DEFAULT
    clamp_type: ClampType = ClampType.CLAMP_TYPE_UNDEFINED
    clamp_min: float = 0.0
    clamp_max: float = 0.0
    mask_type: MaskType = MaskType.MASK_TYPE_UNDEFINED
    kvcache_cfg: KvCacheCfg = KvCacheCfg.K_CACHE_V_CACHE
    scale_type: ScaleType = ScaleType.SCALE_TYPE_TOR
    input_layout: InputLayout = InputLayout.TYPE_BSND
    mla_v_head_size: int = 0
    cache_type: CacheType = CacheType.CACHE_TYPE_NORM
    window_size: int = 0


@dataclass(kw_only=True, slots=True)
class PagedAttentionParam:
    class MaskType(Enum):
        UNDEFINED = 0
        MASK_TYPE_NORM = 1
        MASK_TYPE_ALIBI = 2
        MASK_TYPE_SPEC = 3
        MASK_TYPE_MASK_FREE = 4

    class CalcType(Enum):
        CALC_TYPE_UNDEFINED = 0
        CALC_TYPE_SPEC = 1

    class CompressType(Enum):
        COMPRESS_TYPE_UNDEFINED = 0
        COMPRESS_TYPE_KVHEAD = 1
        COMPRESS_TYPE_KVHEAD_ROPE = 2
        COMPRESS_TYPE_MAX = 3

    class ScaleType(Enum):
        SCALE_TYPE_TOR = 0
        SCALE_TYPE_LOGN = 1
        SCALE_TYPE_MAX = 2

    class QuantType(Enum):
        TYPE_QUANT_UNQUANT = 0
        TYPE_DEQUANT_FUSION = 1
        TYPE_QUANT_QKV_OFFLINE = 2
        TYPE_QUANT_QKV_ONLINE = 3

    head_num: int = 0
    qk_scale: float = 1.0
    kv_head_num: int = 0
    mask_type: MaskType = MaskType.UNDEFINED
    batch_run_status_enable: bool = False
    quant_type: QuantType = QuantType.TYPE_QUANT_UNQUANT
    out_data_type: AclDataType = AclDataType.ACL_DT_UNDEFINED
    has_quant_offset: bool = False
    compress_type: CompressType = CompressType.COMPRESS_TYPE_UNDEFINED
    calc_type: CalcType = CalcType.CALC_TYPE_UNDEFINED
    scale_type: ScaleType = ScaleType.SCALE_TYPE_TOR
    input_layout: InputLayout = InputLayout.TYPE_BSND
    mla_v_head_size: int = 0
    q_scale: float = 0.0


@dataclass(kw_only=True, slots=True)
class ReshapeAndCacheParam:
    class CompressType(Enum):
        COMPRESS_TYPE_UNDEFINED = 0
        COMPRESS_TYPE_KVHEAD = 1
        COMPRESS_TYPE_KVHEAD_ROPE = 2

    class KvCacheCfg(Enum):
        K_CACHE_V_CACHE = 0
        K_CACHE_V_BYPASS = 1
        K_CACHE_V_CACHE_NZ = 2

    compress_type: CompressType = CompressType.COMPRESS_TYPE_UNDEFINED
    kv_cache_cfg: KvCacheCfg = KvCacheCfg.K_CACHE_V_CACHE
