"""A delta never destroys its base, and is never written against bytes that are gone."""

import gzip
import io
import os
import sys
import tarfile
import tempfile
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import fsspec
import numpy as np
import pytest
from safetensors.numpy import save

import hans
from hans.files.container.base import Base
from hans.files.io import write_times
from tests.files.bases_helpers import plain, restored, run, version  # noqa: F401
from tests.files.folder_helpers import make

OLD, NEW = plain(0), plain(1)


class Wrapper:
    """As people write them, with no descriptor to ask for."""

    def __init__(self, file):
        self.inner = file

    def __getattr__(self, name):
        if name in ("read", "seek", "tell", "seekable", "write"):
            return getattr(self.inner, name)
        raise AttributeError(name)


def linked(path, link):
    link(path, other := path.with_name("link"))
    return other


def gzipped(path, enter):
    path.write_bytes(gzip.compress(path.read_bytes(), 1))
    return enter(gzip.open(path))


def zipped(path, enter):
    data = path.read_bytes()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("m", data)
    return enter(enter(zipfile.ZipFile(path)).open("m"))


def tarred(path, enter):
    member, data = tarfile.TarInfo("m"), path.read_bytes()
    member.size = len(data)
    with tarfile.open(path, "w") as archive:
        archive.addfile(member, io.BytesIO(data))
    return enter(enter(tarfile.open(path)).extractfile("m"))


ROUTES = {
    "path": lambda path, enter: path,
    "symbolic link": lambda path, enter: linked(path, os.symlink),
    "hard link": lambda path, enter: linked(path, os.link),
    "open file": lambda path, enter: enter(path.open("rb")),
    "unbuffered": lambda path, enter: enter(path.open("rb", buffering=0)),
    "descriptor": lambda path, enter: enter(open(os.open(path, os.O_RDONLY), "rb")),  # noqa: SIM115
    "wrapper": lambda path, enter: Wrapper(Wrapper(enter(path.open("rb")))),
    "fsspec": lambda path, enter: enter(fsspec.open(str(path))),
    "gzip": gzipped,
    "zip": zipped,
    "tar": tarred,
}


@pytest.fixture
def enter():
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("target_is_open", [False, True])
def test_nothing_is_written_over_the_base_or_the_source(route, target_is_open, tmp_path, enter):
    (path := tmp_path / "old").write_bytes(OLD)
    old = ROUTES[route](path, enter)
    target, before = Wrapper(enter(path.open("r+b"))) if target_is_open else path, path.read_bytes()
    hans.save_file(version(1), tmp_path / "delta", base=io.BytesIO(OLD))
    for call, message in [
        (lambda: hans.save_file(version(1), target, base=old), "part of the base"),
        (lambda: hans.compress_file(io.BytesIO(NEW), target, base=old, overwrite=True), "part of the base"),
        (lambda: hans.decompress_file(tmp_path / "delta", target, base=old, overwrite=True), "of the base"),
        (lambda: hans.compress_file(old, target, overwrite=True), "the source itself"),
    ]:
        if hasattr(old, "seek"):
            old.seek(0)
        with pytest.raises(hans.ParameterError, match=message):
            call()
        assert path.read_bytes() == before


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_to_a_base_works_when_the_target_is_another_file(route, tmp_path, enter):
    (path := tmp_path / "old").write_bytes(OLD)
    (tmp_path / "delta").write_bytes(b"earlier")
    hans.compress_file(io.BytesIO(NEW), tmp_path / "delta", base=ROUTES[route](path, enter), overwrite=True)
    assert restored(tmp_path / "delta", io.BytesIO(OLD)) == NEW


def test_files_in_memory_are_compared_too():
    base = io.BytesIO(OLD)
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.save_file(version(1), Wrapper(base), base=base)
    with pytest.raises(hans.ParameterError, match="the source itself"):
        hans.compress_file(base, base)
    assert base.getvalue() == OLD
    memory = fsspec.filesystem("memory")
    memory.pipe("/guarded", OLD)
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.save_file(version(1), base=memory.open("/guarded"), path=memory.open("/guarded", "wb"))


