"""One request for one range of a remote file, over HTTP or any other file system of fsspec's."""

import errno
import os
import re
import threading
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from hans.core.errors import HansError, ParameterError
from hans.files.io.urls import Url

_SILENCE = 60  # seconds without a byte, after which a request counts as dropped
_PASSING = (408, 425, 429, 500, 502, 503, 504)
_REFUSALS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_IS_ENCODED = re.compile(r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*", re.ASCII)


class Dropped(Exception):
    """A failure that another try may not meet."""


class Reply(NamedTuple):
    """A server that ignores ranges has written the whole file to `spool`."""

    size: int
    version: str | None = None
    spool: IO[bytes] | None = None


Take = Callable[[bytes], None]


def changed(url: Url) -> HansError:
    return HansError(f"{url} changed while it was being read")


def file_system(url: Url) -> tuple[Any, str]:
    options = url.options
    if url.is_http and _IS_ENCODED.fullmatch(url.address):  # quoting it anew would break a signature
        options = {"encoded": True, **options}
    try:
        import fsspec

        return fsspec.url_to_fs(url.address, **options)  # type: ignore[no-any-return]
    except ImportError as error:
        raise ParameterError(f"reading {url} needs a package, as hans-codec[url] has: {error}") from None
    except (TypeError, ValueError) as error:
        raise ParameterError(f"{url} cannot be opened: {error}") from None


def described(url: Url, error: Exception) -> Exception:
    """File systems raise their own libraries' errors, which have no common base."""
    for kind, number in (
        (FileNotFoundError, errno.ENOENT),
        (PermissionError, errno.EACCES),
        (IsADirectoryError, errno.EISDIR),
    ):
        if isinstance(error, kind):
            return kind(number, os.strerror(number), url.name)
    if type(error).__name__ == "FileExpired":  # s3fs asks for the version that it opened
        return changed(url)
    cause = f"{type(error).__name__}: {error}".replace(url.address, url.name)
    status = getattr(getattr(error, "response", None), "status_code", None)  # the Hub's errors have it
    if status and status not in _PASSING:
        return OSError(_REFUSALS.get(status, errno.EIO), cause, url.name)
    is_final = isinstance(error, TypeError | ValueError) or "Credentials" in type(error).__name__
    return OSError(errno.EIO, cause, url.name) if is_final else Dropped(cause)


class Http:
    """On fsspec's session. Its own reads hide the status, and take a whole file or a part for the range."""

    def __init__(self, url: Url) -> None:
        self._url, (self._fs, _) = url, file_system(url)
        self.is_page = False
        self.known: Reply | None = None

    def get(self, start: int, end: int, take: Take) -> Reply:
        import aiohttp
        from fsspec.asyn import sync

        try:
            return sync(self._fs.loop, self._get, start, end, take)  # type: ignore[no-any-return]
        except (aiohttp.InvalidURL, aiohttp.TooManyRedirects, aiohttp.ClientSSLError) as error:
            cause = str(error) if isinstance(error, aiohttp.ClientSSLError) else type(error).__name__
            raise OSError(errno.EIO, cause, self._url.name) from None
        except aiohttp.ClientResponseError as error:  # its text has the query
            raise Dropped(error.message) from None
        except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
            raise Dropped(str(error).replace(self._url.address, self._url.name) or "timed out") from None
        except (TypeError, ValueError) as error:
            raise ParameterError(f"{self._url}, or its storage options, cannot be used: {error}") from None

    def close(self) -> None:
        """The session is fsspec's, and is shared."""

    async def _get(self, start: int, end: int, take: Take, has_range: bool = True) -> Reply:
        import aiohttp

        options = dict(self._fs.kwargs)
        options["headers"] = {**options.get("headers", {}), "Accept-Encoding": "identity"}
        if has_range:
            options["headers"]["Range"] = f"bytes={start}-{end - 1}"
        if "timeout" not in self._fs.client_kwargs:  # the default allows five minutes, however much is asked
            options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=_SILENCE, sock_read=_SILENCE))
        session = await self._fs.set_session()
        async with session.get(self._fs.encode_url(self._url.address), **options) as response:
            if response.status == 416:
                return self._checked(Reply(0))
            self._check_status(response.status, response.reason)
            self.is_page = response.content_type == "text/html"
            version = response.headers.get("ETag", "").removeprefix("W/") or None
            version = version or response.headers.get("Last-Modified")
            if response.status == 200:
                return await self._spool(response, version)
            span = re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", response.headers.get("Content-Range", ""))
            is_plain = response.headers.get("Content-Encoding", "identity") == "identity"
            if span and is_plain and int(span[1]) <= start <= int(span[2]):
                reply, at = self._checked(Reply(int(span[3]), version)), int(span[1])
                end = min(end, int(span[2]) + 1)
                async for data in response.content.iter_any():
                    take(data[max(start - at, 0) : max(end - at, 0)])
                    if (at := at + len(data)) > end:
                        break
                return reply
        if not has_range:
            raise OSError(errno.EIO, "the server sends a part that was not asked for", self._url.name)
        return await self._get(start, end, take, has_range=False)

    async def _spool(self, response: Any, version: str | None) -> Reply:
        import tempfile

        spool = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            async for data in response.content.iter_any():
                spool.write(data)
            spool.flush()
            return self._checked(Reply(spool.tell(), version, spool))
        except BaseException:
            spool.close()
            raise

    def _checked(self, reply: Reply) -> Reply:
        known = self.known = self.known or reply
        if reply.size != known.size or (reply.version and known.version and reply.version != known.version):
            raise changed(self._url)
        return reply

    def _check_status(self, status: int, reason: str | None) -> None:
        answer = f"the server answered {status} {reason or ''}".rstrip()
        if status in _PASSING:
            raise Dropped(answer)
        if status not in (200, 206):
            raise OSError(_REFUSALS.get(status, errno.EIO), answer, self._url.name)


