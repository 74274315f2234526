"""Exact ranges of a remote file, despite dropped connections, short replies and servers without ranges."""

import errno
import os
import threading
import time
import warnings

from hans.files.io.hub_urls import pinned
from hans.files.io.sources import FileSource, new_buffer
from hans.files.io.transports import Dropped, Http, Opened, Reply, changed
from hans.files.io.urls import Url

HEAD = 64 << 10  # bytes that come with the first request, which also tells the size
PAUSES = (0.0, 0.25, 1.0, 3.0)  # seconds before each further try; one that brings bytes starts them over
_WORTH_A_WARNING = 1 << 20


class RemoteFile:
    """Threads may share it, and a forked child connects anew."""

    def __init__(self, url: Url) -> None:
        self.url, self.size = pinned(url), -1
        self.whole: FileSource | None = None  # a copy, if the server sends nothing less
        self._transports: dict[int, Http | Opened] = {}  # by process; a child must not close its parent's
        self._version: str | None = None
        self._is_closed = False
        try:
            self.head = bytes(self.fetch(0, HEAD))
        except BaseException:
            self.close()
            raise
        self.is_page = self._transport().is_page

    def fetch(self, start: int, end: int, stop: threading.Event | None = None) -> memoryview:
        buffer, done, pauses = new_buffer(end - start), 0, iter(PAUSES)

        def take(data: bytes) -> None:
            nonlocal done
            if self._is_closed or (stop and stop.is_set()):
                raise OSError(errno.EBADF, "it was closed", self.url.name)
            buffer[done : done + len(data)] = data
            done += len(data)

        while self.size < 0 or start + done < min(end, self.size):
            take(b"")
            if self.whole:
                return buffer[: self.whole.read_into(start, buffer)]
            before, cause = done, "the server's reply was empty"
            try:
                self._learn(self._transport().get(start + done, end, take))
            except Dropped as error:
                cause = str(error)
                if known := self._transport().known:  # the headers came
                    self._learn(known._replace(spool=None))
            if done > before or self.whole or self.size == 0:
                pauses = iter(PAUSES)
            elif (pause := next(pauses, None)) is not None:
                time.sleep(pause)
            else:
                raise OSError(errno.EIO, f"{cause} (tried {len(PAUSES) + 1} times)", self.url.name)
        return buffer[:done]

    def close(self) -> None:
        self._is_closed = True
        for each in (self.whole, self._transports.get(os.getpid())):
            if each:
                each.close()

    def _transport(self) -> Http | Opened:
        if (process := os.getpid()) not in self._transports:
            self._transports.setdefault(process, (Http if self.url.is_http else Opened)(self.url))
        return self._transports[process]

    def _learn(self, reply: Reply) -> None:
        if self.size < 0:
            self.size, self._version = reply.size, reply.version
        is_other = reply.version and self._version and reply.version != self._version
        if reply.spool and (self.whole or is_other or reply.size != self.size):
            reply.spool.close()
        if is_other or reply.size != self.size:
            raise changed(self.url)
        if reply.spool and not reply.spool.closed:
            self.whole = FileSource(reply.spool, self.url.name)
            if self.size > _WORTH_A_WARNING:
                message = f"the server of {self.url} ignores ranges, so all of it went to a temporary file"
                warnings.warn(message, stacklevel=2)
