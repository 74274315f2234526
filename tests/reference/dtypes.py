"""The dtypes that have a code, and those of ml_dtypes that have none."""

# In the order of their codes.
ITEMSIZES = {
    "bool": 1,
    **{f"{sign}int{8 * size}": size for size in (1, 2, 4, 8) for sign in ("u", "")},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex32": 4,
    "complex64": 8,
    "complex128": 16,
    **{f"float8_{kind}": 1 for kind in ("e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e4m3")},
    **{f"float8_{kind}": 1 for kind in ("e5m2", "e5m2fnuz", "e3m4", "e8m0fnu")},
    **dict.fromkeys(["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "float4_e2m1fn_x2"], 1),
    **dict.fromkeys(["int4", "uint4", "int2", "uint2"], 1),
}
NAMES = list(ITEMSIZES)
ML_DTYPES_ITEMSIZES = {**ITEMSIZES, "int1": 1, "uint1": 1, "float8_e5m3fnu": 1, "bcomplex32": 4}
