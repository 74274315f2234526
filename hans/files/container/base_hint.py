"""What a delta records of its base, so that a person can find it again."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from hans.core.errors import MismatchError
from hans.files.container.records import SUFFIX
from hans.files.io.sources import UNNAMED

_MAX_NAME = 512
# Libraries give every model's file the same name, and leave it to the folder to tell them apart.
_COMMON_NAME = re.compile(
    r"((pytorch_|diffusion_pytorch_|adapter_|flax_|tf_)?model|consolidated|weights|checkpoint|optimizer)"
    r"(-\d+-of-\d+)?(\..*)?"
)


class ExplainedMismatchError(MismatchError):
    """The fault is within the base, so the name that a delta has for that would only mislead."""


class BaseHint(NamedTuple):
    """A stranger's text, when it is read from a file: it is shown, and nothing is opened by it."""

    name: str
    commit: str | None = None  # if the name is a Hub id

    def __str__(self) -> str:
        return repr(self.name) + (f" at commit {self.commit}" if self.commit else "")

    def as_json(self) -> dict[str, str]:
        return {"name": self.name} | ({"commit": self.commit} if self.commit else {})


def parse_hint(field: Any) -> BaseHint | None:
    """What is not understood is skipped, since a file restores without it."""
    name, commit = (field.get("name"), field.get("commit")) if isinstance(field, dict) else (None, None)
    if not isinstance(name, str) or not name:
        return None
    return BaseHint(name[:_MAX_NAME], commit if is_commit(commit) else None)


def is_commit(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(r"[0-9a-f]{40}", text))


def hint_for(name: str) -> BaseHint | None:
    """Deltas get published, so this keeps only the end of a path, and no URL's query or home's name."""
    if name in (UNNAMED, "<stdin>"):
        return None
    if "://" in name:
        name = re.split(r"[?#]", name)[0].partition("://")[2].partition("/")[2]
        path = Path("/", name)
    else:
        path = Path(os.path.realpath(name) if name.startswith(("/dev/", "/proc/")) else os.path.abspath(name))
    is_common = _COMMON_NAME.fullmatch(path.name.removesuffix(SUFFIX))
    shows_folder = is_common and path.parent.name and str(path.parent) != os.path.expanduser("~")
    return BaseHint(f"{path.parent.name}/{path.name}" if shows_folder else path.name) if path.name else None


def missing_base(name: str, hint: BaseHint | None = None) -> MismatchError:
    return MismatchError(f"{name} was compressed against a base, and none was given{_naming(hint)}")


def wrong_base(error: MismatchError, hint: BaseHint | None) -> MismatchError:
    return error if isinstance(error, ExplainedMismatchError) else MismatchError(f"{error}{_naming(hint)}")


def changed_base(name: str) -> MismatchError:
    return ExplainedMismatchError(f"the base {name} changed while it was in use")


def _naming(hint: BaseHint | None) -> str:
    return f"; the delta names its base as {hint}" if hint else ""
