"""A remote folder, as a temporary local one that the rest of hans can walk.

Plain files are fetched. A container gets an empty stand-in of its size, which `open_source` reads from afar.
Only hans reads containers, and anything else that opened a stand-in would find no valid file.
"""

import copy
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hans.core.errors import CorruptDataError, HansError, ParameterError
from hans.files.io.hub_urls import pinned
from hans.files.io.remote_file import RemoteFile
from hans.files.io.remote_source import RemoteSource
from hans.files.io.sources import STAND_INS, new_buffer
from hans.files.io.suffixes import SUFFIX
from hans.files.io.transports import Dropped, described, file_system
from hans.files.io.urls import Url

Choose = Callable[[list[str]], list[str]]

_MANIFEST = "hans-manifest.json"
_MAX_MANIFEST = 64 << 20
_SIDE_BY_SIDE = 8


@contextmanager
def reached(url: Url, choose: Choose = list) -> Iterator[Any]:
    """The URL of a file, now open; or the path of a folder's mirror, with the files that `choose` keeps."""
    with ExitStack() as cleanup:
        url, file, failure = pinned(url), None, None
        if not url.name.endswith("/"):
            try:
                cleanup.callback((file := RemoteFile(url)).close)
            except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
                failure = error
        names = _names(url, failure) if not file or file.is_page else None
        if file and names is None:
            url = copy.copy(url)
            url.opened = file
            yield url
            return
        if names is None:
            raise failure or ParameterError(
                f"{url} has no {_MANIFEST}, without which HTTP cannot list a folder"
                if url.is_http
                else f"{url} holds no files"
            )
        room = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="hans-")), "remote")
        root = room / (url.last_name if url.last_name not in ("", ".", "..") else "folder")
        root.mkdir(parents=True)
        with ThreadPoolExecutor(_SIDE_BY_SIDE) as pool:
            list(pool.map(lambda name: _mirror(url, name, root, cleanup), choose(names)))
        try:
            yield root
        except HansError as error:  # people know the folder by its URL
            error.args = (str(error).replace(str(root), url.name.rstrip("/")),)
            raise


def _names(url: Url, failure: OSError | None) -> list[str] | None:
    """None if it is no folder. A folder's own name ends in a slash."""
    try:
        names = _listed_by_manifest(url) if url.is_http else _listed(url)
    except (FileNotFoundError, PermissionError) as error:
        if isinstance(error, PermissionError) and url.name.endswith("/") and not failure:
            raise
        return None
    for name in names:
        if "\0" in name or not {"", ".", ".."}.isdisjoint(name.removesuffix("/").split("/")):
            raise CorruptDataError(f"{url} lists {name!r:.80}, which is not a path within the folder")
    return names or None


def _listed(url: Url) -> list[str]:
    system, path = file_system(url)
    prefix = f"{path.rstrip('/')}/".lstrip("/")
    try:
        if not url.is_pinned:
            system.invalidate_cache()
        found = [name.lstrip("/") for name in system.find(path)]
    except Exception as error:
        failure = described(url, error)
        raise (
            OSError(f"{url} cannot be listed: {failure}") if type(failure) is Dropped else failure
        ) from error
    return [name.removeprefix(prefix) for name in found if name.startswith(prefix) and name != prefix]


def _listed_by_manifest(url: Url) -> list[str]:
    """The manifest is checked later, as any folder's is. A link to a file is fetched as that file."""
    with RemoteSource(RemoteFile(url.joined(_MANIFEST))) as source:
        text = source.read(0, _MAX_MANIFEST)
    endings = {"container": SUFFIX, "copy": "", "folder": "/"}
    try:
        members = {member["name"]: member for member in json.loads(text)["members"]}

        def ending(name: str) -> str:
            member = members[name]
            return ending(member["target"]) if "target" in member else endings[member["kind"]]

        names = {name + ending(name): "target" in member for name, member in members.items()}
        return [_MANIFEST, *(name for name, is_link in names.items() if not (is_link and name.endswith("/")))]
    except (ValueError, TypeError, KeyError, RecursionError):
        if text.lstrip().startswith(b"<"):  # some servers have a page for every path
            return []
        raise CorruptDataError(f"{url.joined(_MANIFEST)} is damaged, or is from a newer release") from None


def _mirror(url: Url, name: str, root: Path, cleanup: ExitStack) -> None:
    path = root / name
    (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
    if name.endswith("/"):
        return
    with suppress(FileNotFoundError) if url.is_http else ExitStack():  # the manifest's check will name it
        file = RemoteFile(url.joined(name))
        cleanup.callback(file.close)
        with open(path, "wb") as local:
            if name.lower().endswith(SUFFIX):
                local.truncate(file.size)
                status = os.fstat(local.fileno())
                STAND_INS[status.st_dev, status.st_ino] = lambda: RemoteSource(file, owned=False)
                cleanup.callback(STAND_INS.pop, (status.st_dev, status.st_ino), None)
                return
            with RemoteSource(file) as source:
                source.expect([(0, file.size)])
                buffer = new_buffer(1 << 20)
                while count := source.read_into(local.tell(), buffer):
                    local.write(buffer[:count])
