"""Hub models for the command: as quiet as it is, and as they were published."""

import argparse
import logging
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hans.cli.display import human
from hans.core.pending_file import PARTIAL_SUFFIX, is_path
from hans.files.hub.fetching import Request, Snapshot, fetch, library_for
from hans.files.hub.listing import Sizes, bytes_by_format, is_compressed
from hans.files.whole_files import decompress_file

_MINOR_SHARE = 0.01  # training_args.bin is no second copy of the weights


@contextmanager
def fetched(arguments: argparse.Namespace, request: Request) -> Iterator[Snapshot]:
    with _as_quiet_as(library_for(request), arguments.quiet), fetch(request) as snapshot:
        yield snapshot


@contextmanager
def published(arguments: argparse.Namespace, model: str, target: Any) -> Iterator[Path]:
    """The folder to compress. What the cache holds compressed is restored beside the target, for a while."""

    def point_out_formats(sizes: Sizes) -> Sizes:
        totals = bytes_by_format(sizes)
        least = _MINOR_SHARE * max(totals.values(), default=0)
        major = [f"{label}, {human(size)}" for label, size in totals.items() if size >= least]
        if len(major) > 1 and not (arguments.include or arguments.exclude):
            warnings.warn(
                f"{model} has weights in several formats ({'; '.join(major)}), and all will be fetched."
                " --include and --exclude choose among them,"
                " as in --include '*.safetensors' --include '*.json'",
                stacklevel=2,
            )
        return sizes

    request = Request(model, arguments.revision, arguments.include, arguments.exclude, point_out_formats)
    with fetched(arguments, request) as snapshot:
        if not (packed := {name: path for name, path in snapshot.files.items() if is_compressed(name, path)}):
            yield snapshot.folder
            return
        beside = Path(target).resolve().parent if is_path(target) else None
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".hub.", beside) as room:
            for name, path in packed.items():  # the folder is a temporary one, of links
                if not (original := Path(room, path.resolve().name)).exists():
                    decompress_file(path, original, threads=arguments.threads)
                (snapshot.folder / name).with_name(path.name).unlink()
                (snapshot.folder / name).symlink_to(original)
            yield snapshot.folder


@contextmanager
def _as_quiet_as(hub: Any, is_quiet: bool) -> Iterator[None]:
    """The library's progress bars follow hans's own rule, and its log follows -q."""
    logger = logging.getLogger(hub.__name__)
    level = logger.level
    hides_bars = (is_quiet or not sys.stderr.isatty()) and not hub.utils.are_progress_bars_disabled()
    if hides_bars:
        hub.utils.disable_progress_bars()
    logger.setLevel(logging.CRITICAL if is_quiet else level)
    try:
        yield
    finally:
        logger.setLevel(level)
        if hides_bars:
            hub.utils.enable_progress_bars()
