"""Every feature of the formats, and a record of those that the decoder meets."""

import contextlib

WIDTHS = [1, 2, 4, 8]
VALUES_BY_TOPIC = {
    "varint": ["longer than it need be"],
    # Description
    "dtype code": [*range(32), 255],
    "dtype text": ["type string", "ml_dtypes", "array", "structure", "title"],
    "rank": [0, 64],
    # Frame and segment
    "frame flags": range(4),
    "frame segments": [0, 1, "several"],
    "model": ["stored", "zstd", "planes", "scaled", "delta"],
    **{f"{model} byte order": ["little", "big"] for model in ("planes", "scaled", "delta")},
    **{f"filter {number} width": WIDTHS for number in range(4)},
    "fills": range(3),
    "fill width": WIDTHS,
    "fills under": ["planes", "scaled"],
    "filter under": ["planes", "scaled", "delta"],
    "words": [
        "tail",
        "none left for the model",
        "filter with drop",
        "filter with fills",
        "filter with a big-endian base",
    ],
    # Models
    "planes width": WIDTHS,
    "rotation": range(8),
    "scaled width": WIDTHS,
    "grid": range(8),
    "contexts": range(1, 5),
    "scaled": ["escaped level"],
    "delta width": [2, 4],
    "delta": ["drop", "escape", "lowest bin", "zero", "below the floor", "above the floor"],
    # Stream
    "stream": ["raw", "packed", "zstd", "narrow", "wide"],
    "packed bits": range(8),
    "packed": ["shift", "constant", "short group"],
    "narrow lanes": [1, 32, 64, 128],
    "narrow": ["escape", "symbols wrap"],
    "wide lanes": [1, 32, 64],
    "wide": ["escape", "symbols wrap", "256 symbols"],
    "tables": range(1, 5),
    # Operator buffers
    "operator dtype": ["float16", "bfloat16", "float32"],
    "operator flags": range(4),
    "operator overflow with flags": range(4),
    "operator segments": [1, "one a core", "several a core"],
    "operator stream": ["raw", "packed", "narrow", "wide"],
    "operator": ["fixed was cut", "unused bytes", "directory overflows"],
    # Container
    "container flags": range(4),
    "records": [0, 1, "several"],
    "record kind": [1, 2, 3],
    "base note": ["from the start", "from an offset", "several candidates"],
    "original": ["safetensors", "PyTorch", "GGUF", "npy", "npz", "plain bytes"],
    "index": ["problem", "metadata", "dtype text", "strides", "declared"],
    "folder": ["container", "other file"],
    # Checkpoint
    "checkpoint depth": [0, 1, 2],
    "checkpoint": ["base key", "tied chunks", "several chunks", "several shard files"],
    "untagged": ["NoneType", "bool", "int", "float", "str"],
    "tag": [
        *("list", "tuple", "set", "frozenset", "size", "dict", "ordered_dict", "counter"),
        *("complex", "constant", "device", "bytes", "tensor", "array", "scalar"),
    ],
}
FEATURES = frozenset((topic, value) for topic, values in VALUES_BY_TOPIC.items() for value in values)
TIER_VALUES = {
    "tiers": range(1, 5),
    "low bits": range(8),
    "tier bits": range(1, 5),
    "tier": ["raw bytes", "empty"],
}
TIER_FEATURES = frozenset((topic, value) for topic, values in TIER_VALUES.items() for value in values)
CHANGES_VALUES = {
    "changes width": [1, 2, 4],
    "classes": [0, 1, "several"],
    "changes": ["drop", "far"],
}
CHANGES_FEATURES = frozenset((topic, value) for topic, values in CHANGES_VALUES.items() for value in values)
LONG_NOTE_VALUES = {
    "long note": ["cast", "axes", "several names", "a later name"],
    **dict.fromkeys(
        ["cast from", "cast to"],
        ("float64", "float32", "float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"),
    ),
}
LONG_NOTE_FEATURES = frozenset(
    (topic, value) for topic, values in LONG_NOTE_VALUES.items() for value in values
)
BLOCK_TYPES = [
    *("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS")
]
BLOCK_VALUES = {
    **dict.fromkeys(["blocks", "predicted blocks"], BLOCK_TYPES),
    "weights": ["F32", "F16", "BF16", *BLOCK_TYPES],
    "guess": ["exact", "by division", "by level"],
}
BLOCK_FEATURES = frozenset((topic, value) for topic, values in BLOCK_VALUES.items() for value in values)
LOAN_VALUES = {"loan": ["repeat", "several chunks", "cast"], "borrower": [1, 4, 5]}
LOAN_FEATURES = frozenset((topic, value) for topic, values in LOAN_VALUES.items() for value in values)

_met = set()


def meet(topic, value, when=True):
    if when:
        _met.add((topic, value))


@contextlib.contextmanager
def features_met():
    """Yields a set that, after the block, has the (topic, value) of each feature that the block met."""
    met = set()
    _met.clear()
    yield met
    met.update(_met)
