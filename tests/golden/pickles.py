"""Makes v1-pickles/, which was run once, under the first release: python -m tests.golden.pickles"""

import io
import pickle
from pathlib import Path

import hans
from tests.codec.samples import bell
from tests.helpers import BF16

FOLDER = Path(__file__).parent / "v1-pickles"
TENSORS = {
    "bfloat16": bell((24, 40)).astype(BF16),
    "big-endian": bell(100).astype(">f4"),
    "several frames": bell((1, 64)).repeat(9000, 0),
}
ERRORS = ["CorruptDataError", "DeviceError", "MismatchError", "ParameterError", "UnsupportedFormatError"]

if __name__ == "__main__":
    file = io.BytesIO()
    hans.save_file({"x": TENSORS["several frames"]}, file)
    file.seek(0)
    with hans.safe_open(file) as opened:
        made = {name: hans.CompressedTensor(x) for name, x in TENSORS.items()}
        made["several frames"] = opened.get_compressed("x")
    for name, value in {"tensors": made, "errors": [getattr(hans, name)("why") for name in ERRORS]}.items():
        with (FOLDER / f"{name}.pickle").open("xb") as target:
            pickle.dump(value, target, 4)
