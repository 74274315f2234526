"""Writing through hans.open keeps no plain bytes, and only a clean close gives a file."""

import contextlib
import io
import os
import random
import tempfile
import zipfile

import fsspec
import numpy as np
import pytest
import safetensors.torch
import torch

import hans
import hans.integrations.fsspec
from hans.files.spool import pages, store
from hans.files.spool.file import MAX_SIZE

WEIGHTS = torch.randn(12, 256, 1024, generator=torch.Generator().manual_seed(0)).bfloat16()
PLAIN = WEIGHTS.view(torch.uint8).numpy().tobytes()


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Small windows, and the sizes of all the writer's files together, after each write to any of them."""
    monkeypatch.setattr(pages, "PAGES_A_THREAD", 1)
    monkeypatch.setattr(store, "MIN_VOLUME", 1)
    files, totals, make, pwrite = [], [], tempfile.TemporaryFile, os.pwrite

    def measure():
        waiting = sum(os.fstat(file.fileno()).st_size for file in files if not file.closed)
        totals.append(waiting + sum(path.stat().st_size for path in tmp_path.iterdir()))

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: files.append(make(**how)) or files[-1])
    monkeypatch.setattr(os, "pwrite", lambda *arguments: (pwrite(*arguments), measure())[0])
    release = pages.Pages.release
    monkeypatch.setattr(pages.Pages, "release", lambda *arguments: (release(*arguments), measure()))
    yield totals
    assert all(file.closed for file in files)


def through_hdf5(file):
    with pytest.importorskip("h5py").File(file, "w") as output:
        for number, tensor in enumerate(WEIGHTS):
            output.create_dataset(f"{number}", data=tensor.view(torch.int16).numpy(), track_times=False)


def through_zip(file):
    with zipfile.ZipFile(file, "w") as archive:
        for number in range(12):
            archive.writestr(zipfile.ZipInfo(f"{number}"), PLAIN[number << 19 :][: 1 << 19])


WRITERS = {
    "torch": lambda file: torch.save([tensor.clone() for tensor in WEIGHTS], file),
    "npz": lambda file: np.savez(file, *WEIGHTS.view(torch.int16).numpy()),
    "zip": through_zip,
    "hdf5": through_hdf5,
}


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_the_disk_never_holds_the_original_and_the_result_is_compress_files(write, disk, tmp_path):
    with hans.open(tmp_path / "m", "wb", level="fast", threads=1) as file:
        write(file)
        assert disk[-1] > 0.55 * len(PLAIN)  # so it is not in memory either
        size = file.seek(0, os.SEEK_END)
    assert max(disk) < 0.8 * size
    hans.decompress_file(tmp_path / "m", restored := io.BytesIO())
    write(expected := io.BytesIO())
    is_same = restored.getvalue() == expected.getvalue()
    assert is_same
    hans.compress_file(io.BytesIO(expected.getvalue()), packed := io.BytesIO(), level="fast")
    is_same = (tmp_path / "m").read_bytes() == packed.getvalue()
    assert is_same


def test_a_repeat_and_a_base_are_used_as_by_compress_file(disk):
    hans.save_file({"a": WEIGHTS[:3], "b": WEIGHTS[3:6]}, base := io.BytesIO(), level="fastest")
    plain = safetensors.torch.save({"a": WEIGHTS[:3] * 1.01, "b": WEIGHTS[3:6], "c": WEIGHTS[3:6].clone()})
    with hans.open(ours := io.BytesIO(), "wb", base=io.BytesIO(base.getvalue()), threads=2) as file:
        file.write(plain)
    hans.compress_file(io.BytesIO(plain), expected := io.BytesIO(), base=io.BytesIO(base.getvalue()))
    is_same = ours.getvalue() == expected.getvalue()
    assert is_same
    assert ours.tell() < len(plain) / 8


