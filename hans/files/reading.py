"""safe_open, load_file and load, which mirror the safetensors library."""

import io
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import DType, little_endian
from hans.core.errors import (
    CorruptDataError,
    HansError,
    MismatchError,
    ParameterError,
    UnsupportedFormatError,
)
from hans.core.results import check_framework, check_output_size, empty
from hans.core.view import view_of
from hans.cuda.frames import Loader
from hans.cuda.opening import open_gpu
from hans.files.container.base import open_base, open_model
from hans.files.container.base_hint import missing_base, wrong_base
from hans.files.container.base_links import BaseLike
from hans.files.container.in_place import Container
from hans.files.formats import detect
from hans.files.formats._tensor import Tensor, row_major
from hans.files.formats.safetensors import LABELS
from hans.files.gpu_reading import copy_to_gpu, read_to_gpu
from hans.files.io.sources import PathOrFile, open_source
from hans.files.io.urls import StorageOptions, for_base
from hans.files.picking import is_advanced, pick
from hans.files.placing import placement
from hans.files.slicing import gather, select
from hans.files.spellings import check_backend, either


class UnknownTensorError(ParameterError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class safe_open:
    """A model file, compressed or plain, whose tensors are read on demand. Threads may share it.

    `path` may also be a seekable binary file object. `max_output_size` caps each read. With a GPU as
    `device`, tensors are decoded there, into CuPy arrays or torch tensors. torch takes any of its devices.
    `filename` is safetensors' name for `path`, and its two values of `backend` read alike.
    A URL is opened by fsspec, with `storage_options`.
    """

    def __init__(
        self,
        path: PathOrFile | None = None,
        framework: str = "np",
        device: Any = "cpu",
        *,
        filename: PathOrFile | None = None,
        backend: str = "mmap",
        base: BaseLike | None = None,
        threads: int | None = None,
        max_output_size: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        self._framework, self._max_output_size = check_framework(framework), max_output_size
        path = either("path", path, "filename", filename)
        check_backend(backend)
        self._placement, self._threads = placement(device, self._framework), threads
        self._device = self._placement.decoder
        with ExitStack() as cleanup:
            file = cleanup.enter_context(open_source(path, storage_options))
            base = for_base(base, path, storage_options)
            opened = cleanup.enter_context(open_base(base, threads, delta=file))
            self._source, contents = open_model(file, opened, threads, max_output_size)
            self._base_hint = self._source.base_hint if isinstance(self._source, Container) else None
            if isinstance(self._source, Container) and self._source.needs_base and base is None:
                raise missing_base(file.name, self._base_hint)
            if contents.problem:  # a part of a model must not pass for the whole
                is_damaged = self._source is file and detect(file) == "safetensors"
                error = (
                    CorruptDataError if is_damaged and not contents.is_past_limit else UnsupportedFormatError
                )
                raise error(f"the tensors of {file.name} cannot be read: {contents.problem}")
            self._tensors = {tensor.name: tensor for tensor in contents.tensors}
            self._metadata, self._is_open = contents.metadata, True
            self._import_what_reads_need()
            self._cleanup = cleanup.pop_all()

    def keys(self) -> list[str]:
        self._check_open()
        return sorted(self._tensors)

    def offset_keys(self) -> list[str]:
        """The names in the order of the file."""
        return sorted(self.keys(), key=lambda name: self._tensors[name].offset)

    def metadata(self) -> dict[str, str] | None:
        self._check_open()
        return None if self._metadata is None else dict(self._metadata)

    def get_tensor(self, name: str) -> Any:
        return self.get_slice(name)[...]

    def get_tensors(self) -> dict[str, Any]:
        """All of them, in the order of the file. `max_output_size` caps their total."""
        self._check_open()
        check_output_size(sum(tensor.nbytes for tensor in self._tensors.values()), self._max_output_size)
        return self._read_all()

    def get_slice(self, name: str) -> "TensorSlice":
        self._check_open()
        if name not in self._tensors:
            raise UnknownTensorError(f"{self._source.name} has no tensor {name!r}")
        return TensorSlice(self, self._tensors[name])

    def get_compressed(self, name: str) -> CompressedTensor:
        """The tensor, left compressed. Unless it is tiny, repeated, a view or a delta, nothing is decoded."""
        tensor = self.get_slice(name)._tensor
        check_output_size(tensor.nbytes, self._max_output_size)
        if isinstance(self._source, Container) and tensor.is_row_major:
            frames = self._source.frames(tensor.offset, tensor.end)
            if frames:
                return CompressedTensor._from_frames(tensor.dtype, tensor.shape, frames)
        return CompressedTensor(self._read(tensor, ..., "cpu"))

    def close(self) -> None:
        self._is_open = False
        self._cleanup.close()

    def __enter__(self) -> "safe_open":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _import_what_reads_need(self) -> None:
        """A child that is forked while another thread's first read imports a module would wait for ever."""
        for dtype in {tensor.dtype.name: tensor.dtype for tensor in self._tensors.values()}.values():
            with suppress(HansError):  # it is for the read to say so
                empty((0,), dtype, self._framework)

    def _check_open(self) -> None:
        if not self._is_open:
            raise ParameterError(f"{self._source.name} is closed")

    def _read_all(self) -> dict[str, Any]:
        """In the order of the file. What a container holds just as it is wanted is read in one batch."""
        results: dict[str, Any] = {}
        starts, targets, reached = [], [], 0
        stays_on_host = self._placement == ("cpu", None)
        container = self._source if isinstance(self._source, Container) and stays_on_host else None
        self._source.expect((tensor.offset, tensor.end) for tensor in self._tensors.values())
        tensors = sorted(self._tensors.values(), key=attrgetter("offset", "name"))
        if self._device != "cpu":
            try:
                loaded = self._read_on_gpu([(tensor, ...) for tensor in tensors])
            except MismatchError as error:
                raise wrong_base(error, self._base_hint) from None
            return {tensor.name: result for tensor, result in zip(tensors, loaded, strict=True)}
        for tensor in tensors:
            is_as_stored = tensor.nbytes and tensor.is_row_major and not tensor.dtype.big_endian
            if not (container and is_as_stored and tensor.offset >= reached):
                results[tensor.name] = self._get(tensor, ...)
                continue
            results[tensor.name] = result = empty(tensor.shape, tensor.dtype, self._framework)
            target, reached = view_of(result, "result"), tensor.end
            target.advise_huge_pages()
            starts.append(tensor.offset)
            targets.append(target)
        try:
            if container:
                container.read_batch(starts, targets)
        except MismatchError as error:
            raise wrong_base(error, self._base_hint) from None
        return results

    def _get(self, tensor: Tensor, index: Any) -> Any:
        if not is_advanced(index):
            return self._placement.deliver(self._read(tensor, index, self._device))
        read = partial(self._read, tensor, device="cpu")
        picked = pick(tensor, index, self._framework, read, self._max_output_size)
        if self._device == "cpu":
            return self._placement.deliver(picked)
        return copy_to_gpu(picked, self._device, self._framework)

    def _read(self, tensor: Tensor, index: Any, device: str) -> Any:
        self._check_open()
        offset, shape, strides = select(tensor, index)
        check_output_size(int(np.prod(shape, dtype=object)) * tensor.dtype.itemsize, self._max_output_size)
        try:
            if device == "cpu":
                return self._read_on_host(tensor.dtype, offset, shape, strides, self._framework)
            return self._read_on_gpu([(tensor, index)])[0]
        except MismatchError as error:
            raise wrong_base(error, self._base_hint) from None

    def _read_on_gpu(self, parts: list[tuple[Tensor, Any]]) -> list[Any]:
        """Each tensor at its index. They share launches, and one wait."""
        results = []
        with open_gpu(self._device, self._framework) as gpu:
            loader = Loader(gpu, self._threads)
            for tensor, index in parts:
                offset, shape, strides = select(tensor, index)
                results.append(gpu.empty(shape, little_endian(tensor.dtype)))
                view = gpu.view(results[-1], "result")
                if strides == row_major(shape, tensor.dtype.itemsize) and not tensor.dtype.big_endian:
                    read_to_gpu(loader, self._source, offset, view.nbytes, view.address)
                else:
                    data = self._read_on_host(tensor.dtype, offset, shape, strides, "np")
                    loader.add_plain(data.astype(view.dtype.numpy, copy=False), view.address)
            loader.finish()
        return results

    def _read_on_host(
        self, stored: DType, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], framework: str
    ) -> Any:
        dtype = little_endian(stored) if framework == "pt" else stored
        result = empty(shape, dtype, framework)
        view = view_of(result, "result")
        if view.nbytes:
            view.advise_huge_pages()
            gather(self._source, offset, strides, np.asarray(view))
            if dtype is not stored:
                np.asarray(view).reshape(-1).view(f"u{dtype.width}").byteswap(inplace=True)
        return result


class TensorSlice:
    """Indexing this reads that part of the tensor."""

    def __init__(self, reader: safe_open, tensor: Tensor) -> None:
        self._reader, self._tensor = reader, tensor

    def get_shape(self) -> list[int]:
        return list(self._tensor.declared[1] if self._tensor.declared else self._tensor.shape)

    def get_dtype(self) -> str:
        """The type's name in safetensors, where it has one."""
        tensor = self._tensor
        return tensor.declared[0] if tensor.declared else LABELS.get(tensor.dtype, tensor.dtype.name)

    def __getitem__(self, index: Any) -> Any:
        return self._reader._get(self._tensor, index)


def load_file(
    path: PathOrFile | None = None,
    framework: str = "np",
    device: Any = "cpu",
    *,
    filename: PathOrFile | None = None,
    backend: str = "mmap",
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
    storage_options: StorageOptions = None,
) -> dict[str, Any]:
    """Every tensor of a model file, compressed or plain. `max_output_size` caps their total."""
    with safe_open(
        path,
        framework,
        device,
        filename=filename,
        backend=backend,
        base=base,
        threads=threads,
        max_output_size=max_output_size,
        storage_options=storage_options,
    ) as file:
        return file.get_tensors()


def load(
    data: bytes,
    framework: str = "np",
    *,
    device: Any = "cpu",
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> dict[str, Any]:
    """Every tensor in the bytes of a model file, compressed or plain."""
    return load_file(
        as_file(data), framework, device, base=base, threads=threads, max_output_size=max_output_size
    )


def as_file(data: bytes) -> Any:
    try:
        file: Any = io.BytesIO(data if type(data) is bytes else memoryview(data))
    except (TypeError, BufferError):
        raise ParameterError(
            f"data must be bytes, not {type(data).__name__}; load_file takes a path"
        ) from None
    file.name = "the data"
    return file
