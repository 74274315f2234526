"""A zarr array and a numcodecs chunk, each with its codec's stored configuration."""

import json

import zarr

from hans.integrations.numcodecs import Hans
from hans.integrations.zarr import HansCodec
from tests.codec.samples import bell
from tests.golden.makers.entries import array_entry, content_entry, save
from tests.helpers import BF16


def write(folder):
    x = bell((16, 24))
    zarr.create_array(folder / "arrays/x.zarr", data=x, chunks=x.shape, compressors=HansCodec(level="small"))
    data, codec = x.astype(BF16).tobytes(), Hans(dtype="bfloat16")
    configuration = json.dumps(codec.get_config()).encode()
    return {
        "zarr": {"path": "arrays/x.zarr", "chunk": "arrays/x.zarr/c/0/0", **array_entry(x)},
        "numcodecs": {
            "configuration": save(folder, "arrays/numcodecs.json", configuration),
            "chunk": save(folder, "arrays/numcodecs.chunk", codec.encode(data)),
            **content_entry("uint8", [len(data)], data),
        },
    }
