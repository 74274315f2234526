"""What torch.save writes: a pickle of views onto storages, in a zip archive or in the older plain layout."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from hans.core.dtypes import BY_NAME, UINT8, big_endian
from hans.files.contents import Contents, NotUnderstood, Tensor, as_stored
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.pickle_opcodes import Global, Node, Persistent, read_pickle
from hans.files.sources import Source

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_NAME, _MAX_DEPTH, _MAX_VISITS = 4096, 200, 2_000_000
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


def matches(start: bytes) -> bool:
    as_binary, as_text = _LEGACY_MAGIC.to_bytes(10, "little"), b"L%d" % _LEGACY_MAGIC
    return (start.startswith(b"\x80") and as_binary in start[:24]) or start.startswith(as_text)


def read(source: Source) -> Contents:
    """The older layout: five pickles, then each storage behind its length."""
    reader = HeaderReader(source)
    _, _, _, (root, references), (keys, _) = (read_pickle(reader) for _ in range(5))
    storages, offsets, position = _storages(references), {}, reader.position
    for _, key in keys.items:
        offsets[key] = position + 8
        position += 8 + storages[key].nbytes
    return _contents(root, storages, offsets, is_big_endian=False)


def read_archived(
    source: Source, pickle_start: int, offsets: Mapping[str, int], is_big_endian: bool
) -> Contents:
    root, references = read_pickle(HeaderReader(source, pickle_start))
    return _contents(root, _storages(references), offsets, is_big_endian)


def _storages(references: list[Persistent]) -> dict[str, Tensor]:
    storages = {}
    for identity in (reference.identity for reference in references):
        if identity[0] == "storage":
            _, kind, key, _, length, *_ = identity
            if not isinstance(key, str):
                raise NotUnderstood("a storage's key is not text")
            dtype = BY_NAME[_STORAGE_TYPES.get(kind.name.removesuffix("Storage"), "uint8")]
            storages[key] = Tensor(f"storage {key}", dtype, (length,), 0)
    return storages


def _contents(
    root: Any, storages: dict[str, Tensor], offsets: Mapping[str, int], is_big_endian: bool
) -> Contents:
    if absent := storages.keys() - offsets.keys():
        raise NotUnderstood(f"storage {min(absent)!r} is missing or deflated")
    placed = {key: replace(storage, offset=offsets[key]) for key, storage in storages.items()}
    blocks, problem = dict(placed), None
    tensors: dict[str, Tensor] = {}
    for name, maker, arguments in _find_tensors(root):
        while name in tensors:
            name += f"#{len(tensors)}"
        tensor = _view(name, maker, arguments, placed)
        if tensor is None:
            problem = problem or f"only torch can rebuild tensor {name!r}"
            continue
        tensors[name], key = tensor, arguments[0].identity[2]
        if blocks[key] is placed[key]:
            blocks[key] = _read_as(placed[key], tensor)
    contents = Contents("PyTorch", list(tensors.values()), list(blocks.values()), problem=problem)
    for group in (contents.tensors, contents.blocks) if is_big_endian else ():
        group[:] = (replace(tensor, dtype=big_endian(tensor.dtype)) for tensor in group)
    return contents


def _view(name: str, maker: str, arguments: Any, storages: dict[str, Tensor]) -> Tensor | None:
    """None for sparse, quantized or lazily negated tensors, and the like."""
    if maker not in _TENSOR_MAKERS:
        return None
    reference, start, shape, strides = arguments[:4]
    storage, is_storage_view = storages[reference.identity[2]], any(reference.identity[5:])
    dtype = BY_NAME.get(arguments[6].name) if maker.endswith("v3") else storage.dtype
    is_lazy = len(arguments) > 6 and isinstance(arguments[-1], Node) and arguments[-1].items
    if dtype is None or is_storage_view or is_lazy:
        return None
    if not all(type(number) is int and number >= 0 for number in (start, *strides)):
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
        return replace(storage, dtype=tensor.dtype, shape=(storage.nbytes // tensor.dtype.itemsize,))
    return storage


def _find_tensors(root: Any) -> Iterator[tuple[str, str, Any]]:
    """Each tensor's dotted path, the function that would make it, and that function's arguments.

    What is shared is found under each of its paths, as state_dict() finds it; a cycle is not followed.
    """
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", root, ())]
    visits = 0
    while pending:
        path, value, ancestors = pending.pop()
        maker, arguments = _unwrap(value)
        if maker.startswith("_rebuild_"):
            yield path or "tensor", maker, arguments
            continue
        if not isinstance(value, Node | tuple) or id(value) in ancestors:
            continue
        children = list(enumerate(value)) if isinstance(value, tuple) else value.items
        if isinstance(value, Node):
            children = [*children, (None, value.state), (None, value.arguments)]
        visits += len(children)
        if visits > _MAX_VISITS or len(ancestors) > _MAX_DEPTH or len(path) > _MAX_NAME:
            yield path[:80], "too tangled to follow", None
            return
        ancestors = (*ancestors, id(value))
        for key, child in reversed(children):
            if child and isinstance(child, Node | tuple):
                is_named = isinstance(key, str | int) and key not in _MODULE_FIELDS
                name = f"{path}.{key}" if path else str(key)
                pending.append((name if is_named else path, child, ancestors))


def _unwrap(value: Any) -> tuple[str, Any]:
    """Looks through parameters and tensor subclasses."""
    if (
        not isinstance(value, Node)
        or not isinstance(value.maker, Global)
        or not value.maker.module.startswith("torch")
    ):
        return "", None
    if value.maker.name.startswith("_rebuild_parameter"):
        return _unwrap(value.arguments[0])
    if value.maker.name.startswith("_rebuild_from_type"):
        return _unwrap(Node(value.arguments[0], value.arguments[2]))
    return value.maker.name, value.arguments
