"""compress and decompress: one tensor to one self-describing frame, and back."""

from collections.abc import Callable
from typing import Any

from hans.api.cast_bases import cast, decode_against, needs_cast
from hans.api.host_copies import HostCopies
from hans.codec import Frame, FrameSet, check_level, encode_frame
from hans.core.devices import common_device, device_of, framework_of, is_rocm, result_device
from hans.core.dtypes import UINT8, DType, from_label
from hans.core.errors import MismatchError, ParameterError
from hans.core.pool import thread_count
from hans.core.results import check_disjoint, check_framework, check_output_size, empty, note_write
from hans.core.view import TensorView, any_view_of, view_of, writable_view_of


def compress(
    x: Any, *, level: str = "fast", dtype: Any = None, base: Any = None, threads: int | None = None
) -> bytes:
    """Compress an array, a tensor or raw bytes, losslessly.

    `level` is "fastest", "fast" or "small". `dtype` says what raw bytes (or a uint8 array) hold, so that they
    compress as well as the typed array would. `base` is an earlier version of `x`, of the same size, and
    perhaps of another float type: the result is then a delta, and `decompress` needs that base too. The
    result is the same at any thread count.

    A tensor on a GPU gives the same bytes. At level "fastest", floats are coded there.
    """
    view, base_view = any_view_of(x, "x", None), None if base is None else any_view_of(base, "base", None)
    if view.location != "cpu" or (base_view is not None and base_view.location != "cpu"):
        return _compress_on_gpu(x, level, dtype, base, threads)
    return encode_frame(view, *_how_to_code(view, dtype), level, _base_for(view, base_view), threads)


def _compress_on_gpu(x: Any, level: str, dtype: Any, base: Any, threads: int | None) -> bytes:
    from hans.cuda.frame_encoding import encode_from  # on demand, as raw bytes need no NumPy otherwise
    from hans.cuda.opening import open_gpu

    check_level(level)
    thread_count(threads, 1)
    device = common_device({"x": x, "base": base})
    framework = framework_of(base if device_of(x) == "cpu" else x)
    if is_rocm(framework):
        host = HostCopies(device, {"x": x, "base": base}, {})
        return compress(host["x"], level=level, dtype=dtype, base=host["base"], threads=threads)
    with open_gpu(device, framework) as gpu:
        view, base_view = gpu.view(x, "x"), None if base is None else gpu.view(base, "base")
        base_view = _base_for(view, base_view, lambda each: gpu.read(each, 0, each.nbytes))
        return encode_from(gpu, view, *_how_to_code(view, dtype), level, base_view, threads)


def _how_to_code(view: TensorView, dtype: Any) -> tuple[DType, tuple[int, ...]]:
    coded_as, shape = view.dtype, view.shape
    if dtype is not None and (label := from_label(dtype)) != coded_as:
        if coded_as is not UINT8:
            raise ParameterError(f"dtype labels raw bytes, but x already has dtype {coded_as}, not {label}")
        coded_as, shape = label, ()
    return coded_as, shape


def _base_for(
    view: TensorView, base: TensorView | None, on_host: Callable[[TensorView], Any] = lambda view: view
) -> TensorView | None:
    if base is not None and needs_cast(base, view.dtype, view.nbytes):
        return cast(on_host(base), base.dtype, view.dtype)
    if base is not None and (base.nbytes != view.nbytes or _types_differ(base, view)):
        raise ParameterError(f"base is {_summary(base)}, and must match x, which is {_summary(view)}")
    return base


def decompress(
    blob: Any,
    *,
    framework: str = "np",
    device: Any = None,
    out: Any = None,
    base: Any = None,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> Any:
    """Restore what `compress` was given, checking every segment against its checksum.

    Tensors come back as NumPy arrays, or as torch tensors with `framework="pt"`; raw bytes come back as
    `bytes`. `out` is filled and returned instead, if given; after an error its contents are undefined.

    If `device` or `out` is a GPU's, the frame is decoded there, into a CuPy array or a torch tensor.
    """
    framework, place = check_framework(framework), result_device(device, out)
    source = view_of(blob, "blob")
    if not source.contiguous:
        source = view_of(source.read(0, source.nbytes), "blob")
    frames = FrameSet()
    frame = frames.add(source, "the frame")
    check_output_size(frame.nbytes, max_output_size)
    if frame.has_base and base is None:
        raise MismatchError("the frame was compressed against a base: pass it as base=")
    if place not in (None, "cpu"):
        return _decompress_on_gpu(frames, framework, str(place), out, base, threads)
    base_view = None if base is None else view_of(base, "base")
    if out is not None:
        target = _check_out(writable_view_of(out, "out"), frame, source, base_view)
    elif frame.is_bytes:
        return frames.read_all(base_view, threads)
    else:
        out = empty(frame.shape, frame.dtype, framework)
        target = view_of(out, "out")
        if framework == "pt":
            target.advise_huge_pages()
    decode_against(base_view, frame, lambda earlier: frames.read_into(0, target, earlier, threads))
    return out


def _decompress_on_gpu(
    frames: FrameSet, framework: str, device: str, out: Any, base: Any, threads: int | None
) -> Any:
    from hans.cuda.frames import decode_into  # on demand, as raw bytes need no NumPy otherwise
    from hans.cuda.opening import open_gpu

    (frame,), (source,) = frames.frames, frames.stored
    device, framework = common_device({"base": base}, device), framework if out is None else framework_of(out)
    if is_rocm(framework):
        host = HostCopies(device, {"base": base}, {"out": out})
        result = empty(frame.shape, frame.dtype, framework) if out is None else host["out"]
        decompress(source, out=result, base=host["base"], threads=threads)
        host.write_back()
        return host.to_device(result) if out is None else out
    with open_gpu(device, framework) as gpu:
        out = gpu.empty(frame.shape, frame.dtype) if out is None else out
        base_view = None if base is None else gpu.view(base, "base")
        target = _check_out(gpu.writable_view(out, "out"), frame, source, base_view)
        decode_against(
            base_view,
            frame,
            lambda earlier: decode_into(gpu, frames, target, earlier, threads),
            lambda view: gpu.read(view, 0, view.nbytes),
        )
    return out


def _check_out(target: TensorView, frame: Frame, blob: TensorView, base: TensorView | None) -> TensorView:
    if frame.is_bytes or target.framework == "bytes":
        if target.nbytes != frame.nbytes:
            raise ParameterError(f"out has {target.nbytes} bytes, and the frame holds {frame.nbytes}")
    elif target.shape != frame.shape or target.dtype.numpy != frame.dtype.numpy:
        raise ParameterError(f"out is {_summary(target)}, and the frame holds {frame.dtype} {frame.shape}")
    check_disjoint({"out": target}, {"blob": blob, "base": base or blob})
    note_write(target)
    return target


def _types_differ(a: TensorView, b: TensorView) -> bool:
    return "bytes" not in (a.framework, b.framework) and a.dtype.numpy != b.dtype.numpy


def _summary(view: TensorView) -> str:
    return f"{view.nbytes} bytes" if view.framework == "bytes" else f"{view.dtype} {view.shape}"
