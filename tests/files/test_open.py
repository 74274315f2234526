import errno
import gc
import io
import os
import pickle
import tarfile
import zipfile

import fsspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hans
import hans.integrations.fsspec
from hans.files.container.in_place import Container

WEIGHTS = np.random.default_rng(0).normal(0, 0.02, (300, 200)).astype(np.float32)
LONG = np.random.default_rng(1).normal(0, 0.02, 3_000_000).astype(np.float32)


def restore(container):
    hans.decompress_file(io.BytesIO(container), plain := io.BytesIO())
    return plain.getvalue()


@pytest.fixture(scope="module")
def long():
    container = hans.save({"a": LONG, "again": LONG[:800_000], "and again": LONG[:800_000]}, level="fast")
    return container, restore(container)


def through_torch(file, **options):
    if file.writable():
        return torch.save({"w": torch.from_numpy(WEIGHTS), "copy": torch.tensor(WEIGHTS)}, file, **options)
    return torch.load(file)["copy"].numpy()


def through_zip(file):
    with zipfile.ZipFile(file, file.mode[0]) as archive:
        if file.writable():
            return archive.writestr("w", WEIGHTS.tobytes())
        return np.frombuffer(archive.read("w"), np.float32)


def through_tar(file):
    with tarfile.open(fileobj=file, mode=file.mode[0]) as archive:
        if file.writable():
            (member := tarfile.TarInfo("w")).size = WEIGHTS.nbytes
            return archive.addfile(member, io.BytesIO(WEIGHTS.tobytes()))
        return np.frombuffer(archive.extractfile("w").read(), np.float32)


def through_hdf5(file):
    with pytest.importorskip("h5py").File(file, file.mode[0]) as store:
        return store.create_dataset("w", data=WEIGHTS, chunks=True) if file.writable() else store["w"][:]


LIBRARIES = {
    "torch": through_torch,
    "legacy torch": lambda file: through_torch(file, _use_new_zipfile_serialization=False),
    "npy": lambda file: np.save(file, WEIGHTS) if file.writable() else np.load(file),
    "npz": lambda file: np.savez(file, w=WEIGHTS) if file.writable() else np.load(file)["w"],
    "pickle": lambda file: pickle.dump(WEIGHTS, file, 5) if file.writable() else pickle.load(file),
    "zip": through_zip,
    "tar": through_tar,
    "hdf5": through_hdf5,
}


@pytest.mark.parametrize("use", LIBRARIES.values(), ids=LIBRARIES)
def test_libraries_write_what_compress_file_would_and_read_it(use, tmp_path):
    with hans.open(path := tmp_path / "m.hans", "wb") as file:
        use(file)
        assert not os.listdir(tmp_path)
    with hans.open(path) as file:
        assert use(file).tobytes() == WEIGHTS.tobytes()
    hans.compress_file(io.BytesIO(restore(path.read_bytes())), expected := io.BytesIO())
    assert path.read_bytes() == expected.getvalue()
    assert path.stat().st_size < 0.9 * WEIGHTS.nbytes


SIZES = st.sampled_from([0, 1, 100, 8192, 300_000, 1 << 20, 5 << 20])
STEPS = st.one_of(
    st.tuples(st.sampled_from(["read", "readline", "readinto"]), SIZES),
    st.tuples(st.just("seek"), st.integers(0, 19_000_000)),
    st.tuples(st.just("seek"), st.integers(-9000, 9), st.just(os.SEEK_END)),
    st.tuples(st.just("seek"), SIZES, st.just(os.SEEK_CUR)),
)


