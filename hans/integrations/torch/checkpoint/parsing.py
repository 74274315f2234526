"""Reads a checkpoint's JSON, and turns whatever is wrong with it into one of hans's errors."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hans.api.round_trip import decompress
from hans.codec import FrameSet
from hans.core.errors import CorruptDataError, MismatchError, ParameterError, UnsupportedFormatError
from hans.core.view import view_of
from hans.files.formats.json_limits import check_nesting
from hans.files.formats.problems import PastLimit


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Stored JSON may hold any type where another is expected."""
    try:
        yield
    except (PastLimit, UnsupportedFormatError) as error:
        raise UnsupportedFormatError(f"{what} cannot be read: {error}") from error
    except ParameterError:
        raise
    except (
        CorruptDataError,
        MismatchError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RuntimeError,
    ) as error:
        raise CorruptDataError(f"{what} is malformed: {error!r:.200}") from error


def parse_json(text: bytes) -> Any:
    check_nesting([text])
    return json.loads(text.decode())


def parse_json_frame(blob: bytes, check_size: Callable[[int], None]) -> Any:
    """A first pass keeps nothing, so that the text is known to be sound before it is allocated."""
    frames = FrameSet()
    frame = frames.add(blob, "its frame")
    check_size(frame.nbytes)

    def segments() -> Iterator[bytes]:
        for start in range(0, frame.nbytes, frame.segment_size):
            segment = bytearray(min(frame.segment_size, frame.nbytes - start))
            frames.read_into(start, view_of(segment, "a segment"), None, 1)
            yield bytes(segment)

    check_nesting(segments())
    return json.loads(decompress(blob).decode())


def unknown(what: str, name: object) -> UnsupportedFormatError:
    return UnsupportedFormatError(f"it has the unknown {what} {name!r:.80}; upgrade hans to read it")
