"""Reads a checkpoint's JSON, and turns whatever is wrong with it into one of hans's errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hans.core.errors import CorruptDataError, MismatchError, ParameterError, UnsupportedFormatError
from hans.files.contents import PastLimit
from hans.files.json_limits import check_nesting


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
    check_nesting(text)
    return json.loads(text.decode())


def unknown(what: str, name: object) -> UnsupportedFormatError:
    return UnsupportedFormatError(f"it has the unknown {what} {name!r:.80}; upgrade hans to read it")
