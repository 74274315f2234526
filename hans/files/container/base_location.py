"""Where a base is: at a path, at a URL, or on the Hub, at the commit that its delta names."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.container.base_hint import BaseHint, hint_for
from hans.files.container.index import find_hint
from hans.files.hub.ids import on_hub
from hans.files.io.locations import located
from hans.files.io.sources import Source, name_of, open_source
from hans.files.io.urls import is_url
from hans.files.io.walk import walk

Reach = Callable[[Any, Any], AbstractContextManager[tuple[Any, BaseHint | None]]]


@contextmanager
def reached_base(location: Any, delta: Any) -> Iterator[tuple[Any, BaseHint | None]]:
    """What to open, and what a delta should say of it if that is not its path."""
    if named := on_hub(location):
        from hans.files.hub.fetching import Request, fetch

        model, revision = named
        commit = revision or (None if delta is None else pinned_commit(delta, model))
        with fetch(Request(model, commit, may_be_partial=True, is_silent_offline=True)) as snapshot:
            yield snapshot.folder, BaseHint(model, snapshot.commit)
        return
    with located(location) as reached:
        is_mirror = is_url(location) and isinstance(reached, Path)
        yield reached, hint_for(f"/{reached.name}") if is_mirror else None


def pinned_commit(delta: Any, model: str, max_output_size: int | None = None) -> str | None:
    """The user names the repository. The delta can only choose a commit of that one."""
    if is_path(delta) and os.path.isdir(delta):
        hints = {_hint_in(Path(delta, name), max_output_size) for name in walk(Path(delta)).files}
    else:
        hints = {_hint_in(delta, max_output_size)}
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
    return min(commits, default=None)


def _hint_in(file: Any, limit: int | None) -> BaseHint | None:
    """A pipe shows none, and is left unread."""
    if isinstance(file, Source):
        return find_hint(file, limit)
    if is_path(file) and not is_url(file) and not os.path.isfile(file):
        return None
    start = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    with open_source(file) as source:
        hint = find_hint(source, limit)
    if start is not None:
        file.seek(start)
    return hint
