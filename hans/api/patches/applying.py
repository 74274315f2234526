"""apply_patch: everything is checked in a first pass, and the tensors change in a second."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hans.api.patches.stored import Part, read_patch
from hans.api.patches.tensors import Named, Place, check_apart, check_mapping
from hans.codec import Patcher
from hans.core.errors import CorruptDataError, MismatchError, ParameterError
from hans.core.pool import thread_count
from hans.core.results import note_write
from hans.core.torch_tensors import import_torch
from hans.core.view import TensorView, view_of, writable_view_of

_Target = tuple[Named, Part]


def apply_patch(tensors: Mapping[str, Any], patch: Any, *, threads: int | None = None) -> None:
    """Turn the base of a patch into what `make_patch` was given, in place.

    A wrong base, a patch that was applied already and a damaged one each raise before any tensor changes.
    Tensors that the patch does not name are left alone.
    """
    check_mapping(tensors, "tensors")
    thread_count(threads, 1)
    targets = _targets(tensors, read_patch(patch))
    on_host = [target for target in targets if not target[0].is_on_device]
    on_devices = [target for target in targets if target[0].is_on_device]

    patcher, views = _patcher(on_host)
    surveys = [_survey(patcher, on_host, threads)]
    surveys += [_survey(_patcher([target])[0], [target], threads) for target in on_devices]
    changing, done, wrong = ({named for survey in surveys for named in survey[i]} for i in range(3))
    _refuse_other_bases([named for named, _ in targets], changing, done, wrong)
    check_apart([named for named, _ in targets], changing)
    source = view_of(patch, "patch")
    for named, _ in on_host:
        if named in changing and writable_view_of(named.tensor, named.label).overlaps(source):
            raise ParameterError(f"{named.label} shares memory with the patch")

    note_write(*(view for (named, _), view in zip(on_host, views, strict=True) if named in changing))
    try:
        with ThreadPoolExecutor(1) as apart:  # so that Ctrl-C takes effect only once the tensors are whole
            apart.submit(patcher.apply, threads).result()
        for target in on_devices:
            if target[0] in changing:
                _apply_on_device(target, threads)
    except CorruptDataError as error:
        raise CorruptDataError(
            f"the tensors are partly patched, and must be loaded anew. Did one change meanwhile? {error}"
        ) from error


def _targets(tensors: Mapping[str, Any], parts: list[Part]) -> list[_Target]:
    """Tied tensors come once. Of a part's names, one is enough."""
    targets: dict[Place, _Target] = {}
    for part in parts:
        if not (found := [Named(tensors, name, "tensors") for name in part.names if name in tensors]):
            raise MismatchError(f"the patch is for other tensors: none here is named {part.names[0]!r}")
        for named in found:
            if not isinstance(tensors, dict) and 0 not in named.place.shape:
                _refuse_copies(tensors, named)
            other, other_part = targets.setdefault(named.place, (named, part))
            if other_part.frame.checksum != part.frame.checksum and part.frame.count:
                raise MismatchError(f"{other.label} and {named.label} are tied, but differ in the patch")
    return list(targets.values())


def _refuse_copies(tensors: Mapping[str, Any], named: Named) -> None:
    """What numpy.load returns, say, reads a tensor anew each time, and the patched one would be dropped."""
    if Named(tensors, named.name, "tensors").place != named.place:
        raise ParameterError(f"{named.label} is a new copy each time it is read: pass a dict of the tensors")


def _patcher(targets: list[_Target]) -> tuple[Patcher, list[TensorView]]:
    patcher, views = Patcher(), [named.view() for named, _ in targets]
    for (named, part), view in zip(targets, views, strict=True):
        if (view.dtype, view.shape) != (part.frame.dtype, part.frame.shape):
            raise MismatchError(
                f"{named.label} is {view.dtype} {view.shape}, and the patch is for"
                f" {part.frame.dtype} {part.frame.shape}"
            )
        patcher.add(part.stored, f"the patch for {named.name!r}", view)
    return patcher, views


def _survey(patcher: Patcher, targets: list[_Target], threads: int | None) -> list[list[Named]]:
    """Those that the patch changes; those that it has changed already; and those that are not its base."""
    return [[targets[i][0] for i in numbers] for numbers in (patcher.changing(), *patcher.survey(threads))]


def _refuse_other_bases(
    tensors: list[Named], changing: set[Named], done: set[Named], wrong: set[Named]
) -> None:
    if done and done >= changing and not wrong:
        raise MismatchError("the patch has been applied to these tensors already")
    if differing := [named for named in tensors if named in (wrong or done)]:
        state = "from both its base and its result" if wrong else "from its base, and is patched already"
        raise MismatchError(
            f"the patch was made against another base: {differing[0].label} differs {state}"
            f" ({len(differing)} of {len(tensors)} tensors do)"
        )


def _apply_on_device(target: _Target, threads: int | None) -> None:
    patcher, (view,) = _patcher([target])
    patcher.apply(threads)
    with import_torch().inference_mode():  # which may write to any tensor
        target[0].tensor.copy_(view.owner[0])
