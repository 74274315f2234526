"""Repeats, deltas, pipes, damage, and what is left on disk when things go wrong."""

import errno
import io
import os
import shutil

import numpy as np
import pytest
import torch

import hans
from hans.files.container import packing, records
from hans.files.io import outputs
from tests.files.helpers import (
    Pipe,
    as_safetensors,
    assert_same_tensors,
    model,
    packed,
    snapshot,
    tensor,
    unpacked,
)
from tests.helpers import noise

MODEL = as_safetensors(model())
REPEATING = as_safetensors({"a": tensor(3000, 512), "b": tensor(40, seed=1), "c": tensor(3000, 512)})


def test_repeated_tensor_is_stored_once_and_a_near_repeat_is_not(tmp_path):
    container = packed(REPEATING)
    assert len(container) < 0.34 * len(REPEATING)
    assert torch.equal(hans.load_file(io.BytesIO(container), "pt")["c"], tensor(3000, 512))
    hans.decompress_file(Pipe(container), tmp_path / "from a pipe")
    hans.decompress_file(Pipe(container), pipe := Pipe())
    assert (tmp_path / "from a pipe").read_bytes() == pipe.data.getvalue() == REPEATING
    nearly = tensor(3000, 512)
    nearly[1234, 5] = 1
    assert len(packed(as_safetensors({"a": tensor(3000, 512), "c": nearly}))) > 0.6 * len(REPEATING)


def test_pipes_give_the_same_container_as_files():
    hans.compress_file(Pipe(MODEL), container := Pipe(), threads=3)
    assert container.data.getvalue() == packed(MODEL, threads=1)
    hans.decompress_file(Pipe(container.data.getvalue()), restored := Pipe())
    assert restored.data.getvalue() == MODEL
    with pytest.warns(UserWarning, match="truncated"):
        hans.compress_file(Pipe(MODEL[:-5]), container := Pipe())
    assert unpacked(container.data.getvalue()) == MODEL[:-5]


def fine_tuned():
    return {k: v + tensor(*v.shape, dtype=v.dtype, seed=9) / 16 if v.ndim else v for k, v in model().items()}


@pytest.mark.parametrize("form", ["file", "compressed", "shards", "compressed shards", "checkpoint"])
def test_base_is_matched_by_name_in_any_form(tmp_path, form):
    (tmp_path / "file").write_bytes(MODEL)
    (tmp_path / "shards").mkdir()
    for name, x in model().items():
        (tmp_path / "shards" / f"{name}.safetensors").write_bytes(as_safetensors({name: x}))
    hans.compress_file(tmp_path / "file", tmp_path / "compressed")
    hans.compress_file(tmp_path / "shards", tmp_path / "compressed shards")
    torch.save(model(), tmp_path / "checkpoint")
    tuned = fine_tuned() | {"new": tensor(50, 50)}
    tuned["embed"] = torch.cat([tuned["embed"], tensor(10, 512)])
    delta = packed(as_safetensors(tuned), base=tmp_path / form)
    assert len(delta) < 0.72 * len(packed(as_safetensors(tuned)))
    with hans.safe_open(io.BytesIO(delta), "pt", base=tmp_path / "file") as file:
        assert torch.equal(file.get_slice("embed")[2990:], tuned["embed"][2990:])


def test_a_base_note_names_an_unusual_dtype_by_its_text(tmp_path):
    times = noise(8000).view("M8[s]")
    np.savez(tmp_path / "base.npz", times=times)
    np.savez(tmp_path / "later.npz", times=times, other=noise(9))
    later = (tmp_path / "later.npz").read_bytes()
    delta = packed(later, base=tmp_path / "base.npz")
    assert b'base.npz\0"<M8[s]"\0times' in delta
    assert unpacked(delta, base=tmp_path / "base.npz") == later