def test_what_is_written_over_gives_its_room_back(disk, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 1 << 14)
    data, rng = PLAIN[: 4 << 20], random.Random(0)
    with hans.open(tmp_path / "m", "wb", level="fast", threads=1) as file:
        file.write(data)
        for _ in range(400):
            file.seek(at := rng.randrange(len(data)))
            file.write(data[at : at + 9])
        assert max(disk) < len(data)
    is_same = hans.open(tmp_path / "m").read() == data
    assert is_same


@pytest.mark.parametrize("seed", range(4))
def test_any_writes_seeks_and_cuts_give_what_a_real_file_gives(seed, monkeypatch):
    monkeypatch.setattr(pages, "PAGE", 4096)
    monkeypatch.setattr(pages, "PAGES_A_THREAD", 1)
    monkeypatch.setattr(store, "MIN_VOLUME", 20_000)
    rng, target = random.Random(seed), io.BytesIO()
    with tempfile.TemporaryFile() as real:
        with hans.open(target, "wb", level="fast", threads=1 + seed % 2) as ours:
            for _ in range(200):
                size = rng.choice([0, 1, 4095, 4096, 4097, 30_000])
                place = rng.choice([rng.randrange(150_000), 4096 * rng.randrange(30)])
                writing = ("write", PLAIN[rng.randrange(10**6) :][:size])
                others = [("read", size), ("readline", size), ("truncate", place), ("seek", 0, os.SEEK_END)]
                name, *arguments = rng.choice([writing] * 6 + [("seek", place)] * 3 + others)
                is_same = getattr(ours, name)(*arguments) == getattr(real, name)(*arguments)
                assert (is_same, ours.tell()) == (True, real.tell()), name
        real.seek(0)
        is_same = hans.open(io.BytesIO(target.getvalue())).read() == real.read()
        assert is_same


def test_a_position_past_the_limit_is_refused_and_loses_nothing():
    with hans.open(target := io.BytesIO(), "wb") as file:
        file.write(b"kept")
        for call in (file.seek, file.truncate):
            with pytest.raises(OSError, match="must be from 0 to"):
                call(MAX_SIZE + 1)
    assert hans.open(io.BytesIO(target.getvalue())).read() == b"kept"


def test_an_interrupted_write_cannot_pass_for_a_whole_one(disk, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    file = hans.open(tmp_path / "m", "wb", threads=1)
    monkeypatch.setattr(pages, "_encode", interrupt)
    with pytest.raises(KeyboardInterrupt):
        file.write(PLAIN)
    with pytest.raises(hans.HansError, match="a write failed: KeyboardInterrupt"):
        file.close()
    assert not os.listdir(tmp_path)


def warns_of_loss():
    return pytest.warns(RuntimeWarning, match="closed by a KeyError, so it was not written")


@pytest.mark.parametrize("wrap", [io.TextIOWrapper, io.BufferedWriter, contextlib.closing])
def test_an_error_in_a_wrappers_block_keeps_the_earlier_file(wrap, tmp_path):
    (path := tmp_path / "m").write_bytes(b"earlier")
    with warns_of_loss(), pytest.raises(KeyError), wrap(file := hans.open(path, "wb")):  # noqa: PT012
        file.write(b"part")
        raise KeyError
    assert (file.closed, path.read_bytes()) == (True, b"earlier")


def test_an_error_in_fsspecs_block_leaves_nothing_that_opens(tmp_path):
    opened = fsspec.open(tmp_path / "m.hans", "wb", compression="infer")
    with warns_of_loss(), pytest.raises(KeyError), opened as file:  # noqa: PT012
        file.write(b"part")
        raise KeyError
    with pytest.raises(hans.CorruptDataError):
        hans.open(tmp_path / "m.hans")


def test_a_close_that_is_meant_keeps_the_file_though_an_error_is_being_handled(tmp_path):
    class Rescue(contextlib.AbstractContextManager):
        def __exit__(self, *_):
            rescued = hans.open(tmp_path / "rescued", "wb")
            rescued.close()

    file = hans.open(tmp_path / "handled", "wb")
    try:
        with Rescue():
            raise EOFError
    except EOFError:
        file.close()
    assert sorted(os.listdir(tmp_path)) == ["handled", "rescued"]
