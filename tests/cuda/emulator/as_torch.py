"""Makes the CPU build of torch call a tensor a CUDA tensor when its memory is the emulated GPU's."""

import math

import torch

from tests.cuda.emulator import memory
from tests.cuda.emulator.memory import DEVICE, PINNED, allocate, driver

plain_empty, plain_copy = torch.empty, torch.Tensor.copy_
plain_numpy, plain_repr = torch.Tensor.numpy, torch.Tensor.__repr__
plain_wrapper = torch.Tensor._make_wrapper_subclass


class Stream(memory.Stream):
    pass


def make_wrapper(*arguments, device, **options):
    wrapper = plain_wrapper(*arguments, device="cpu", **options)
    wrapper.emulated_kind = DEVICE if torch.device(device).type == "cuda" else 0
    return wrapper


def kind_of(tensor):
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:  # it has no memory
        return getattr(tensor, "emulated_kind", 0)
    return driver.emulator_kind(tensor.untyped_storage().data_ptr())


def empty(*shape, dtype=None, device=None, pin_memory=False, **options):
    if not pin_memory and not str(device).startswith("cuda"):
        return plain_empty(*shape, dtype=dtype, device=device, **options)
    like = plain_empty(*shape, dtype=dtype, device="meta")
    size = math.prod(like.shape) * like.itemsize
    data = allocate(size, PINNED) if pin_memory else allocate(size, DEVICE, Stream.current())
    storage = torch.from_numpy(data).untyped_storage()
    return plain_empty(0, dtype=like.dtype).set_(storage, 0, like.shape, like.stride())


def cuda(tensor):
    if tensor.is_cuda:
        return tensor
    source, target = tensor.detach().contiguous(), empty(tensor.shape, dtype=tensor.dtype, device="cuda")
    # Held by its memory alone: compress_activations waits until no tensor points to a storage.
    Stream.current().copy(
        target.data_ptr(), source.data_ptr(), source.nbytes, source, target.untyped_storage()
    )
    return target


def copy(to, source):
    if not (to.is_cuda or source.is_cuda):
        return plain_copy(to, source)
    if not (to.is_cuda and source.is_cuda):  # torch waits for a copy that crosses the link
        Stream.current().synchronize()
        with memory.as_the_device():
            return plain_copy(to, source)
    assert (to.is_contiguous(), source.is_contiguous(), to.nbytes) == (True, True, source.nbytes)
    if to.nbytes:
        Stream.current().copy(to.data_ptr(), source.data_ptr(), source.nbytes, source.detach(), to)
    return to


def cpu(tensor):
    Stream.current().synchronize()
    with memory.as_the_device():
        return plain_copy(plain_empty(tensor.shape, dtype=tensor.dtype), tensor) if tensor.is_cuda else tensor


def numpy(tensor, **options):
    if tensor.is_cuda:
        raise TypeError("a tensor on cuda:0 has no NumPy view")
    return plain_numpy(tensor, **options)


def describe(tensor, **options):
    """pytest prints the arguments of a call that fails."""
    if tensor.is_cuda:
        return f"<{tensor.dtype} {tuple(tensor.shape)} on cuda:0>"
    return plain_repr(tensor, **options)


def install():
    torch.empty, torch.Tensor._make_wrapper_subclass = empty, staticmethod(make_wrapper)
    torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.copy_ = cuda, cpu, copy
    torch.Tensor.numpy, torch.Tensor.__repr__ = numpy, describe
    torch.Tensor.is_cuda = property(lambda tensor: kind_of(tensor) == DEVICE)
    torch.Tensor.is_cpu = property(lambda tensor: not tensor.is_cuda)
    torch.Tensor.device = property(lambda tensor: torch.device("cuda:0" if tensor.is_cuda else "cpu"))
    torch.Tensor.is_pinned = lambda tensor: kind_of(tensor) == PINNED
    torch.Tensor.record_stream = lambda tensor, stream: None
    torch.cuda.is_available = lambda: True
    torch.cuda.get_device_name = lambda: "Emulated"
    torch.cuda.current_device = lambda: 0
    torch.cuda.Stream, torch.cuda.current_stream = Stream, Stream.current
    torch.cuda.stream = lambda stream: stream
    torch.cuda.synchronize = lambda device=None: Stream.current().synchronize()
