"""make_patch."""

from collections.abc import Iterator, Mapping
from typing import Any

from hans.api.patches.stored import PatchWriter
from hans.api.patches.tensors import Named, Place, check_mapping
from hans.codec import FrameWriter
from hans.core.errors import ParameterError
from hans.core.memory import Scratch
from hans.core.pool import thread_count
from hans.core.view import view_of

_BATCH = 8 << 20  # bytes of tensors for each thread, at a time


def make_patch(tensors: Mapping[str, Any], base: Mapping[str, Any], *, threads: int | None = None) -> bytes:
    """What turns `base` into `tensors`, for `apply_patch`.

    Both map names to arrays or torch tensors. Each of `tensors` needs one in `base` of the same name, dtype
    and shape. Tied tensors are stored once. The result is the same at any thread count.
    """
    check_mapping(tensors, "tensors")
    check_mapping(base, "base")
    pairs = _pairs(tensors, base)
    if tensors is not base and _is_all_shared([pair for pair, _ in pairs]):
        raise ParameterError(
            "base shares its memory with the tensors, so the patch would change nothing: copy the base before"
            " they change, as copy.deepcopy does"
        )
    patch, names = PatchWriter(), dict[tuple[Place, int], list[str]]()
    for ((new, _), group), (frame, check) in zip(pairs, _frames(pairs, threads), strict=True):
        # A copy of a state_dict has lost its ties, but gives equal frames.
        if (new.place, check) not in names:
            patch.write(frame)
        names.setdefault((new.place, check), []).extend(group)
    return patch.finish(list(names.values()))


def _pairs(
    tensors: Mapping[str, Any], base: Mapping[str, Any]
) -> list[tuple[tuple[Named, Named], list[str]]]:
    pairs: dict[tuple[Place, Place], tuple[tuple[Named, Named], list[str]]] = {}
    for name in tensors:
        if not isinstance(name, str):
            raise ParameterError(f"a tensor's name must be a string, not {name!r}")
        if name not in base:
            raise ParameterError(f"base has no tensor named {name!r}, and a patch cannot add one")
        if tensors[name] is None and base[name] is None:  # a module's extra state
            continue
        new, old = Named(tensors, name, "tensors"), Named(base, name, "base")
        pairs.setdefault((new.place, old.place), ((new, old), []))[1].append(name)
    return list(pairs.values())


def _is_all_shared(pairs: list[tuple[Named, Named]]) -> bool:
    """As two calls of state_dict are."""
    return {new.place == old.place for new, old in pairs if 0 not in new.place.shape} == {True}


def _frames(
    pairs: list[tuple[tuple[Named, Named], list[str]]], threads: int | None
) -> Iterator[tuple[memoryview, int]]:
    """Each pair's frame, which lasts until the next is asked for, and its header's checksum."""
    room, batch = memoryview(b""), _BATCH * thread_count(threads, 1 << 16)
    writer = FrameWriter(trusts_bases=True)  # a patch is nobody's only copy, and apply_patch checks its base
    for number, ((new, old), _) in enumerate(pairs, 1):
        view, earlier = new.view(), old.view()
        if (view.dtype, view.shape) != (earlier.dtype, earlier.shape):
            raise ParameterError(
                f"{new.label} is {view.dtype} {view.shape}, and {old.label} is {earlier.dtype}"
                f" {earlier.shape}: a patch changes neither dtype nor shape"
            )
        writer.add(view, view.dtype, view.shape, "fast", earlier)
        if writer.bound >= batch or number == len(pairs):
            if len(room) < writer.bound:  # only what is written becomes resident
                room = memoryview(Scratch(max(writer.bound, 2 * batch)))
            writer.write_into(view_of(room, "room"), threads)
            yield from ((room[start : start + length], check) for start, length, check in writer.places())
            writer = FrameWriter(trusts_bases=True)
