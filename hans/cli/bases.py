"""The input and the base that a command names, fetched from the Hub or restored if need be."""

import argparse
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.container import records
from hans.files.container.base import Base, open_base
from hans.files.container.base_hint import BaseHint
from hans.files.container.batches import Options
from hans.files.container.guards import check_safe
from hans.files.container.index import find_hint
from hans.files.container.unpacking import spool
from hans.files.folders.names import WEIGHT_SUFFIXES
from hans.files.io.sources import PipeSource, SourceFile, name_of, open_source
from hans.files.io.walk import walk
from hans.files.rebasing import original_of


def is_hub_id(name: str) -> bool:
    """Only owner/name, with neither on disk, so that a mistyped path is not sent to the Hub."""
    has_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(WEIGHT_SUFFIXES)
    return bool(has_form) and not os.path.lexists(name.partition("/")[0])


@contextmanager
def open_inputs(
    arguments: argparse.Namespace, source: Any, target: Any = None
) -> Iterator[tuple[Any, Base | None]]:
    """What to read in place of `source`, and the base."""
    with ExitStack() as cleanup:
        if arguments.command != "compress":
            yield _with_its_base(arguments, source, arguments.base, cleanup)
            return
        is_hub_model = isinstance(source, str) and is_hub_id(source)
        _check_options(arguments, source, target, is_hub_model)
        if is_hub_model:
            from hans.cli.hub import Request, fetch

            request = Request(source, arguments.revision, arguments.include, arguments.exclude)
            source = cleanup.enter_context(fetch(arguments, request)).folder
        base = _open(arguments, arguments.base, None, cleanup)
        source, old_base = _with_its_base(arguments, source, arguments.old_base, cleanup)
        options = Options(arguments.threads)
        with original_of(source, target, base, old_base, arguments.force, options) as original:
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


def _hub_base(location: str | None) -> tuple[str, str] | None:
    """The id, and the revision if it is given as owner/name@revision."""
    model, _, revision = (location or "").partition("@")
    return (model, revision) if is_hub_id(model) and not revision.endswith(WEIGHT_SUFFIXES) else None


def _open(
    arguments: argparse.Namespace, location: str | None, commit: str | None, cleanup: ExitStack
) -> Base | None:
    if not (on_hub := _hub_base(location)):
        return cleanup.enter_context(open_base(location, arguments.threads))
    from hans.cli.hub import Request, fetch

    model, revision = on_hub
    snapshot = cleanup.enter_context(fetch(arguments, Request(model, revision or commit, is_base=True)))
    hint = BaseHint(model, snapshot.commit)
    return cleanup.enter_context(open_base(snapshot.folder, arguments.threads, hint))


def _with_its_base(
    arguments: argparse.Namespace, delta: Any, location: str | None, cleanup: ExitStack
) -> tuple[Any, Base | None]:
    """The user names the repository. The delta can only choose a commit of that one."""
    on_hub = _hub_base(location)
    if not on_hub or on_hub[1]:
        return delta, _open(arguments, location, None, cleanup)
    model, limit = on_hub[0], getattr(arguments, "max_output_size", None)
    if is_path(delta) and os.path.isdir(delta):
        hints = {_hint_in(Path(delta, name), limit) for name in walk(Path(delta)).files}
    else:
        delta = _seekable(delta, cleanup)
        hints = {_hint_in(delta, limit)}
    pinned = {hint for hint in hints if hint and hint.commit}
    commits = {str(hint.commit) for hint in pinned if hint.name.lower() == model.lower()}
    if len(commits) > 1:
        raise ParameterError(
            f"{delta} holds deltas against several commits of {model} ({', '.join(sorted(commits))}):"
            " restore its files one by one"
        )
    if pinned and not commits:
        warnings.warn(
            f"{name_of(delta)} names its base as {min(map(str, pinned))}. The latest revision of {model} is"
            f" tried; {model}@REVISION chooses another",
            stacklevel=2,
        )
    return delta, _open(arguments, location, min(commits, default=None), cleanup)


def _seekable(delta: Any, cleanup: ExitStack) -> Any:
    """The commit is in the index, which a pipe gives last."""
    source = cleanup.enter_context(open_source(delta))
    if not isinstance(source, PipeSource):
        return delta
    records.read_flags(source)  # what is no container is not worth copying
    source.stop_remembering()
    return SourceFile(spool(source, cleanup))


def _hint_in(file: Any, limit: int | None) -> BaseHint | None:
    start = None if is_path(file) else file.tell()
    with open_source(file) as source:
        hint = find_hint(source, limit)
    if start is not None:
        file.seek(start)
    return hint
