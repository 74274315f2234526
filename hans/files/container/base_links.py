"""What a caller gives as a base, taken apart into links, and the words for a chain that does not hold."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.container.base_hint import BaseHint, hint_for
from hans.files.container.records import SUFFIX
from hans.files.io.sources import name_of
from hans.files.io.urls import is_url

OneBase = str | os.PathLike[str] | IO[bytes] | Mapping[Any, Any]
BaseLike = OneBase | Sequence[OneBase]
PathChain = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Link:
    """`given` is what a delta should say of it, if that is not its path."""

    def __init__(self, location: Any, given: BaseHint | None) -> None:
        self.location, self.given = location, given
        if isinstance(location, Mapping):
            self.name, self.hint = "mapping", given
        else:
            self.name = given.name if given else name_of(location)
            self.hint = given or hint_for(self.name)

    def is_named(self, hint: BaseHint) -> bool:
        """It may have been compressed or restored since."""
        return bool(self.hint and self.hint.name.removesuffix(SUFFIX) == hint.name.removesuffix(SUFFIX))


def links_of(base: Any) -> list[Any]:
    """From the oldest on."""
    links = list(base) if isinstance(base, list | tuple) else [base]
    if not links:
        raise ParameterError("base is an empty list: give the chain from its oldest link on, or None")
    for number, link in enumerate(links, 1):
        if not (is_path(link) or is_url(link) or isinstance(link, Mapping) or hasattr(link, "read")):
            which = "the base" if link is base else f"link {number} of the base"
            advice = ": pass its state_dict()" if hasattr(link, "state_dict") else ""
            raise ParameterError(
                f"{which} must be a path or a binary file object, or a mapping of names to tensors,"
                f" not {type(link).__name__}{advice}"
            )
    return links


def absolute_paths(base: Any) -> list[Path] | None:
    """For a base that is opened again and again, and must outlast the process."""
    if base is None:
        return None
    links = links_of(base)
    if others := [type(link).__name__ for link in links if not is_path(link)]:
        raise ParameterError(f"resuming needs this base too, so it must be a path, not a {others[0]}")
    return [Path(link).absolute() for link in links]


def unfounded(link: Link, hint: BaseHint | None, chain: Sequence[Link]) -> str:
    """Why the oldest link cannot be read, being a delta against `hint`."""
    if hint and any(other.is_named(hint) for other in chain if other.location is not link.location):
        return (
            f"the chain is in the wrong order, since its own base, {hint}, comes later; the oldest goes first"
        )
    if len(chain) > 1 and not hint:
        return "a link is missing before it, or the chain is in the wrong order; the oldest goes first"
    return (
        f"its own base{f', {hint},' if hint else ''} is missing. Give the whole chain, the oldest first:"
        " base=[...] in Python, or --base for each"
    )


def broken_link(
    name: str, hint: BaseHint | None, before: Link, chain: Sequence[Link], error: Exception
) -> str:
    """The checksums have shown that a delta was not made against the link `before` it. Names suggest why."""
    if hint is None:
        cause = "a link is missing or wrong, or the chain is in the wrong order"
    elif before.is_named(hint):
        cause = f"that is the wrong link: it has the name of the base, {hint}, but other tensors"
    elif any(link.is_named(hint) for link in chain):
        cause = f"the chain is in the wrong order, since its base, {hint}, is elsewhere in it"
    else:
        cause = f"it names its base as {hint}, so that link is missing, or the wrong one stands for it"
    return (
        f"in the chain, {name} was not compressed against the base {before.name} before it: {cause} ({error})"
    )