def test_an_open_file_is_read_from_its_position(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        file.write(b"junk" + OLD)
        file.seek(4)
        assert (hans.load_file(file)["w"] == version(0)["w"]).all()


@pytest.mark.parametrize(
    ("line", "stream", "message"),
    [
        ("compress -o old -f", "stdin", "the source itself"),
        ("compress -o delta --base old", "stdin", "against itself"),
        ("compress new --base old -c", "stdout", "part of the base"),
        ("compress old -c", "stdout", "the source itself"),
        ("compress new --base /dev/fd/{} -o old -f", "stdin", "part of the base"),
        ("compress old --base /dev/fd/{} -o delta --rm", "stdin", "part of the base"),
    ],
)
def test_standard_input_and_output(line, stream, message, run, monkeypatch):  # noqa: F811
    Path("old").write_bytes(OLD)
    Path("new").write_bytes(NEW)
    with open("old", "r" if stream == "stdin" else "a") as file, monkeypatch.context() as patch:
        patch.setattr(sys, stream, file)
        status, _, err = run(line.format(file.fileno()))
    assert (status, sorted(os.listdir()), Path("old").read_bytes()) == (2, ["new", "old"], OLD)
    assert message in err


def test_a_folder_that_holds_the_base_is_not_replaced(tmp_path):
    for name, data in [("new/m.safetensors", NEW), ("out/kept/m.safetensors", OLD)]:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(data)
    with (tmp_path / "out/kept/m.safetensors").open("rb") as base:
        try:
            hans.compress_file(tmp_path / "new", tmp_path / "out", base=base, overwrite=True)
        except hans.ParameterError as error:
            assert "part of the base" in str(error)  # noqa: PT017
    assert (tmp_path / "out/kept/m.safetensors").read_bytes() == OLD


def rewrite(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(plain(2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def replace(path):
    path.with_name("next").write_bytes(plain(2))
    path.with_name("next").replace(path)


def write_through_a_map(path):
    np.memmap(path, mode="r+")[-100] ^= 1


def write_delta_while(change, base):
    """The change comes after the base has been read, as the first records are reported."""

    class Target(io.BytesIO):
        def write(self, data):
            if self.tell() > 10 and changes:
                changes.pop()()
            return super().write(data)

    changes = [change]
    hans.compress_file(io.BytesIO(NEW), delta := Target(), base=base)
    assert not changes
    return io.BytesIO(delta.getvalue())


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    "change", [rewrite, replace, write_through_a_map, Path.unlink, lambda p: os.truncate(p, 99)]
)
def test_a_base_that_changes_under_its_delta_is_an_error(change, is_old, tmp_path, monkeypatch):
    monkeypatch.setattr(write_times, "_COARSEST_CLOCK", -(10**18) if is_old else 10**18)
    (path := tmp_path / "old").write_bytes(OLD)
    with pytest.raises(hans.MismatchError, match="changed while it was in use"):
        write_delta_while(lambda: change(path), path)


def test_a_base_in_memory_that_changes_is_an_error():
    base = io.BytesIO(OLD)
    with pytest.raises(hans.MismatchError, match="changed while it was in use"):
        write_delta_while(lambda: base.getbuffer().__setitem__(-9, OLD[-9] ^ 1), base)


def test_a_base_that_is_only_touched_is_still_good(tmp_path):
    (path := tmp_path / "old").write_bytes(OLD)
    assert restored(write_delta_while(lambda: os.utime(path, (1, 1)), path), path) == NEW


@pytest.mark.parametrize("room", ["on disk", "/dev/shm"])
@pytest.mark.parametrize("is_folder", [False, True])
def test_a_write_through_a_map_that_was_already_in_use_is_noticed(room, is_folder, tmp_path, monkeypatch):
    """It leaves the file's times alone. The first of many tensors is hit, after its own delta is finished."""
    monkeypatch.setattr(write_times, "_COARSEST_CLOCK", 0)
    tensors = {f"w{number}": np.full(5000, number, "f4") for number in range(8)}
    source = make(tmp_path / "new", {"a.safetensors": save(tensors), "b.txt": b"b"})
    with tempfile.TemporaryDirectory(dir=room if os.path.isdir(room) else tmp_path) as folder:
        (path := Path(folder, "old")).write_bytes(save(tensors))
        mapped = np.memmap(path, mode="r+")
        mapped[:] = mapped.copy()
        time.sleep(0.02)  # past the clock's tick
        check = Base.check_unchanged

        def write_and_check(base, **options):
            if is_folder == bool(options):
                mapped[5000] ^= 1
            check(base, **options)

        monkeypatch.setattr(Base, "check_unchanged", write_and_check)
        with pytest.raises(hans.MismatchError, match="changed while it was in use"):
            hans.compress_file(
                source if is_folder else source / "a.safetensors", tmp_path / "delta", base=path
            )
