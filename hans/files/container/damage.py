"""Finds which of a damaged container's tensors cannot be read."""

from bisect import bisect_right

from hans.core.errors import CorruptDataError, MismatchError
from hans.files.container.base import Base
from hans.files.container.in_place import Container
from hans.files.container.records import MAX_PIECE
from hans.files.io.sources import Source, new_buffer


def damaged_tensors(file: Source, base: Base | None, threads: int | None) -> list[str] | None:
    """None if there is no telling: the file is a pipe, or the damage is in what lists the tensors."""
    if file.size is None:
        return None
    try:
        container = Container(file, base, threads)
    except CorruptDataError:
        return None
    buffer = new_buffer(min(container.size, MAX_PIECE))

    def is_damaged(start: int, end: int) -> bool:
        try:
            container.fill(start, buffer[: end - start])
        except CorruptDataError:
            return True
        except MismatchError:
            if not container.lenders:
                raise
            return True
        return False

    # Records first: tensors may overlap, so reading each in full could take any time.
    faulty = [span for span in container.spans(0, container.size) if is_damaged(*span)]
    ends, names = [end for _, end in faulty], []
    for tensor in container.contents.tensors:
        for number in range(bisect_right(ends, tensor.offset), len(faulty) if tensor.nbytes else 0):
            start, end = max(faulty[number][0], tensor.offset), min(faulty[number][1], tensor.end)
            if start >= end:
                break
            if (start, end) == faulty[number] or is_damaged(start, end):
                names.append(tensor.name)
                break
    return names
