"""How torch multiplies matrices of each dtype on this processor."""

from enum import Enum, auto
from functools import cache

import torch


class Kernel(Enum):
    NATIVE = auto()  # at least as quick as float32's; also stands for any that is not known
    EMULATED = auto()  # a third of float32's speed
    DOTS = auto()  # each output is one dot product, at a sixth of float32's speed


@cache
def kernel_for(dtype: torch.dtype) -> Kernel:
    if dtype is torch.float32 or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return Kernel.NATIVE
    name = "_is_mkldnn_bf16_supported" if dtype is torch.bfloat16 else "_is_mkldnn_fp16_supported"
    if hasattr(torch.ops.mkldnn, name) and not getattr(torch.ops.mkldnn, name)():
        return Kernel.DOTS
    # oneDNN takes BF16 on any AVX-512, and widens it in its inner loop where there is no instruction for it.
    is_emulated = torch.cpu._is_avx512_supported() and not torch.cpu._is_avx512_bf16_supported()
    return Kernel.EMULATED if dtype is torch.bfloat16 and is_emulated else Kernel.NATIVE
