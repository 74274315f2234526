"""Tells a Hub id from a path."""

import os
import re
from typing import Any

from hans.files.io.suffixes import WEIGHT_SUFFIXES


def is_hub_id(name: str) -> bool:
    """Only owner/name, with neither on disk, so that a mistyped path is not sent to the Hub."""
    has_form = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not name.endswith(WEIGHT_SUFFIXES)
    return bool(has_form) and not os.path.lexists(name.partition("/")[0])


def on_hub(location: Any) -> tuple[str, str] | None:
    """The id, and the revision if it is given as owner/name@revision. A `Path` is never an id."""
    model, _, revision = (location if isinstance(location, str) else "").partition("@")
    return (model, revision) if is_hub_id(model) and not revision.endswith(WEIGHT_SUFFIXES) else None