@given(st.lists(STEPS, max_size=10), st.sampled_from([0, 3 << 20]))
def test_it_reads_as_the_plain_bytes_do(long, steps, lead):
    def take(file, name, *arguments):
        if name == "readinto":
            return file.readinto(buffer := np.zeros(arguments[0] // 2, np.int16)), buffer.tobytes()
        return getattr(file, name)(*arguments), file.tell()

    ours, plain = hans.open(io.BytesIO(long[0]), threads=1), io.BytesIO(long[1])
    for step in [("read", lead), ("read", 9), *steps]:
        is_same = take(ours, *step) == take(plain, *step)
        assert is_same, step


def test_only_what_is_read_is_decoded_and_only_once(long, monkeypatch):
    decoded = []
    batch, single = Container.read_batch, Container.read_into
    monkeypatch.setattr(
        Container, "read_batch", lambda c, at, to: decoded.append(to[0].nbytes) or batch(c, at, to)
    )
    monkeypatch.setattr(
        Container,
        "read_into",
        lambda c, at, to, **k: (k or decoded.append(len(to)), single(c, at, to, **k))[1],
    )
    with hans.open(io.BytesIO(long[0]), threads=1) as file:
        for start in (9_000_000, 5, 4_000_000):
            file.seek(start)
            assert file.read(100) == long[1][start : start + 100]
        assert sum(decoded) <= 3 * 8192
        decoded.clear()
        file.seek(0)
        is_same = b"".join(iter(lambda: file.read(1 << 20), b"")) == long[1]
        assert is_same
        assert sum(decoded) == len(long[1])
        assert 1 << 20 < max(decoded) <= 6 << 20
        assert file.read(1 << 60) == b""


def test_damage_fails_only_the_reads_that_need_it(long):
    container = bytearray(long[0])
    container[6_000_000] ^= 1
    failed = []
    with hans.open(io.BytesIO(container)) as file:
        for start in range(0, 12_000_000, 200_000):
            file.seek(start)
            try:
                is_same = file.read(200_000) == long[1][start : start + 200_000]
                assert is_same
            except hans.CorruptDataError:
                failed.append(start)
    assert 1 <= len(failed) <= 3


def test_many_batches_survive_the_release_of_their_space(long, tmp_path):
    with hans.open(tmp_path / "m", "wb", level="fast", threads=1) as file:
        file.write(long[1])
    is_same = (tmp_path / "m").read_bytes() == long[0]
    assert is_same


def test_only_a_clean_close_replaces_the_file(tmp_path, monkeypatch):
    (path := tmp_path / "m").write_bytes(b"earlier")
    with pytest.raises(KeyError), hans.open(path, "wb") as file:  # noqa: PT012
        file.write(b"part")
        raise KeyError
    file.close()
    with pytest.warns(RuntimeWarning, match="never closed"):  # noqa: PT031
        hans.open(path, "wb").write(b"part")
        gc.collect()
    file = hans.open(path, "wb", threads=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pwrite", full_disk)
        with pytest.raises(OSError, match=r"No space.*/m'"):
            file.write(bytes(5 << 20))
    with pytest.raises(hans.HansError, match="a write failed"):
        file.close()
    assert (os.listdir(tmp_path), path.read_bytes()) == (["m"], b"earlier")


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_fork_and_a_change_of_folder_do_not_disturb_a_writer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with hans.open("m", "xb") as file:
        file.write(b"once")
        if not (child := os.fork()):
            try:
                file.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert not os.listdir()
        monkeypatch.chdir(tmp_path.parent)
    assert restore((tmp_path / "m").read_bytes()) == b"once"


def test_deltas_and_pipes(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    np.save(base := tmp_path / "base.npy", WEIGHTS)
    np.save(other := tmp_path / "other.npy", -WEIGHTS)
    with hans.open(delta := Pipe(), "wb", base=base) as file:
        np.save(file, WEIGHTS)
    assert len(delta.getvalue()) < 2000
    assert (np.load(hans.open(Pipe(delta.getvalue()), base=base)) == WEIGHTS).all()
    for wrong in (None, other):
        with pytest.raises(hans.MismatchError, match=r"base\.npy"):
            hans.open(Pipe(delta.getvalue()), base=wrong).read()
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.open(base, "wb", base=base)


@pytest.mark.parametrize(
    ("name", "mode", "error"),
    [
        *(("plain", mode, hans.ParameterError) for mode in ("rt", "ab", "r+b")),
        ("plain", "rb", hans.UnsupportedFormatError),
        ("plain", "xb", FileExistsError),
        ("", "wb", IsADirectoryError),
        ("absent/m", "wb", FileNotFoundError),
    ],
)
def test_mistakes_are_refused_at_once(name, mode, error, tmp_path):
    (tmp_path / "plain").write_text("not from hans")
    with pytest.raises(error):
        hans.open(tmp_path / name, mode)


@pytest.mark.parametrize("mode", ["wb", "rb"])
def test_an_empty_file_and_a_closed_one(mode):
    hans.open(empty := io.BytesIO(), "wb").close()
    with hans.open(io.BytesIO(empty.getvalue()), mode) as file:
        assert file.read() == b""
        with pytest.raises(OSError, match=r"Errno 22"):
            file.seek(-1)
    assert file.closed
    for use in (file.read, file.tell, file.flush):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_fsspec_knows_it_by_name_and_by_suffix():
    with fsspec.open("memory://open/w.txt.hans", "wt", compression="infer") as file:
        file.write("one\ntwo\n")
    assert restore(fsspec.filesystem("memory").cat("open/w.txt.hans")) == b"one\ntwo\n"
    with fsspec.open("memory://open/w.txt.hans", "rt", compression="hans") as file:
        assert list(file) == ["one\n", "two\n"]
    with fsspec.filesystem("memory").open("open/w.txt.hans", compression="infer") as file:
        assert file.read() == b"one\ntwo\n"


def test_a_star_import_leaves_pythons_open():
    exec("from hans import *", names := {})
    assert "open" not in names
    assert "open" in dir(hans)
