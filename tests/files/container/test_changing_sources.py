"""Whatever changes during a call, and whenever, the call raises or its result can be read."""

import io
import itertools
import os

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.files import saving
from tests.files.helpers import unpacked

X = np.random.default_rng(0).normal(0, 0.02, (40, 128)).astype(np.float32)
BEFORE = safetensors.numpy.save({"a": X, "b": X + 1, "c": X})
CHANGES = {
    "an original": safetensors.numpy.save({"a": -X, "b": X + 1, "c": X}),
    "a repeat": safetensors.numpy.save({"a": X, "b": X + 1, "c": -X}),
    "the header": safetensors.numpy.save({"a": X, "b": (X + 1).view(np.int32), "c": X}),
    "a name": BEFORE.replace(b'"b"', b'"d"', 1),
    "truncation": BEFORE[:30_000],
    "emptying": b"",
    "growth": BEFORE + b"more",
}


class Cue:
    """Acts once, just before the read of that number."""

    def __init__(self, number, action):
        self.left, self.action = number, action

    def __call__(self):
        self.left -= 1
        if self.left == -1:
            self.action()

    def patch(self, monkeypatch, owner, method):
        original = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *arguments: self() or original(*arguments))


class Buffer(io.BytesIO):
    def read(self, size=-1):
        return super().read(size)


def overwrite(file, data):
    position = file.tell()
    file.seek(0)
    file.write(data)
    file.truncate()
    file.seek(position)


def overwrite_unnoticed(path, data):
    """As a write through a memory map can be, or one within a tick of the clock."""
    status = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def assert_consistent(container):
    """It restores, and its index describes what it restores to."""
    expected = safetensors.numpy.load(unpacked(container))
    actual = hans.load_file(io.BytesIO(container))
    assert {k: (x.dtype, x.tobytes()) for k, x in actual.items()} == {
        k: (x.dtype, x.tobytes()) for k, x in expected.items()
    }
    return actual


@pytest.mark.filterwarnings("ignore:.*truncated")
@pytest.mark.parametrize("kind", ["path", "file", "buffer"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_before_any_read(tmp_path, monkeypatch, change, kind):
    path, target, refusals = tmp_path / "model", tmp_path / "model.hans", 0
    for number in itertools.count():
        path.write_bytes(BEFORE)
        target.write_bytes(b"good")
        buffer = Buffer(BEFORE)

        def act(buffer=buffer):
            overwrite(buffer, CHANGES[change])
            overwrite_unnoticed(path, CHANGES[change])

        cue = Cue(number, act)
        with monkeypatch.context() as patch, open(path, "rb", buffering=0) as file:
            cue.patch(patch, *((Buffer, "read") if kind == "buffer" else (os, "preadv")))
            try:
                source = {"path": path, "file": file, "buffer": buffer}[kind]
                hans.compress_file(source, target, overwrite=True, threads=1)
            except hans.HansError as error:
                message = str(error)
            else:
                message = None
        if message:
            assert "changed while it was being compressed" in message
            assert target.read_bytes() == b"good"
            refusals += 1
        else:
            assert_consistent(target.read_bytes())
        if cue.left >= 0:
            break
    assert refusals
    assert message is None


@pytest.mark.parametrize("names", ["a", "b", "c", "ac"])
def test_tensors_that_change_before_any_read(tmp_path, monkeypatch, names):
    target, refusals = tmp_path / "model.hans", 0
    for number in itertools.count():
        tensors = {"a": X.copy(), "b": X + 1, "c": X.reshape(128, 40).copy()}
        before = {name: x.tobytes() for name, x in tensors.items()}
        target.write_bytes(b"good")
        cue = Cue(number, lambda tensors=tensors: [np.negative(tensors[n], tensors[n]) for n in names])
        with monkeypatch.context() as patch:
            cue.patch(patch, saving._JoinedViews, "read_into")
            try:
                hans.save_file(tensors, target, threads=1)
            except hans.HansError:
                assert target.read_bytes() == b"good"
                refusals += 1
                continue
        for name, x in assert_consistent(target.read_bytes()).items():
            assert x.tobytes() in (before[name], tensors[name].tobytes())
        if cue.left >= 0:
            break
    assert bool(refusals) == (names != "b")


@pytest.mark.parametrize("text", ["\ud800", "a\udfffb", "\ud83d\ude00", os.fsdecode(b"caf\xe9")], ids=ascii)
def test_text_that_safetensors_cannot_hold_is_refused(tmp_path, text):
    for tensors, metadata in ({text: X}, None), ({"x": X}, {text: "v"}), ({"x": X}, {"k": text}):
        with pytest.raises(hans.ParameterError, match="surrogate"):
            hans.save_file(tensors, tmp_path / "model.hans", metadata)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["", "\0", '"\\\n\x7f', "\uffff\ufeff", "层😀\U0010ffff", "dtype"], ids=ascii
)
def test_all_other_text_reaches_safetensors(tmp_path, text):
    hans.save_file({text: X}, tmp_path / "model.hans", {text: text, "__metadata__": text})
    hans.decompress_file(tmp_path / "model.hans", tmp_path / "model")
    with safetensors.safe_open(tmp_path / "model", "np") as file:
        assert (file.keys(), file.metadata()) == ([text], {text: text, "__metadata__": text})
