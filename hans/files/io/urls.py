"""A file or a folder that fsspec reaches. Nothing is imported or fetched until it is opened."""

import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from hans.core.errors import ParameterError

StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"([a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/@]*:[^/]*@|(?<=http://)[^/]*@|(?<=https://)[^/]*@")
_QUERY = re.compile(r"(https?://[^?#]*)[?#].*")


class Url:
    def __init__(self, address: str, options: StorageOptions = None) -> None:
        scheme, _, rest = address.partition("://")
        self.address, self.options = f"{scheme.lower()}://{rest}", dict(options or {})
        self.is_http = self.address.startswith(("http://", "https://"))
        self.name = shown(self.address)
        self.is_pinned = False  # to a version that cannot change
        self.opened: Any = None  # a RemoteFile, which its readers then share

    def __str__(self) -> str:
        return self.name

    @property
    def last_name(self) -> str:
        last = self.name.partition("::")[0].rstrip("/").rpartition("/")[2] or self.name.rpartition("/")[2]
        return os.path.basename(unquote(last)) if self.is_http else last

    def joined(self, name: str) -> "Url":
        """A folder's query, such as a signature for all that it holds, goes with each member."""
        path, mark, rest = self.address.partition("?" if self.is_http else "::")
        name = quote(name, errors="surrogateescape") if self.is_http else name
        member = Url(f"{path.removesuffix('/')}/{name}{mark}{rest}", self.options)
        if self.is_pinned:
            member.name, member.is_pinned = f"{self.name.removesuffix('/')}/{name}", True
        return member


def is_url(location: Any) -> bool:
    return isinstance(location, Url) or (isinstance(location, str) and bool(_URL.match(location)))


def shown(address: str) -> str:
    """Without the passwords and signatures, which must stay out of messages and deltas."""
    return _QUERY.sub(r"\1", _LOGIN.sub("", address)) if is_url(address) else address


def with_options(location: Any, options: StorageOptions) -> Any:
    """A `Url` if the location is one, and else the location itself."""
    if options is not None and not isinstance(options, Mapping):
        raise ParameterError(f"storage_options must be a mapping, not {type(options).__name__}")
    if not isinstance(location, str) or not is_url(location):
        return location
    if location.startswith("file://"):
        return location.removeprefix("file://")
    return Url(location, options)


def for_base(base: Any, source: Any, options: StorageOptions) -> Any:
    """Options hold credentials, so those of a remote source go only to a base on the same service."""
    if isinstance(base, list | tuple):
        return [for_base(link, source, options) for link in base]

    def service(location: Any) -> str:
        scheme, _, rest = shown(str(location)).lower().partition("://")
        return f"{scheme}://{rest.partition('/')[0]}" if scheme in ("http", "https") else scheme

    is_elsewhere = is_url(source) and is_url(base) and service(source) != service(base)
    return with_options(base, None if is_elsewhere else options)


def refuse_url(target: Any) -> None:
    if is_url(target):
        raise ParameterError(
            f"{shown(str(target))} is a URL, and hans only reads those: write to a path, or to the file"
            " object that fsspec.open gives"
        )
