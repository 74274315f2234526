"""The enums that several Params share."""

from enum import Enum


class ActivationType(Enum):
    ACTIVATION_UNDEFINED = 0
    ACTIVATION_RELU = 1
    ACTIVATION_GELU = 2
    ACTIVATION_FAST_GELU = 3
    ACTIVATION_SWISH = 4
    ACTIVATION_LOG = 5
    ACTIVATION_SWIGLU_FORWARD = 6
    ACTIVATION_SWIGLU_BACKWARD = 7
    ACTIVATION_SIGMOID = 8
    ACTIVATION_FASTER_GELU_FORWARD = 9
    ACTIVATION_MAX = 10


class QuantType(Enum):
    QUANT_UNQUANT = 0
    QUANT_INT4 = 1
    QUANT_INT8 = 2
    QUANT_INT16 = 3
    QUANT_FLOAT8 = 4
    QUANT_FLOAT16 = 5


class DynamicQuantType(Enum):
    DYNAMIC_QUANT_UNDEFINED = 0
    DYNAMIC_QUANT_SYMMETRIC = 1
    DYNAMIC_QUANT_ASYMMETRIC = 2


class InputLayout(Enum):
    TYPE_BSND = 0
    TYPE_BNSD = 1


class AclDataType(Enum):
    """Each value is the name of a dtype."""

    ACL_DT_UNDEFINED = None
    ACL_FLOAT = "float32"
    ACL_FLOAT16 = "float16"
    ACL_BF16 = "bfloat16"
    ACL_INT8 = "int8"
    ACL_INT32 = "int32"
    ACL_INT64 = "int64"
