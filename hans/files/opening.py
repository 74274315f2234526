"""open: a binary file object, as gzip.open gives."""

from contextlib import ExitStack
from typing import BinaryIO, cast

from hans.codec import check_level
from hans.core.errors import ParameterError, missing
from hans.files.container import records
from hans.files.container.base import open_base
from hans.files.container.base_hint import missing_base
from hans.files.container.base_links import BaseLike
from hans.files.container.in_place import Container
from hans.files.container.unpacking import spool
from hans.files.io.sources import PathOrFile, PipeSource, open_source
from hans.files.io.urls import StorageOptions, for_base, refuse_url
from hans.files.original_reader import OriginalReader
from hans.files.original_writer import OriginalWriter


def open(
    path: PathOrFile,
    mode: str = "rb",
    *,
    level: str = "small",
    base: BaseLike | None = None,
    threads: int | None = None,
    storage_options: StorageOptions = None,
) -> BinaryIO:
    """A compressed file, to read ("rb") or write ("wb", or "xb" if it must be new) as if it were plain.

    Both kinds can seek. What is written appears on `close`, or when its `with` block ends without an error.
    `path` may be a binary file object, which is left open. To read, it may be a URL, which fsspec opens
    with `storage_options`.
    """
    level = check_level(level)
    if path is None:
        raise missing("path")
    base = for_base(base, path, storage_options)
    if mode in ("w", "wb", "x", "xb"):
        refuse_url(path)
        return cast(BinaryIO, OriginalWriter(path, mode[0] == "w", level, base, threads))
    if mode not in ("r", "rb"):
        raise ParameterError(f'mode must be "rb", "wb" or "xb", not {mode!r}; for text, use io.TextIOWrapper')
    with ExitStack() as cleanup:
        file = cleanup.enter_context(open_source(path, storage_options))
        if isinstance(file, PipeSource):  # the index comes last
            records.read_flags(file)
            file.stop_remembering()
            file = spool(file, cleanup)
        container = Container(file, cleanup.enter_context(open_base(base, threads, delta=file)), threads)
        if container.needs_base and base is None:
            raise missing_base(file.name, container.base_hint)
        return cast(BinaryIO, OriginalReader(container, threads, cleanup.pop_all()))
