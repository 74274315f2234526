"""A compressed folder is whole, or says that it is not, however it was copied."""

import json
import os
import pickle
import shutil
import signal
import unicodedata
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

import hans
from hans.cli.main import main
from hans.files.folders.members import check_members, find_member, is_listed
from tests import reference
from tests.files.folder_helpers import MANIFEST, MARK, cache, disk_use, listing, make, shard, sharded

MODEL = sharded(1) | {"sub/vocab é.txt": b"a b c"}
FIRST, SECOND = (name for name in MODEL if name.startswith("model"))
APPLE_DOUBLE = b"\0\x05\x16\x07\0\x02\0\0Mac OS X        " + bytes(50)


@pytest.fixture
def run(capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.fixture(autouse=True)
def packed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hans.compress_file(make(tmp_path / "m", MODEL), "m.hans")
    return tmp_path / "m.hans"


def held(name):
    return listing(Path(name).absolute())


def test_verify_covers_every_file(run, packed):
    status, _, err = run("verify m.hans")
    assert (status, err.count("\n")) == (0, 1)
    assert err.endswith("; 2 other file(s) match the manifest\n")
    assert reference.read_folder(packed) == MODEL


@pytest.mark.parametrize("name", MODEL)
def test_after_a_loss_the_rest_is_restored_and_marked(run, packed, name):
    (lost := find_member(packed, name)).unlink()
    status, out, _ = run("verify m.hans --json")
    assert (status, json.loads(out)["missing_files"]) == (3, [lost.relative_to(packed).as_posix()])
    status, _, err = run("decompress m.hans -o out --rm")
    assert (status, f"{lost.name} is missing" in err, packed.exists()) == (3, True, True)
    restored = held("out")
    assert restored.pop(MARK)
    assert restored == {other: data for other, data in MODEL.items() if other != name}
    assert (is_listed(packed, name), is_listed(packed, "never.bin")) == (True, False)
    assert "is unfinished" in run("compress out")[2]


@pytest.mark.parametrize("fault", ["another model's", "swapped", "cut", "flipped"])
def test_a_wrong_shard_is_never_restored(run, packed, fault):
    path = packed / f"{FIRST}.hans"
    data = bytearray(path.read_bytes())
    if fault == "another model's":
        hans.compress_file(make(Path("other"), sharded(2)) / FIRST, path, overwrite=True)
    elif fault == "swapped":
        shutil.copy(packed / f"{SECOND}.hans", path)
    else:
        data[len(data) // 2] ^= 1
        path.write_bytes(data[:-30] if fault == "cut" else data)
    assert run("verify m.hans")[0] == run("decompress m.hans -o out")[0] == 3
    assert held("out").keys() == MODEL.keys() - {FIRST} | {MARK}
    assert run("decompress m.hans -o m -f")[0] == 3
    assert held("m") == MODEL
    check_members(packed, [f"{SECOND}.hans"])
    if fault != "flipped":  # that shows when the tensor is read
        with pytest.raises(hans.CorruptDataError, match=FIRST):
            check_members(packed, [path.name])


def test_edits_and_additions_are_reported_and_kept(run, packed):
    make(packed, {"config.json": b'{"seed": 7}', "notes/a.txt": b"mine"})
    hans.compress_file(Path("m", FIRST), packed / "extra.bin.hans")
    status, out, _ = run("verify m.hans --json")
    fields = json.loads(out)
    assert (status, fields["changed_files"], fields["unchecked_files"]) == (0, ["config.json"], 1)
    assert fields["added_files"] == ["extra.bin.hans", "notes/a.txt"]
    status, _, err = run("decompress m.hans -o out")
    assert (status, "changed since" in err, "added since" in err) == (0, True, True)
    edits = {"config.json": b'{"seed": 7}', "notes/a.txt": b"mine", "extra.bin": MODEL[FIRST]}
    assert held("out") == MODEL | edits


def test_a_folder_without_a_manifest_opens_and_says_what_is_unchecked(run, packed):
    (packed / MANIFEST).unlink()
    status, _, err = run("verify m.hans")
    assert status == 0
    assert "2 other file(s) have no checksum; without a manifest, a missing file would go unnoticed" in err
    assert (run("decompress m.hans -o out")[0], held("out")) == (0, MODEL)
    assert "4 files were already there" in run("compress m")[2]
    assert json.loads(run("verify m.hans --json")[1])["has_manifest"]


def test_no_part_of_an_unfinished_folder_passes(run, packed):
    hans.compress_file(Path("m", FIRST), packed / "sub/a.hans")
    make(packed, {MARK: b""})
    for folder in ("m.hans", "m.hans/sub"):
        status, _, err = run(f"verify {folder}")
        assert (status, "is unfinished" in err) == (3, True)
        with pytest.raises(hans.CorruptDataError, match="is unfinished"):
            check_members(Path(folder), [])
    assert "is unfinished" in run("info m.hans")[2]


def test_a_manifest_survives_reformatting_but_no_change(run, packed):
    fields = json.loads((packed / MANIFEST).read_bytes())

    def status_with(**changes):
        text = json.dumps(fields | changes, indent=4, sort_keys=True).replace("\n", "\r\n")
        (packed / MANIFEST).write_bytes(text.encode("utf-8-sig"))
        return run("verify m.hans")[0]

    assert status_with() == status_with(_later=1) == 0
    assert status_with(later=1) == status_with(version=2) == 5
    assert status_with(members=fields["members"][:-1]) == status_with(format="x") == 3
    (packed / MANIFEST).write_bytes(b"")
    assert run("decompress m.hans -o out")[0] == 3
    assert held("out").keys() == {*MODEL, MARK}


def copy(name):
    return {"kind": "copy", "name": name, "size": 0, "check": 0}


def link(name, target, kind="link"):
    return {"kind": kind, "name": name, "target": target}


@pytest.mark.parametrize(
    "members",
    [
        [copy("../escaped")],
        [copy("{outside}/escaped")],
        [{"kind": "folder", "name": ".."}, copy("../escaped")],
        [link("a", "../outside")],
        [link("a", "{outside}"), copy("a/escaped")],
        [link("a", "../outside/kept", "hard link")],
        [link("a", "b"), link("b", "a")],
        [{"kind": "folder", "name": "d"}, link("a", "d"), copy("a/escaped")],
        [copy("config.json"), link("config.json", "config.json")],
    ],
)
def test_a_manifest_cannot_steer_a_write(run, packed, tmp_path, members):
    outside = make(tmp_path / "outside", {"kept": b"kept"})
    members = json.loads(json.dumps(members).replace("{outside}", str(outside)))
    check = google_crc32c.value("".join(f"{v}\0" for member in members for v in member.values()).encode())
    fields = {"format": "hans folder", "version": 1, "check": check, "members": members}
    (packed / MANIFEST).write_text(json.dumps(fields))
    before = listing(tmp_path)
    status, _, err = run("decompress m.hans -o out")
    assert (status, "was edited" in err, "fails its checksum" in err) == (3, True, False)
    assert not any(path.is_symlink() for path in Path("out").rglob("*"))
    shutil.rmtree("out")
    assert listing(tmp_path) == before
    with pytest.raises(reference.Invalid):
        reference.read_folder(packed)
    assert run("compress m -f")[0] == 0  # nor a removal
    assert listing(outside) == {"kept": b"kept"}


def test_links_in_the_destination_are_not_written_through(run, tmp_path):
    outside = make(tmp_path / "outside", {"kept": b"kept"})
    make(Path("out"), {"sub": "../outside", "config.json": "../outside/kept"})
    assert run("decompress m.hans -o out")[0] == 6
    assert run("decompress m.hans -o out -f")[0] == 0
    assert (held("out"), listing(outside)) == (MODEL, {"kept": b"kept"})


@pytest.mark.parametrize("spelling", [str.upper, lambda name: unicodedata.normalize("NFD", name)])
def test_a_copy_that_respelt_the_names_restores_the_originals(run, packed, spelling):
    for path in sorted(packed.rglob("*"), reverse=True):
        path.rename(path.with_name(spelling(path.name)))
    assert run("verify m.hans -q") == run("decompress m.hans -o out -q") == (0, "", "")
    assert held("out") == MODEL


def test_upper_case_members_are_restored_without_a_manifest(run):
    hans.compress_file(Path("m", FIRST), make(Path("old"), {}) / "MODEL.BIN.HANS")
    assert (run("decompress old -o out")[0], held("out")) == (0, {"MODEL.BIN": MODEL[FIRST]})


@pytest.mark.parametrize("has_manifest", [True, False])
def test_what_macos_leaves_is_no_fault(run, packed, has_manifest):
    litter = {f"._{FIRST}.hans": APPLE_DOUBLE}
    if has_manifest:
        litter |= {".DS_Store": b"Bud1", "._sub": APPLE_DOUBLE, f"._{MANIFEST}": APPLE_DOUBLE}
    else:
        (packed / MANIFEST).unlink()
    make(packed, litter)
    for line in ("verify m.hans", "info m.hans", "decompress m.hans -o out", "compress m"):
        status, _, err = run(line)
        assert (status, "warning" in err) == (0, False), line
    assert held("out") == MODEL


@pytest.mark.parametrize(
    "entries",
    [
        {
            ".DS_Store": b"Bud1",
            "._a.safetensors": APPLE_DOUBLE,
            "._a.hans": APPLE_DOUBLE,
            "._b.bin": shard(3),
        },
        {MANIFEST: b"{}", f"sub/{MANIFEST}": b"not JSON", "a.hans/b.HANS": b"plain", "a": b"1", "A": b"2"},
        {os.fsdecode(b"caf\xe9.bin"): shard(3), "line\nbreak": b"", "empty": None},
    ],
)
def test_odd_names_of_the_source_come_back(run, entries):
    make(Path("odd"), entries)
    original = held("odd")
    assert run("compress odd --rm")[0] == run("verify odd.hans")[0] == run("decompress odd.hans")[0] == 0
    assert held("odd") == original == reference.read_folder(Path("odd.hans"))


def test_a_cache_is_stored_once_and_the_summary_is_its_disk_use(run):
    make(Path("hub"), cache() | {"twin.bin": ("blobs/aa",), "latest": "snapshots/r2"})
    for line, source, result in (
        ("compress hub", "hub", "hub.hans"),
        ("decompress hub.hans -o out", "hub.hans", "out"),
    ):
        fields = json.loads(run(f"{line} --json")[1])
        assert (fields["input_bytes"], fields["output_bytes"]) == (
            disk_use(Path(source)),
            disk_use(Path(result)),
        )
    assert disk_use(Path("hub.hans")) < disk_use(Path("hub")) == disk_use(Path("out"))
    assert held("out") == held("hub")
    assert Path("out/twin.bin").samefile("out/blobs/aa")
    assert list(hans.load_file("hub.hans/latest/model.safetensors.hans")) == ["w"]
    check_members(Path("hub.hans/latest"), ["model.safetensors.hans"])


@pytest.mark.parametrize("fate", ["followed", "dropped", "as text"])
def test_links_come_back_whatever_a_copy_did_to_them(run, fate):
    hans.compress_file(make(Path("hub"), cache()), "hub.hans")
    assert "restore to 80.1 kB" in run("verify hub.hans")[2]
    for path in [path for path in Path("hub.hans").rglob("*") if path.is_symlink()]:
        data = path.read_bytes() if fate == "followed" else os.readlink(path).encode()
        path.unlink()
        if fate != "dropped":
            path.write_bytes(data)
    assert "restore to 80.1 kB" in run("verify hub.hans")[2]
    assert run("decompress hub.hans -o out")[0] == 0
    assert held("out") == held("hub")


def test_a_file_system_without_links_loses_nothing(run, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    make(Path("hub"), cache() | {"twin.bin": ("blobs/aa",)})
    monkeypatch.setattr(os, "symlink", refuse)
    monkeypatch.setattr(os, "link", refuse)
    assert "only the manifest has it" in run("compress hub")[2]
    assert run("decompress hub.hans -o out")[0] == 0
    assert held("out") == {name: Path("hub", name).read_bytes() for name in held("hub")}


@pytest.mark.parametrize(
    ("source", "warns"),
    [
        ("hub/snapshots/r1/model.safetensors", True),
        ("hub/snapshots/r1", True),
        ("twin.bin", True),
        ("hub/refs/main", False),
    ],
)
def test_rm_warns_when_the_data_stays_on_disk(run, source, warns):
    os.link(make(Path("hub"), cache()) / "blobs/aa", "twin.bin")
    status, _, err = run(f"compress {source} -o out --rm")
    assert (status, os.path.lexists(source), "freed nothing" in err) == (0, False, warns)
    assert Path("hub/blobs/aa").read_bytes() == cache()["blobs/aa"]


def test_rm_of_a_whole_cache_frees_it(run):
    make(Path("hub"), cache() | {"twin.bin": ("blobs/aa",)})
    status, _, err = run("compress hub --rm")
    assert (status, "warning" in err, os.path.lexists("hub")) == (0, False, False)


def test_unparsed_weights_make_a_weight_file_and_a_tokenizer_stays_plain():
    floats = np.random.default_rng(0).normal(0, 0.02, 30_000).astype("f4")
    vocabulary = json.dumps({f"token{number}": number for number in range(9000)}).encode()
    entries = {"params.pkl": pickle.dumps({"w": floats}), "tokenizer.json": vocabulary}
    hans.compress_file(make(Path("flax"), entries), "flax.hans")
    assert held("flax.hans").keys() == {"params.pkl.hans", "tokenizer.json", MANIFEST}
    assert reference.read_folder(Path("flax.hans")) == entries
