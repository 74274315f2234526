"""The input and the base that a command names, fetched from the Hub or restored if need be."""

import argparse
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.container import records
from hans.files.container.base import Base, open_base
from hans.files.container.base_hint import BaseHint
from hans.files.container.base_location import pinned_commit, reached_base
from hans.files.container.batches import Options
from hans.files.container.guards import check_safe
from hans.files.container.unpacking import spool
from hans.files.hub.ids import is_hub_id, on_hub
from hans.files.io.locations import located
from hans.files.io.sources import PipeSource, SourceFile, name_of, open_source
from hans.files.io.urls import for_base, is_url
from hans.files.rebasing import original_of


@contextmanager
def open_inputs(
    arguments: argparse.Namespace, source: Any, target: Any = None
) -> Iterator[tuple[Any, Base | None]]:
    """What to read in place of `source`, and the base."""
    with ExitStack() as cleanup:
        options = dict(arguments.storage_option)
        location = for_base(arguments.base, source, options)
        old_location = for_base(getattr(arguments, "old_base", None), source, options)
        is_hub_model = isinstance(source, str) and is_hub_id(source)
        if is_url(source) and getattr(arguments, "rm", False):
            raise ParameterError(f"{name_of(source)} is no local file, so --rm cannot remove it")
        source = cleanup.enter_context(located(source, options))
        if arguments.command != "compress":
            yield _with_its_base(arguments, source, location, cleanup)
            return
        _check_options(arguments, source, target, is_hub_model)
        if is_hub_model:
            from hans.cli.hub import published

            source = cleanup.enter_context(published(arguments, source, target))
        base = _open(arguments, location, None, cleanup)
        source, old_base = _with_its_base(arguments, source, old_location, cleanup)
        with original_of(
            source, target, base, old_base, arguments.force, Options(arguments.threads)
        ) as original:
            yield original, base


def _check_options(arguments: argparse.Namespace, source: Any, target: Any, is_hub_model: bool) -> None:
    if not is_hub_model and (arguments.revision or arguments.include or arguments.exclude):
        raise ParameterError(
            f"--revision, --include and --exclude are for Hub models, and {name_of(source)} is not one."
            " A base takes its revision as owner/name@REVISION"
        )
    if arguments.old_base is None:
        return
    if arguments.rm:
        raise ParameterError("--rm does not go with --old-base: verify the result, then remove the old delta")
    if is_path(target) and arguments.output is None:
        raise ParameterError("--old-base needs -o, to name the new delta")
    check_safe(source, target, None, is_compressing=False)


def _open(
    arguments: argparse.Namespace, chain: list[Any] | None, delta: Any, cleanup: ExitStack
) -> Base | None:
    reach = partial(_reached, arguments)
    return cleanup.enter_context(open_base(chain, arguments.threads, delta=delta, reach=reach))


@contextmanager
def _reached(
    arguments: argparse.Namespace, location: Any, delta: Any
) -> Iterator[tuple[Any, BaseHint | None]]:
    """As in Python, but with the command's progress and limits."""
    if not (named := on_hub(location)):
        with reached_base(location, None) as reached:
            yield reached
        return
    from hans.cli.hub import fetched
    from hans.files.hub.fetching import Request

    model, revision = named
    limit = getattr(arguments, "max_output_size", None)
    commit = revision or (None if delta is None else pinned_commit(delta, model, limit))
    with fetched(
        arguments, Request(model, commit, may_be_partial=arguments.command != "compress")
    ) as snapshot:
        yield snapshot.folder, BaseHint(model, snapshot.commit)


def _with_its_base(
    arguments: argparse.Namespace, delta: Any, chain: list[Any] | None, cleanup: ExitStack
) -> tuple[Any, Base | None]:
    named = on_hub(chain[-1]) if chain else None
    if named and not named[1] and not (is_path(delta) and os.path.isdir(delta)):
        delta = _seekable(delta, cleanup)
    return delta, _open(arguments, chain, delta, cleanup)


def _seekable(delta: Any, cleanup: ExitStack) -> Any:
    """The commit is in the index, which a pipe gives last."""
    source = cleanup.enter_context(open_source(delta))
    if not isinstance(source, PipeSource):
        return delta
    records.read_flags(source)  # what is no container is not worth copying
    source.stop_remembering()
    return SourceFile(spool(source, cleanup))
