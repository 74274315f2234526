"""Ordered, asynchronous execution."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import TracebackType

from hans.core.errors import HansError


class Stream:
    """Runs calls one after another on a background thread.

    After a call fails, later ones are skipped, as they may depend on it. `synchronize()` raises the error
    and makes the stream usable again. Leaving a `with` block synchronizes.
    """

    def __init__(self) -> None:
        self._start()

    def synchronize(self) -> None:
        """Wait for every call queued so far, and raise the first error among them."""
        if error := self._submit(self._take_error, is_work=False).result():
            raise error

    def __enter__(self) -> "Stream":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.synchronize()

    def _start(self) -> None:
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._thread = ThreadPoolExecutor(1, "hans-stream")
        self._error: BaseException | None = None
        self._unfinished = 0

    def _enqueue(self, call: Callable[[], object]) -> None:
        self._submit(lambda: self._attempt(call), is_work=True)

    def _submit(
        self, step: Callable[[], BaseException | None], is_work: bool
    ) -> Future[BaseException | None]:
        if self._process != os.getpid():
            was_busy = self._unfinished > 0
            self._start()
            if was_busy:
                self._error = HansError("the process forked before the stream's calls had finished")
        with self._lock:
            self._unfinished += is_work
            return self._thread.submit(step)

    def _attempt(self, call: Callable[[], object]) -> None:
        try:
            if self._error is None:
                call()
        except BaseException as error:
            self._error = error
        with self._lock:
            self._unfinished -= 1

    def _take_error(self) -> BaseException | None:
        error, self._error = self._error, None
        return error
