"""Device memory, pinned memory and the current stream come from the caller's array library."""

from typing import Any

import numpy as np

from hans.core.dtypes import UINT8, DType
from hans.core.errors import DeviceError, ParameterError
from hans.core.torch_tensors import import_torch, torch_dtype

NO_WAITING = -1  # DLPack's stream for that


class Torch:
    def __init__(self) -> None:
        self._torch = import_torch()
        if not self._torch.cuda.is_available():
            raise DeviceError(f"torch {self._torch.__version__} sees no GPU: it may be a build without CUDA")

    def current_device(self) -> int:
        return int(self._torch.cuda.current_device())

    def current_stream(self, device: int) -> int:
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Any:
        return self._torch.empty(shape, dtype=torch_dtype(dtype), device=f"cuda:{device}")

    def pinned(self, size: int) -> Any:
        """As a NumPy array of bytes."""
        return self._torch.empty(size, dtype=self._torch.uint8, device="cpu", pin_memory=True).numpy()

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, self._torch.Tensor)


class CuPy:
    def __init__(self) -> None:
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(
                'arrays on a GPU come from CuPy, which is not installed; framework="pt" takes them from torch'
            ) from error
        self._cupy = cupy

    def current_device(self) -> int:
        return int(self._cupy.cuda.Device().id)

    def current_stream(self, device: int) -> int:
        with self._cupy.cuda.Device(device):
            return int(self._cupy.cuda.get_current_stream().ptr)

    def empty(self, shape: tuple[int, ...], dtype: DType, device: int) -> Any:
        try:
            with self._cupy.cuda.Device(device):
                array = self._cupy.empty(shape, dtype.numpy)
                if dtype is not UINT8:  # CuPy 13 allocates dtypes that it cannot export
                    array.__dlpack__(stream=NO_WAITING)
                return array
        except (TypeError, ValueError, BufferError) as error:
            raise ParameterError(f'this CuPy has no dtype {dtype}: use framework="pt"') from error

    def pinned(self, size: int) -> Any:
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def owns(self, tensor: Any) -> bool:
        return isinstance(tensor, self._cupy.ndarray)


Framework = Torch | CuPy
