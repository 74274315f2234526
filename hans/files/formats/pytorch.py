"""What torch.save writes: a pickle of views onto storages, in a zip archive or in the older plain layout."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from hans.core.dtypes import BY_NAME, UINT8, big_endian
from hans.core.limits import MAX_HEADER, MAX_NESTING, MAX_PICKLE_NAME, MAX_RANK, MAX_TENSORS
from hans.files.formats._tensor import Tensor, are_sizes
from hans.files.formats.contents import Contents, as_stored
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.pickle_opcodes import Global, Node, Persistent, Pickle, as_name, read_pickle
from hans.files.formats.problems import NotUnderstood, PastLimit, TooDeep, TooManyDimensions, TooManyTensors
from hans.files.io.sources import Source

_SPARE_VISITS = 100_000  # for objects that are shared, beyond the few that an opcode can need
_MAX_WRAPPERS = 4
_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Bool": "bool",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
    "QInt8": "int8",
    "QInt32": "int32",
}
_TENSOR_MAKERS = ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3")
_MODULE_FIELDS = ("_modules", "_parameters", "_buffers")  # which state_dict() leaves out of names


def read(source: Source) -> Contents:
    """The older layout: five pickles, then each storage behind its length."""
    reader = HeaderReader(source)
    _, _, _, pickle, keys = (read_pickle(reader) for _ in range(5))
    storages, offsets, position = _storages(pickle.persistents), {}, reader.position
    for _, key in keys.value.items:
        offsets[as_name(key)] = position + 8
        position += 8 + storages[key].nbytes
    return _contents(pickle, storages, offsets, is_big_endian=False)


def read_archived(
    source: Source, pickle_start: int, offsets: Mapping[str, int], is_big_endian: bool
) -> Contents:
    pickle = read_pickle(HeaderReader(source, pickle_start))
    return _contents(pickle, _storages(pickle.persistents), offsets, is_big_endian)


def _storages(references: list[Persistent]) -> dict[str, Tensor]:
    storages = {}
    for identity in (reference.identity for reference in references):
        if identity[0] == "storage":
            _, kind, key, _, length = identity[:5]
            dtype = BY_NAME[_STORAGE_TYPES.get(kind.name.removesuffix("Storage"), "uint8")]
            storages[key] = Tensor(f"storage {as_name(key)}", dtype, (length,), 0)
    return storages


def _contents(
    pickle: Pickle, storages: dict[str, Tensor], offsets: Mapping[str, int], is_big_endian: bool
) -> Contents:
    if absent := storages.keys() - offsets.keys():
        raise NotUnderstood(f"storage {min(absent)!r} is missing or deflated")
    placed = {key: storage.at(offsets[key]) for key, storage in storages.items()}
    blocks, problem = dict(placed), None
    tensors: dict[str, Tensor] = {}
    namesakes: Counter[str] = Counter()
    unreached = set(placed)
    try:
        found = list(_find_tensors(pickle))
    except PastLimit as error:  # the storages are known, and still compress well
        found, problem = [], str(error)
    for name, maker, arguments in found:
        path = name
        while name in tensors:
            namesakes[path] += 1
            name = f"{path}#{namesakes[path] + 1}"
        tensor = _view(name, maker, arguments, placed)
        if tensor is None:
            problem = problem or f"only torch can rebuild tensor {name!r}"
            continue
        tensors[name], key = tensor, arguments[0].identity[2]
        unreached.discard(key)
        if blocks[key] is placed[key]:
            blocks[key] = _read_as(placed[key], tensor)
    if unreached:
        problem = problem or f"storage {min(unreached)!r} belongs to something that only torch can rebuild"
    contents = Contents("PyTorch", list(tensors.values()), list(blocks.values()), problem=problem)
    for group in (contents.tensors, contents.blocks) if is_big_endian else ():
        group[:] = (tensor.read_as(big_endian(tensor.dtype), tensor.shape) for tensor in group)
    return contents


def _view(name: str, maker: str, arguments: Any, storages: dict[str, Tensor]) -> Tensor | None:
    """None for sparse, quantized or lazily negated tensors, and the like."""
    if maker not in _TENSOR_MAKERS:
        return None
    reference, start, shape, strides = arguments[:4]
    if max(len(shape), len(strides)) > MAX_RANK:
        raise TooManyDimensions
    storage, is_storage_view = storages[as_name(reference.identity[2])], any(reference.identity[5:6])
    dtype = BY_NAME.get(arguments[6].name) if maker.endswith("v3") else storage.dtype
    is_lazy = len(arguments) > 6 and isinstance(arguments[-1], Node) and arguments[-1].items
    if dtype is None or is_storage_view or is_lazy:
        return None
    if not are_sizes((start, *strides)):
        raise NotUnderstood(f"tensor {name!r} has an impossible position")
    byte_strides = tuple(step * dtype.itemsize for step in strides)
    tensor = Tensor(name, dtype, tuple(shape), storage.offset + start * dtype.itemsize, byte_strides)
    if tensor.nbytes and tensor.end > storage.end:
        raise NotUnderstood(f"tensor {name!r} is larger than its storage")
    return tensor


def _read_as(storage: Tensor, tensor: Tensor) -> Tensor:
    """A storage takes the name and rows of a tensor that covers it; an untyped one, any tensor's dtype."""
    if tensor.nbytes == storage.nbytes and (whole := as_stored(tensor)):
        return whole
    if storage.dtype is UINT8 and tensor.dtype is not UINT8:
        return storage.read_as(tensor.dtype, (storage.nbytes // tensor.dtype.itemsize,))
    return storage


def _find_tensors(pickle: Pickle) -> Iterator[tuple[str, str, Any]]:
    """Each tensor's dotted path, the function that would make it, and that function's arguments.

    What is shared is found under each of its paths, as state_dict() finds it; a cycle is not followed.
    Deltas refer to a base's tensors by these names, so the format fixes them.
    """
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", pickle.value, ())]
    branches: dict[int, list[tuple[Any, Any]]] = {}
    visits = tensors = name_bytes = 0
    while pending:
        path, value, ancestors = pending.pop()
        maker, arguments = _unwrap(value)
        if maker.startswith("_rebuild_"):
            if (tensors := tensors + 1) > MAX_TENSORS:
                raise TooManyTensors
            yield path or "tensor", maker, arguments
            continue
        if not isinstance(value, Node | tuple) or id(value) in ancestors:
            continue
        if id(value) not in branches:  # a shared table of labels is looked through once
            branches[id(value)] = _branches(value)
        children = branches[id(value)]
        visits += len(children)
        if visits > 4 * pickle.opcodes + _SPARE_VISITS:
            raise PastLimit("its objects are shared along too many paths")
        if len(ancestors) >= MAX_NESTING:
            raise TooDeep
        ancestors = (*ancestors, id(value))
        for key, child in reversed(children):
            name = _extended(path, key)
            if (name_bytes := name_bytes + len(name)) > MAX_HEADER:
                raise PastLimit(f"its names take more than {MAX_HEADER} characters")
            pending.append((name, child, ancestors))


def _branches(value: Node | tuple[Any, ...]) -> list[tuple[Any, Any]]:
    """The parts that could hold a tensor, with their keys."""
    if isinstance(value, tuple):
        children: list[tuple[Any, Any]] = list(enumerate(value))
    else:
        children = [*value.items, (None, value.state), (None, value.arguments)]
    return [(key, child) for key, child in children if child and isinstance(child, Node | tuple)]


def _extended(path: str, key: Any) -> str:
    is_named = (
        key not in _MODULE_FIELDS if isinstance(key, str) else isinstance(key, int) and key.bit_length() < 256
    )
    if not is_named:
        return path
    if len(name := f"{path}.{key}" if path else str(key)) > MAX_PICKLE_NAME:
        raise PastLimit(f"a name is longer than {MAX_PICKLE_NAME} characters")
    return name


def _unwrap(value: Any) -> tuple[str, Any]:
    """Looks through parameters and tensor subclasses."""
    for _ in range(_MAX_WRAPPERS):
        if (
            not isinstance(value, Node)
            or not isinstance(value.maker, Global)
            or not value.maker.module.startswith("torch")
        ):
            return "", None
        if value.maker.name.startswith("_rebuild_parameter"):
            value = value.arguments[0]
        elif value.maker.name.startswith("_rebuild_from_type"):
            value = Node(value.arguments[0], value.arguments[2])
        else:
            return value.maker.name, value.arguments
    return "_rebuild_unknown", None
