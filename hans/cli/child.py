"""Runs a command as if it were this process: it gets the signals, and its end is passed on."""

import os
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from hans.cli.display import complain

CANNOT_RUN, NOT_FOUND = 126, 127  # as in a shell
_FORWARDED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)  # a terminal sends these to the command too
_SI_KERNEL, _PR_SET_PDEATHSIG = 0x80, 1  # Linux's


def execute(words: list[str], environment: Mapping[str, str] | None = None) -> int:
    """The command's exit status, or minus the signal that ended it."""
    received: list[int] = []
    # What is ignored, as under nohup, stays so for the command.
    watched = [number for number in _FORWARDED if signal.getsignal(number) is not signal.SIG_IGN]
    with ExitStack() as cleanup:
        for number in (*watched, signal.SIGCHLD):
            earlier = signal.signal(number, lambda number, _: received.append(number))
            cleanup.callback(signal.signal, number, earlier)
        try:
            child = subprocess.Popen(words, env=environment, close_fds=False, preexec_fn=_tie_to_parent())
        except OSError as error:
            complain(f"{words[0]}: {error.strerror}")
            return NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN
        if sys.platform == "linux":
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*watched, signal.SIGCHLD])
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        while child.poll() is None:
            while received:
                if (each := received.pop(0)) != signal.SIGCHLD:
                    child.send_signal(each)
            _wait(child, watched, received)
        return child.returncode


def end_like(status: int) -> int:
    """Dies of the signal that ended the command, if one did, so that a shell's loop stops on Ctrl-C."""
    if status >= 0:
        return status
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # or this dump would replace the command's
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status  # a container's first process is immune


def _wait(child: "subprocess.Popen[bytes]", watched: list[signal.Signals], received: list[int]) -> None:
    """Not for long: a signal that one of the pool's threads took does not end the wait."""
    if sys.platform == "linux":
        info = signal.sigtimedwait([*watched, signal.SIGCHLD], 0.2)
        if info and not (info.si_signo in _FROM_KEYS and info.si_code == _SI_KERNEL):
            received.append(info.si_signo)
    else:
        try:
            child.wait(0.2)
        except subprocess.TimeoutExpired:
            return


def _tie_to_parent() -> Callable[[], None] | None:
    """SIGKILL cannot be forwarded, but Linux can send it on when the parent dies."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def in_child() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(128 + signal.SIGKILL)

    return in_child
