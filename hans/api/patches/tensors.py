"""The caller's tensors, in host memory or on one of torch's devices, and which of them share memory."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

from hans.core.devices import is_torch
from hans.core.errors import ParameterError
from hans.core.lazy_numpy import np
from hans.core.view import TensorView, view_of

_ORIGIN = 1 << 40  # of addresses within a device's storage, as NumPy takes address 0 for none


class Place(NamedTuple):
    """Equal for tied tensors."""

    space: Hashable  # None for host memory
    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def extent(self) -> tuple[int, int]:
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        start = self.address + sum(reach for reach in reaches if reach < 0)
        return start, start + self.itemsize + sum(map(abs, reaches))

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """For NumPy's test of overlap, which reads no element."""
        data, typestr = (self.address, True), f"|V{self.itemsize}"
        return {"version": 3, "data": data, "typestr": typestr, "shape": self.shape, "strides": self.strides}


class Named:
    def __init__(self, tensors: Mapping[str, Any], name: str, argument: str) -> None:
        self.tensor, self.name, self.label = tensors[name], name, f"{argument}[{name!r}]"
        tensor = self.tensor
        self._view = None if is_on_device(tensor) else view_of(tensor, self.label)
        self.is_on_device = self._view is None
        if (view := self._view) is not None:
            layout = str(view.dtype), view.dtype.itemsize, view.shape, view.strides
            self.place = Place(None, view.address, *layout)
        else:
            size, storage = tensor.element_size(), (str(tensor.device), tensor.untyped_storage().data_ptr())
            layout = (
                str(tensor.dtype),
                size,
                tuple(tensor.shape),
                tuple(size * step for step in tensor.stride()),
            )
            self.place = Place(storage, _ORIGIN + size * tensor.storage_offset(), *layout)

    def view(self) -> TensorView:
        """Of a new copy in host memory, if it is on a device."""
        if self._view is not None:
            return self._view
        return view_of(self.tensor.detach().to("cpu", copy=True), self.label)


def is_on_device(tensor: Any) -> bool:
    return is_torch(tensor) and not (tensor.is_cpu or tensor.is_meta or tensor.is_sparse)


def check_mapping(tensors: Any, argument: str) -> None:
    if not isinstance(tensors, Mapping):
        advice = ": pass its state_dict()" if hasattr(tensors, "state_dict") else ""
        raise ParameterError(
            f"{argument} must map names to tensors, and is a {type(tensors).__name__}{advice}"
        )


def check_apart(tensors: Collection[Named], changing: Collection[Named]) -> None:
    """A word that two tensors share would move twice. Tied tensors are given once."""
    spaces: dict[Hashable, list[tuple[tuple[int, int], Named]]] = {}
    for named in tensors:
        if 0 not in named.place.shape:
            spaces.setdefault(named.place.space, []).append((named.place.extent, named))
    for members in spaces.values():
        reaching: list[tuple[int, Named]] = []
        for (start, end), named in sorted(members, key=lambda member: member[0]):
            reaching = [(other_end, other) for other_end, other in reaching if other_end > start]
            for _, other in reaching:
                if (named in changing or other in changing) and _overlap(named.place, other.place):
                    raise ParameterError(
                        f"{other.label} and {named.label} share part of their memory: leave one of them out"
                        " of the patch"
                    )
            reaching.append((end, named))


def _overlap(a: Place, b: Place) -> bool:
    return np.may_share_memory(np.asarray(a), np.asarray(b), max_work=100_000)  # type: ignore[arg-type]