def test_wrong_missing_or_endangered_base(tmp_path):
    for name, data in {
        "base": MODEL,
        "other": as_safetensors(model(5)),
        "less": as_safetensors({"a": tensor(9)}),
    }.items():
        (tmp_path / name).write_bytes(data)
    hans.save_file(fine_tuned(), tmp_path / "delta", base=tmp_path / "base")
    for base in (None, tmp_path / "other", tmp_path / "less"):
        with pytest.raises(hans.MismatchError):
            hans.decompress_file(tmp_path / "delta", tmp_path / "out", base=base)
        with pytest.raises(hans.MismatchError):
            hans.load_file(tmp_path / "delta", base=base)
    with pytest.raises(hans.ParameterError, match="itself a delta"):
        hans.save_file(model(), tmp_path / "out", base=tmp_path / "delta")
    with pytest.raises(hans.ParameterError, match="part of the base"):
        hans.save_file(fine_tuned(), tmp_path / "base", base=tmp_path / "base")
    with pytest.warns(UserWarning, match="no tensor has its name"):
        packed(MODEL, base=tmp_path / "less")
    assert not (tmp_path / "out").exists()
    assert_same_tensors(hans.load_file(tmp_path / "delta", "pt", base=tmp_path / "base"), fine_tuned())


def test_two_containers_cannot_be_spliced():
    ours, theirs = (packed(as_safetensors({"a": torch.from_numpy(noise(2**22, seed))})) for seed in (0, 1))
    frame = ours.rindex(b"\x89HNT")
    for cut in (frame, frame - records.HEADER.size):
        for read in (unpacked, lambda data: hans.load_file(io.BytesIO(data))):
            with pytest.raises(hans.CorruptDataError):
                read(ours[:cut] + theirs[cut:])


def test_foreign_input_and_limits():
    with pytest.raises(hans.UnsupportedFormatError, match="not a file compressed by hans"):
        unpacked(MODEL)
    with pytest.raises(hans.UnsupportedFormatError, match=r"hans\.decompress reads"):
        unpacked(hans.compress(b"a frame"))
    with pytest.raises(hans.ParameterError, match="max_output_size"):
        unpacked(packed(MODEL), max_output_size=len(MODEL) - 1)
    assert unpacked(packed(MODEL), max_output_size=len(MODEL)) == MODEL


def test_nothing_is_overwritten_unasked(tmp_path):
    source, target = tmp_path / "model", tmp_path / "model.hans"
    source.write_bytes(MODEL)
    source.chmod(0o600)
    target.write_bytes(b"precious")
    with pytest.raises(FileExistsError):
        hans.compress_file(source, target)
    with pytest.raises(hans.ParameterError, match="the source itself"):
        hans.compress_file(source, source, overwrite=True)
    assert snapshot(tmp_path) == {"model": MODEL, "model.hans": b"precious"}
    hans.compress_file(source, target, overwrite=True)
    assert (target.stat().st_mode, target.stat().st_mtime) == (source.stat().st_mode, source.stat().st_mtime)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_failure_in_mid_write_leaves_things_as_they_were(tmp_path, monkeypatch, error):
    write = outputs._write_fully

    def fail_later(file, *arguments, **options):
        if file.tell() > 100_000:
            raise error
        write(file, *arguments, **options)

    monkeypatch.setattr(outputs, "_write_fully", fail_later)
    (tmp_path / "model").write_bytes(MODEL)
    (tmp_path / "out").write_bytes(b"earlier")
    with pytest.raises(type(error)):
        hans.compress_file(tmp_path / "model", tmp_path / "out", overwrite=True)
    assert snapshot(tmp_path) == {"model": MODEL, "out": b"earlier"}


