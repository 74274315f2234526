"""save_file and save: tensors to a container of a safetensors file, which is never made in full."""

import io
from bisect import bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from hans.codec import check_level
from hans.core.devices import is_torch
from hans.core.dtypes import little_endian
from hans.core.errors import ParameterError
from hans.core.limits import MAX_TENSORS
from hans.core.view import TensorView, view_of
from hans.files.container.base import open_base
from hans.files.container.base_links import BaseLike
from hans.files.container.batches import Options
from hans.files.container.guards import check_is_a_copy, check_safe
from hans.files.container.packing import pack
from hans.files.formats import safetensors
from hans.files.formats.problems import NotUnderstood
from hans.files.formats.safetensors import LABELS
from hans.files.io._gathering import join_into
from hans.files.io.outputs import open_output
from hans.files.io.sources import PathOrFile, Source, name_of
from hans.files.solid.guards import check_lend_nothing
from hans.files.spellings import either


class _JoinedViews(Source):
    def __init__(self, views: list[TensorView], name: str) -> None:
        self._views = [view for view in views if view.nbytes]
        self._starts = list(accumulate((view.nbytes for view in self._views), initial=0))
        self.name, self.size = name, self._starts[-1]

    def read_into(self, offset: int, buffer: memoryview) -> int:
        number = bisect_right(self._starts, offset) - 1
        return join_into(self._views, number, offset - self._starts[number], buffer)


def save(
    tensors: Mapping[str, Any] | None = None,
    metadata: Mapping[str, str] | None = None,
    *,
    tensor_dict: Mapping[str, Any] | None = None,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
) -> bytes:
    """The bytes that `save_file` would write."""
    file = io.BytesIO()
    save_file(tensors, file, metadata, tensor_dict=tensor_dict, level=level, base=base, threads=threads)
    return file.getvalue()


def save_file(
    tensors: Mapping[str, Any] | None = None,
    path: PathOrFile | None = None,
    metadata: Mapping[str, str] | None = None,
    *,
    tensor_dict: Mapping[str, Any] | None = None,
    filename: PathOrFile | None = None,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
) -> None:
    """Save NumPy arrays or torch tensors, of any strides. Equal tensors are stored once.

    As in the safetensors library, an existing file is replaced; here, only once the new one is complete.
    `tensor_dict` and `filename` are that library's names for `tensors` and `path`.
    """
    tensors = either("tensors", tensors, "tensor_dict", tensor_dict)
    path = either("path", path, "filename", filename)
    level = check_level(level)
    if not isinstance(tensors, Mapping):
        raise ParameterError(f"tensors must map names to tensors, not be a {type(tensors).__name__}")
    if len(tensors) > MAX_TENSORS:
        raise ParameterError(f"a file may hold {MAX_TENSORS} tensors, not {len(tensors)}")
    views = {name: _checked_view(name, tensor) for name, tensor in tensors.items()}
    # The widest first, so that every tensor is aligned.
    views = {
        name: views[name] for name in sorted(sorted(views), key=lambda name: -views[name].dtype.itemsize)
    }
    try:
        header, contents = safetensors.write_header(
            views, None if metadata is None else _checked_metadata(metadata)
        )
    except NotUnderstood as error:
        raise ParameterError(f"these tensors make no readable safetensors file: {error}") from error
    source = _JoinedViews([view_of(header, "header"), *views.values()], name_of(path))
    with open_base(base, threads) as opened:
        check_safe(None, path, opened, is_compressing=True)
        check_lend_nothing([path])
        check_is_a_copy(tensors, opened)
        with open_output(path, overwrite=True) as output:
            pack(source, output.write, level, opened, "", Options(threads), contents)


def _checked_view(name: str, tensor: Any) -> TensorView:
    if not isinstance(name, str) or name == "__metadata__":
        raise ParameterError(f"{name!r} cannot name a tensor")
    if not name.isascii():
        _check_text(name, "the tensor name")
    if is_torch(tensor) and tensor.device.type not in ("cpu", "meta"):
        tensor = tensor.detach().cpu()
    view = view_of(tensor, f"tensor {name!r}")
    if view.dtype.big_endian and little_endian(view.dtype) in LABELS:
        view = view_of(np.asarray(tensor, little_endian(view.dtype).numpy), name)
    if (label := LABELS.get(view.dtype)) is None or (label == "F4" and not view.shape):
        raise ParameterError(
            f"tensor {name!r} has dtype {view.dtype}, which safetensors lacks; use hans.compress"
        )
    return view


def _check_text(text: str, role: str) -> None:
    """JSON can escape a surrogate, but safetensors rejects a lone one, and reads a pair as other text."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ParameterError(
            f"{role} {text!r:.80} has the surrogate {text[error.start]!r}, and safetensors takes only UTF-8"
        ) from None


def _checked_metadata(metadata: Mapping[str, str]) -> dict[str, str]:
    pairs = list(metadata.items()) if isinstance(metadata, Mapping) else None
    if pairs is None or not all(isinstance(text, str) for pair in pairs for text in pair):
        raise ParameterError("metadata must map strings to strings")
    for key, value in pairs:
        _check_text(key, "the metadata key")
        _check_text(value, "the metadata value")
    return dict(pairs)
