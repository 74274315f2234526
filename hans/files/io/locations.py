"""What a caller names as input, made into a path or a file object."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from hans.files.io.urls import StorageOptions, Url, with_options


def located(source: Any, storage_options: StorageOptions = None) -> AbstractContextManager[Any]:
    """For the calls that take folders too. A remote one is mirrored for the length of the block."""
    if not isinstance(source := with_options(source, storage_options), Url):
        return nullcontext(source)
    from hans.files.io.remote_folder import reached

    return reached(source)
