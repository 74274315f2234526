"""Moves NumPy arrays to the GPU and back, through torch or CuPy."""

import numpy as np
import pytest
import torch

from hans.core.dtypes import BY_NAME


def as_torch(x):
    data = torch.from_numpy(np.array(x, order="C").reshape(-1).view(np.uint8))
    return data.view(getattr(torch, x.dtype.name)).reshape(x.shape)


def pinned(size):
    return torch.empty(size, dtype=torch.uint8, pin_memory=True)


class TorchArrays:
    framework = "pt"

    def to_gpu(self, x):
        return as_torch(x).cuda()

    def to_host(self, tensor):
        assert tensor.is_cuda
        data = tensor.cpu().reshape(-1).contiguous()
        dtype = BY_NAME[str(tensor.dtype).removeprefix("torch.")].numpy
        if not data.numel():
            return np.empty(tuple(tensor.shape), dtype)
        return data.view(torch.uint8).numpy().view(dtype).reshape(tuple(tensor.shape))

    def new_stream(self):
        return torch.cuda.stream(torch.cuda.Stream())

    def bytes_of(self, buffer):
        if not isinstance(buffer, torch.Tensor):
            return buffer.tobytes()
        return (self.to_host(buffer) if buffer.is_cuda else buffer.view(torch.uint8).numpy()).tobytes()


class CuPyArrays:
    framework = "np"

    def __init__(self):
        self.cupy = pytest.importorskip("cupy")

    def to_gpu(self, x):
        if x.dtype.name == "bfloat16" and int(self.cupy.__version__.partition(".")[0]) < 14:
            pytest.skip("bfloat16 needs CuPy 14")
        return self.cupy.asarray(x)

    def to_host(self, array):
        return array.get()

    def new_stream(self):
        return self.cupy.cuda.Stream(non_blocking=True)

    def bytes_of(self, buffer):
        return (buffer if isinstance(buffer, np.ndarray) else buffer.get()).tobytes()