class Opened:
    """A file of any other file system. It is opened once, so that those which pin a version can."""

    is_page, known = False, None

    def __init__(self, url: Url) -> None:
        self._url, (self._fs, self._path) = url, file_system(url)
        self._file: Any = None
        self._size, self._lock = 0, threading.Lock()

    def get(self, start: int, end: int, take: Take) -> Reply:
        try:
            data = self._read(start, end)
        except Exception as error:
            raise described(self._url, error) from error
        if len(data) <= min(end, self._size) - start:
            take(data)
            return Reply(self._size)
        if len(data) != self._size:
            raise changed(self._url)
        import tempfile

        spool = tempfile.TemporaryFile()  # noqa: SIM115
        spool.write(data)
        spool.flush()
        return Reply(self._size, None, spool)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _read(self, start: int, end: int) -> bytes:
        from fsspec.spec import AbstractBufferedFile

        with self._lock:
            if self._file is None:
                self._open()
            end = min(end, self._size)
            is_stateless = self._fs.async_impl or self._url.address.startswith("hf://")
            if start >= end or not (is_stateless and isinstance(self._file, AbstractBufferedFile)):
                self._file.seek(start)
                return bytes(self._file.read(max(end - start, 0)))
        return bytes(self._file._fetch_range(start, end))  # unlike `read`, it can run side by side

    def _open(self) -> None:
        if not self._url.is_pinned:
            self._fs.invalidate_cache(self._path)  # fsspec shares file systems, and they remember sizes
        try:
            file = self._fs.open(self._path, "rb", cache_type="none")
        except (FileNotFoundError, KeyError):
            raise IsADirectoryError if self._fs.isdir(self._path) else FileNotFoundError from None
        if getattr(file, "details", {}).get("type") == "directory":
            raise IsADirectoryError
        file.seek(0, os.SEEK_END)
        self._file, self._size = file, file.tell()
