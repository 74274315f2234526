import io

import safetensors.torch
import torch

import hans
from hans.files.formats import read_contents
from hans.files.io.sources import open_source


def tensor(*shape, dtype=torch.bfloat16, seed=0):
    return (0.02 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))).to(dtype)


def raw(x):
    return x.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_same_tensors(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, x in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (x.dtype, x.shape), name
        assert raw(actual[name]) == raw(x), name


def model(seed=0):
    return {
        "embed": tensor(3000, 512, seed=seed),
        "mlp": tensor(256, 512, dtype=torch.float32, seed=seed + 1),
        "norm": tensor(512, dtype=torch.float16, seed=seed + 2),
        "step": torch.tensor(7),
    }


def as_safetensors(tensors, **metadata):
    return safetensors.torch.save(tensors, metadata or None)


class Pipe(io.RawIOBase):
    """Cannot seek, and moves little at a time."""

    def __init__(self, data=b""):
        self.data = io.BytesIO(data)

    def read(self, size=-1):
        return self.data.read(min(size, 70_001))

    def write(self, data):
        return self.data.write(data[:70_001])


def packed(data, **options):
    """Checks the round trip, and returns the container."""
    container = io.BytesIO()
    hans.compress_file(io.BytesIO(data), container, **options)
    assert unpacked(container.getvalue(), base=options.get("base")) == data
    return container.getvalue()


def unpacked(container, **options):
    restored = io.BytesIO()
    hans.decompress_file(io.BytesIO(container), restored, **options)
    return restored.getvalue()


def contents_of(data):
    return read_contents(open_source(io.BytesIO(data)))


def snapshot(folder):
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in folder.rglob("*")}
