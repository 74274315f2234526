"""Readers stay right, or refuse, after fork and after chdir."""

import copy
import gzip
import io
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack

import fsspec
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.core import dtype_text, dtypes
from tests.files.bases_helpers import plain, version

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
RIGHT, REFUSED, WRONG = 0, 10, 11
NEW = version(1)


def start_child(check):
    if process := os.fork():
        return process
    status = WRONG
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)  # a hang fails the test
        status = RIGHT if check() else WRONG
    except hans.ParameterError as error:
        status = REFUSED if "forked" in str(error) else WRONG
    finally:
        os._exit(status)


def in_child(check):
    return os.waitstatus_to_exitcode(os.waitpid(start_child(check), 0)[1])


def reads_right(reader, tensors=NEW):
    return all(
        (reader.get_tensor(name) == x).all()
        and (reader.get_slice(name)[3:5] == x[3:5]).all()
        and (reader.get_compressed(name).decompress() == x).all()
        for name, x in tensors.items()
    )


def temporary(path, file):
    file.write(path.read_bytes())
    file.seek(0)
    return file


def gzipped(path):
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return gzip.open(path)


def in_fsspec_memory(path):
    fsspec.filesystem("memory").pipe(str(path), path.read_bytes())
    return fsspec.open(f"memory://{path}")


class Subclass(io.FileIO):
    """Its reads could be anything."""


KINDS = {
    "buffered": (lambda path: path.open("rb"), RIGHT),
    "unbuffered": (lambda path: path.open("rb", buffering=0), RIGHT),
    "for update": (lambda path: path.open("r+b"), RIGHT),
    "temporary": (lambda path: temporary(path, tempfile.NamedTemporaryFile()), RIGHT),  # noqa: SIM115
    "spooled": (lambda path: temporary(path, tempfile.SpooledTemporaryFile()), RIGHT),  # noqa: SIM115
    "BytesIO": (lambda path: io.BytesIO(path.read_bytes()), RIGHT),
    "fsspec local": (lambda path: fsspec.open(str(path)), RIGHT),
    "fsspec memory": (in_fsspec_memory, RIGHT),
    "gzip": (gzipped, REFUSED),
    "subclass": (Subclass, REFUSED),
}


@pytest.mark.parametrize("role", ["plain", "compressed", "base"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_child_reads_right_or_refuses_and_moves_no_offset(kind, role, tmp_path):
    (opener, expected), path = KINDS[kind], tmp_path / "file"
    path.write_bytes(plain(0 if role == "base" else 1))
    if role != "plain":
        hans.save_file(
            NEW, tmp_path / "delta" if role == "base" else path, base=path if role == "base" else None
        )
    with ExitStack() as stack:
        file = stack.enter_context(opener(path))
        reader = hans.safe_open(tmp_path / "delta", base=file) if role == "base" else hans.safe_open(file)
        stack.enter_context(reader)
        has_offset = kind not in ("BytesIO", "fsspec memory", "spooled")
        before = has_offset and os.lseek(file.fileno(), 0, os.SEEK_CUR)
        assert in_child(lambda: reads_right(reader)) == expected
        assert before == (has_offset and os.lseek(file.fileno(), 0, os.SEEK_CUR))
        assert reads_right(reader)


@pytest.mark.parametrize("role", ["source", "base"])
def test_fork_during_another_threads_read(role):
    class Held(io.BytesIO):
        def read(self, size=-1):
            if threading.current_thread() is thread:
                is_reading.set()
                may_go_on.wait()
            return super().read(size)

    is_reading, may_go_on, results = threading.Event(), threading.Event(), []
    thread = threading.Thread(target=lambda: results.append(reads_right(reader)))
    hans.save_file(NEW, delta := io.BytesIO(), base=io.BytesIO(plain(0)))
    delta.seek(0)
    source, base = (delta, Held(plain(0))) if role == "base" else (Held(plain(1)), None)
    reader = hans.safe_open(source, base=base, threads=1)
    thread.start()
    try:
        assert is_reading.wait(20)
        assert in_child(lambda: reads_right(reader)) == RIGHT
    finally:
        may_go_on.set()
        thread.join()
    assert results == [True]


def test_fork_while_another_thread_looks_up_a_dtype(monkeypatch):
    def held(name):
        if threading.current_thread() is thread:
            is_inside.set()
            may_go_on.wait()
        return getattr(ml_dtypes, name)

    is_inside, may_go_on, fresh = threading.Event(), threading.Event(), copy.copy(dtypes.BY_NAME["bfloat16"])
    vars(fresh).pop("numpy", None)
    monkeypatch.setattr(dtype_text, "extension", held)
    (thread := threading.Thread(target=lambda: fresh.numpy)).start()
    try:
        assert is_inside.wait(20)
        assert in_child(lambda: fresh.numpy == ml_dtypes.bfloat16) == RIGHT
    finally:
        may_go_on.set()
        thread.join()


def test_a_read_imports_nothing_since_a_child_would_inherit_the_imports_lock(tmp_path):
    hans.save_file({"w": np.ones((64, 64), ml_dtypes.bfloat16)}, tmp_path / "base")
    hans.save_file({"w": np.zeros((64, 64), ml_dtypes.bfloat16)}, tmp_path / "delta", base=tmp_path / "base")
    script = """
import sys, hans
reader = hans.safe_open(sys.argv[1] + "/delta", base=sys.argv[1] + "/base")
before = set(sys.modules)
reader.get_tensor("w"), reader.get_slice("w")[::3, 1], reader.get_compressed("w")
print(sorted(set(sys.modules) - before))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


@pytest.mark.parametrize("save", [hans.save_file, safetensors.numpy.save_file])
def test_a_base_of_many_files_after_chdir_and_fork(save, tmp_path, monkeypatch):
    names = [f"{number:02}" for number in range(40)]
    old, new, decoy = (version(step, names, (8, 32)) for step in range(3))
    for folder, tensors in [("here/base", old), ("there/base", decoy)]:
        (tmp_path / folder).mkdir(parents=True)
        for name in names:
            save({name: tensors[name]}, tmp_path / folder / name)
    monkeypatch.chdir(tmp_path / "here")
    hans.save_file(new, "delta", base="base")
    descriptors = len(os.listdir("/dev/fd"))
    with hans.safe_open("delta", base="base") as reader:
        monkeypatch.chdir(tmp_path / "there")
        assert reads_right(reader, new)
        assert in_child(lambda: reads_right(reader, new)) == RIGHT
        assert len(os.listdir("/dev/fd")) <= descriptors + 33
        os.replace("base/38", "../here/base/38")
        with pytest.raises(hans.MismatchError):
            reader.get_tensor("38")
