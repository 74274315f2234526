"""Fails or kills a writer at each of its file-system calls in turn.

    for finished in each_fault(write, reset, "kill"):
        ...  # look at what is on disk

`reset()` prepares the disk before each run, and `write()` runs in a forked child. `finished` is whether it
returned. The last run meets no fault. Calls that only read are left alone.
"""

import builtins
import errno
import io
import itertools
import os
import signal
import sys
import traceback
import warnings

import hans

WAYS = ("fail", "kill")
_CALLS = "mkdir rmdir rename replace link symlink unlink remove fsync chmod fchmod utime truncate ftruncate"
_RETURNED, _RAISED, _UNDISTURBED, _BROKEN = 0, 10, 11, 12


def each_fault(write, reset, way, also=()):
    """`also` lists further calls to count, as (module, name). OSError and HansError are the fair failures."""
    for number in itertools.count():
        reset()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking with threads; and the child's own
            if not (child := os.fork()):
                _run(write, way, number, also)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (_RETURNED, _RAISED, _UNDISTURBED, -signal.SIGKILL), f"at call {number}: {status}"
        yield status in (_RETURNED, _UNDISTURBED)
        if status == _UNDISTURBED:
            assert number, "the writer made no calls"
            return


def _run(write, way, number, also):
    calls, status, has_struck = itertools.count(), _BROKEN, False

    def step():
        nonlocal has_struck
        if next(calls) == number:
            has_struck = True
            if way == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError(errno.EIO, "Injected fault")

    try:
        _intercept(step, also)
        write()
        status = _RETURNED if has_struck else _UNDISTURBED
    except BaseException as error:
        # torch wraps a writer's error in one of its own.
        is_fair = isinstance(error, OSError | hans.HansError) or "Injected fault" in str(error)
        if has_struck and is_fair:
            status = _RAISED
        else:
            traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(status)


def _intercept(step, also):
    real_open = io.open

    def counted(call):
        return lambda *arguments, **options: (step(), call(*arguments, **options))[1]

    class File(io.FileIO):
        write = counted(io.FileIO.write)

    def open_file(file, mode="r", buffering=-1, *arguments, opener=None, **options):
        if set(mode).isdisjoint("wxa+"):
            return real_open(file, mode, buffering, *arguments, opener=opener, **options)
        step()
        if "b" not in mode:
            return real_open(file, mode, buffering, *arguments, opener=opener, **options)
        raw = File(file, mode, opener=opener)
        return raw if buffering == 0 else (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw)

    for module, name in [*((os, name) for name in [*_CALLS.split(), "write", "pwrite"]), *also]:
        setattr(module, name, counted(getattr(module, name)))
    builtins.open = io.open = open_file
