"""Restores a container into a file, each thread writing what it has decoded while that is in its cache."""

import os
from functools import partial

from hans.core.pool import run_tasks, thread_count
from hans.core.view import view_of
from hans.files.container.batches import Options
from hans.files.container.in_place import Container
from hans.files.container.records import RUN
from hans.files.io.sources import new_buffer

_RUNS_A_THREAD = 16  # between reports of progress


def scatter(container: Container, descriptor: int, options: Options) -> None:
    """The container must be one that decodes on one thread."""
    runs: list[tuple[int, int]] = []
    for start, end in container.spans(0, container.size):
        if runs and end - runs[-1][0] <= RUN:
            start = runs.pop()[0]
        runs.append((start, end))
    threads = thread_count(options.threads, max(len(runs), 1))
    buffers = [new_buffer(max((end - start for start, end in runs), default=1)) for _ in range(threads)]

    def restore(batch: list[tuple[int, int]], task: int, worker: int) -> None:
        start, end = batch[task]
        data = buffers[worker][: end - start]
        container.read_batch([start], [view_of(data, "out")])
        while data:
            data = data[os.pwrite(descriptor, data, end - len(data)) :]

    for first in range(0, len(runs), _RUNS_A_THREAD * threads):
        batch = runs[first : first + _RUNS_A_THREAD * threads]
        run_tasks(partial(restore, batch), len(batch), threads)
        options.progress(container.stored_size(batch[0][0], batch[-1][1]))
