"""Dtypes as the manifest spells them: a name, or a list of one dtype text."""

import ml_dtypes
import numpy as np

STAND_INS = {"complex32": [("real", "f2"), ("imag", "f2")], "float4_e2m1fn_x2": "uint8"}
STRUCTURE = (
    '{"names":["position","weight"],"formats":[["<i2",[2,3]],"<ml_dtypes.bfloat16"],'
    '"offsets":[0,14],"titles":[null,"Weight"],"itemsize":18}'
)
BY_TEXT = {
    '">f4"': np.dtype(">f4"),
    '"<U3"': np.dtype("<U3"),
    '"|S5"': np.dtype("S5"),
    '"<M8[25ms]"': np.dtype("<M8[25ms]"),
    '">ml_dtypes.bfloat16"': np.dtype(ml_dtypes.bfloat16).newbyteorder(">"),
    STRUCTURE: np.dtype(
        {
            "names": ["position", "weight"],
            "formats": [("<i2", (2, 3)), ml_dtypes.bfloat16],
            "offsets": [0, 14],
            "titles": [None, "Weight"],
            "itemsize": 18,
        }
    ),
}


def numpy_dtype(spelling):
    if isinstance(spelling, list):
        return BY_TEXT[spelling[0]]
    return np.dtype(STAND_INS.get(spelling) or getattr(ml_dtypes, spelling, spelling))


def spelling_of(dtype):
    return next(([text] for text, described in BY_TEXT.items() if described == dtype), dtype.name)