def test_source_that_changes_meanwhile_is_refused(tmp_path, monkeypatch):
    (tmp_path / "model").write_bytes(MODEL)
    encode = packing._encode
    monkeypatch.setattr(
        packing, "_encode", lambda *args: (os.utime(tmp_path / "model", (1, 1)), encode(*args))
    )
    with pytest.raises(hans.HansError, match="changed while"):
        hans.compress_file(tmp_path / "model", tmp_path / "out")


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "model"
    for name, data in {
        "config.json": b"{}",
        ".gitattributes": b"*",
        "weights": MODEL,
        "vae/model.onnx": b"not parsed" * 99,
        "odd.hans": b"no container",
        "..hans": b"a name that must not become a parent",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    (root / "empty").mkdir()
    (tmp_path / "blob").write_bytes(REPEATING)
    (root / "linked.safetensors").symlink_to("../blob")
    return root


def test_folder_round_trip(folder, tmp_path):
    hans.compress_file(folder, tmp_path / "packed")
    names = ".gitattributes config.json empty vae vae/model.onnx.hans weights.hans linked.safetensors.hans"
    others = {"odd.hans.hans", "..hans.hans", "hans-manifest.json"}
    assert set(snapshot(tmp_path / "packed")) == {*names.split(), *others}
    assert (tmp_path / "packed/config.json").read_bytes() == b"{}"
    hans.decompress_file(tmp_path / "packed", tmp_path / "restored")
    assert snapshot(tmp_path / "restored") == snapshot(folder)


def test_rerun_skips_what_is_finished_and_nothing_else(folder, tmp_path):
    target = tmp_path / "packed"
    hans.compress_file(folder, target)
    complete, inode = snapshot(target), (target / "weights.hans").stat().st_ino
    (target / "linked.safetensors.hans").rename(target / ".linked.safetensors.hans.0badf00d.hans-partial")
    hans.compress_file(folder, target)
    assert (snapshot(target), (target / "weights.hans").stat().st_ino) == (complete, inode)
    (folder / "weights").write_bytes(as_safetensors(model(5)))
    with pytest.raises(FileExistsError, match="other contents"):
        hans.compress_file(folder, target)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "gone").symlink_to("nowhere"), "broken link"),
        (lambda root: (root / "vae/loop").symlink_to(".."), "folder that holds it"),
        (lambda root: os.mkfifo(root / "fifo"), "neither a file nor a folder"),
        (lambda root: (root / "weights.hans").mkdir(), "would both become"),
        (lambda root: (root.parent / "packed").symlink_to(root / "empty"), "within the source"),
    ],
)
def test_entries_that_cannot_be_stored_stop_the_run_before_it_writes(folder, tmp_path, spoil, message):
    spoil(folder)
    with pytest.raises(hans.ParameterError, match=message):
        hans.compress_file(folder, tmp_path / "packed")
    assert not (tmp_path / "packed/config.json").exists()


def test_folder_delta_tells_equal_names_apart_by_path(tmp_path):
    for seed, part in enumerate(["encoder", "encoder_2"]):
        (tmp_path / "base" / part).mkdir(parents=True)
        (tmp_path / "base" / part / "model.safetensors").write_bytes(as_safetensors(model(10 * seed)))
    shutil.copytree(tmp_path / "base", tmp_path / "new")
    hans.compress_file(tmp_path / "new", tmp_path / "delta", base=tmp_path / "base")
    assert sum(len(data or b"") for data in snapshot(tmp_path / "delta").values()) < 5000
    hans.decompress_file(tmp_path / "delta", tmp_path / "restored", base=tmp_path / "base")
    assert snapshot(tmp_path / "restored") == snapshot(tmp_path / "new")


def test_base_folder_may_hold_deltas_and_variants_but_not_the_source(tmp_path):
    base = tmp_path / "base"
    base.mkdir()
    (base / "model").write_bytes(MODEL)
    (base / "a_variant").write_bytes(as_safetensors({k: v.half() for k, v in model().items()}))
    hans.save_file(fine_tuned(), base / "delta.hans", base=base / "model")
    assert_same_tensors(hans.load_file(base / "delta.hans", "pt", base=base, device="cpu"), fine_tuned())
    for source in (base / "model", base):
        with pytest.raises(hans.ParameterError, match="against itself"):
            hans.compress_file(source, tmp_path / "out", base=base)


def test_weights_of_an_earlier_model_are_not_mixed_in(folder, tmp_path):
    hans.compress_file(folder, tmp_path / "packed")
    (folder / "weights").rename(folder / "shard")
    with pytest.raises(FileExistsError, match="not from this source"):
        hans.compress_file(folder, tmp_path / "packed")
    with pytest.warns(UserWarning, match="not from this source"):
        hans.compress_file(folder, tmp_path / "packed", overwrite=True)
