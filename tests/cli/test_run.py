import io
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import hans
from hans.cli.main import main

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ROOT = Path(hans.__file__).parent.parent


@pytest.fixture(autouse=True)
def _interrupts_not_ignored():
    """A background job ignores them, and so would its children, in which a shell could then not trap them."""
    set_handler = signal.signal
    before = set_handler(signal.SIGINT, signal.default_int_handler)
    yield
    set_handler(signal.SIGINT, before)


@pytest.fixture
def packed(tmp_path):
    hans.compress_file(io.BytesIO(b"the original\n"), path := tmp_path / "a $(b) 'c.txt.hans")
    (tmp_path / "room").mkdir()
    return path


def start(packed, *words, options=(), **more):
    return subprocess.Popen(
        [sys.executable, "-m", "hans", "run", packed, *options, "--", *words],
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(packed.parent / "room")},
        **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True} | more,
    )


def children_of(parent):
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"PPid:\t{parent}\n".encode() in status.read_bytes():
                yield int(status.parent.name)


def test_words_streams_and_status_pass_through(packed):
    script = 'cat "${1#--model=}" -; echo "$2" "$3"; exit 7'
    process = start(packed, "sh", "-c", script, "sh", "--model={}", "--", "-q")
    assert process.communicate(b"typed\n")[0] == b"the original\ntyped\n-- -q\n"
    assert process.returncode == 7
    assert not os.listdir(packed.parent / "room")


def test_a_command_that_cannot_find_the_files_gets_a_warning(packed):
    for words in (["true"], ["true", "--model={}"]):
        said = start(packed, *words, stderr=subprocess.PIPE).communicate()[1]
        assert (b"has no {}" in said) == (len(words) == 1)


def test_signals_reach_the_command_and_its_death_is_passed_on(packed):
    script = 'trap "echo usr1" USR1; trap "echo int" INT; echo ready; while :; do sleep 0.01; done'
    with start(packed, "sh", "-c", script) as process:
        assert process.stdout.readline() == b"ready\n"
        for number, answer in ((signal.SIGUSR1, b"usr1\n"), (signal.SIGINT, b"int\n")):
            process.send_signal(number)
            assert process.stdout.readline() == answer
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert not os.listdir(packed.parent / "room")


def test_ctrl_c_arrives_once(packed):
    script = (
        "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, [2, 15]); print(flush=True)\n"
        "while True: i = s.sigwaitinfo([2, 15]); print(i.si_signo, flush=True); i.si_signo == 15 and exit()"
    )
    keys, terminal = pty.openpty()
    name = os.ttyname(terminal)
    with start(
        packed, sys.executable, "-c", script, preexec_fn=lambda: os.close(os.open(name, os.O_RDWR))
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)  # so that a second SIGINT could not merge with the first
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(keys, b"\x03")
        assert process.stdout.readline() == b"2\n"
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.stdout.read() == b"15\n"
    os.close(keys), os.close(terminal)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_a_kill_leaves_nothing(packed, kill):
    room = packed.parent / "room"
    options = ["--dir", room] if kill is os.killpg else []
    with start(packed, "sh", "-c", "echo; exec sleep 60", options=options) as process:
        process.stdout.readline()
        assert os.listdir(room)
        ends = [os.pidfd_open(child) for child in children_of(process.pid)]
        assert len(ends) == 2  # the command and the janitor
        kill(process.pid, signal.SIGKILL)
        for end in ends:
            assert select.select([end], [], [], 30)[0]
            os.close(end)
    assert not os.listdir(room)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["FILE"], 2, "after --"),
        (["FILE", "cat", "{}"], 2, "after --"),
        (["FILE", "FILE", "--", "true"], 2, "one file or folder"),
        (["FILE", "--", "no-such-program"], 127, "not found"),
        (["FILE", "--", "{}"], 126, "Permission denied"),
        ([__file__, "--", "true"], 5, "not a file compressed"),
    ],
)
def test_mistakes_are_named(packed, words, status, message, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["run", *(str(packed) if word == "FILE" else word for word in words)]) == status
    assert message in capsys.readouterr().err
