"""hans cache, and the readers of a compressed cache, with the real client and a mock Hub."""

import json
import os
import shutil
import sys
import threading
from pathlib import Path

import pytest

import hans
from hans.cli.main import main
from hans.files.container import packing
from hans.files.hub.layout import CachedModel
from hans.files.io.sources import open_source
from hans.files.solid import smallest
from tests.cli.test_hub import constants, hub, huggingface_hub, reset_sessions  # noqa: F401
from tests.fault_injection import WAYS, each_fault
from tests.files.bases_helpers import plain, restored, run  # noqa: F401
from tests.helpers import noise

WEIGHTS = {"model.safetensors": plain(0), "sub/again.safetensors": plain(0), "other.bin": plain(3)}
FILES = {"config.json": b"{}", "tokenizer.bin": plain(7), **WEIGHTS}


@pytest.fixture
def hans_(run):  # noqa: F811
    return run


@pytest.fixture
def mock(hub):  # noqa: F811
    return hub


@pytest.fixture
def snapshot(mock, hans_):
    mock.push("owner/tiny", FILES)
    folder = Path(huggingface_hub.snapshot_download("owner/tiny"))
    mock.downloads.clear()
    return folder


@pytest.fixture
def go_offline(monkeypatch):
    return lambda: (monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True), reset_sessions())


def state(cache="cache"):
    """Every link, and the bytes and time of every file, but for the locks."""
    return {
        path: os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mtime_ns)
        for path in Path(cache).rglob("*")
        if (path.is_symlink() or path.is_file()) and path.suffix not in (".lock", ".refs")
    }


def disk_use(cache="cache"):
    return sum({path.lstat().st_ino: path.lstat().st_size for path in state(cache)}.values())


def assert_whole(snapshot, files=FILES):
    """Each name gives all its bytes, plain or compressed, and the library sees nothing amiss."""
    for name, data in files.items():
        forms = [path.read_bytes() for path in [snapshot / name] if path.is_symlink()]
        forms += [restored(path) for path in [snapshot / f"{name}.hans"] if path.is_symlink()]
        assert set(forms) == {data}
    assert not huggingface_hub.scan_cache_dir("cache").warnings


def test_there_and_back(snapshot, hans_):
    before, size = state(), disk_use()
    status, out, _ = hans_("cache compress --json")
    assert (status, json.loads(out)["compressed_files"]) == (0, 2)
    assert json.loads(out)["bytes_before"] - json.loads(out)["bytes"] == pytest.approx(
        size - disk_use(), abs=20
    )
    assert disk_use() < size - 0.25 * len(plain(0))
    assert not any(os.path.lexists(snapshot / name) for name in WEIGHTS)
    assert_whole(snapshot)
    (listed,) = huggingface_hub.scan_cache_dir("cache").repos
    assert listed.size_on_disk == json.loads(hans_("cache list --json")[1])["bytes"]
    assert "owner/tiny      2 of 2" in hans_("cache list")[1]
    for name in FILES.keys() - WEIGHTS.keys():
        found = huggingface_hub.hf_hub_download("owner/tiny", name, local_files_only=True)
        assert Path(found).read_bytes() == FILES[name]
    compressed = state()
    assert (hans_("cache compress owner/tiny")[0], state()) == (0, compressed)
    assert (hans_("cache restore owner/tiny")[0], state()) == (0, before)
    assert hans_("cache restore owner/absent")[0] == 2


def test_the_library_removes_compressed_blobs(snapshot, mock, hans_):
    mock.push("owner/tiny", {"config.json": b"[]"})
    huggingface_hub.snapshot_download("owner/tiny")
    hans_("cache compress --no-solid")
    huggingface_hub.scan_cache_dir("cache").delete_revisions(snapshot.name).execute()
    assert not list(Path("cache").rglob("*.hans"))


@pytest.mark.parametrize("action", ["compress", "restore"])
def test_without_hans_a_script_downloads_again_and_the_twins_are_merged(snapshot, mock, hans_, action):
    hans_("cache compress")
    assert Path(huggingface_hub.hf_hub_download("owner/tiny", "other.bin")).read_bytes() == plain(3)
    assert mock.downloads == ["other.bin"]
    assert hans_(f"cache {action}")[0] == 0
    assert len(list(snapshot.glob("other.bin*"))) == 1
    assert len(list(Path("cache").glob("*/blobs/*"))) == 4
    assert_whole(snapshot)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("action", ["compress", "restore"])
def test_a_fault_loses_nothing_and_a_repeat_finishes(mock, hans_, monkeypatch, action, way):
    files = {"a.bin": plain(0), "sub/b.bin": plain(0)}
    mock.push("owner/tiny", files)
    snapshot = Path(huggingface_hub.snapshot_download("owner/tiny"))
    if action == "restore":
        hans_("cache compress")
    shutil.copytree("cache", "start", symlinks=True)
    hans_(f"cache {action}")
    expected = state()

    def reset():
        shutil.rmtree("cache")
        shutil.copytree("start", "cache", symlinks=True)

    def write():
        if main(["cache", action, "-q", "-T1"]):
            raise hans.HansError

    monkeypatch.setattr(os, "fsync", lambda _: None)  # still counted, but a kill needs no disk
    for _ in each_fault(write, reset, way):
        assert_whole(snapshot, files)
        assert hans_(f"cache {action}")[0] == 0
        assert state().keys() == expected.keys()
        assert_whole(snapshot, files)


def test_a_wrong_result_does_not_replace_the_blob(snapshot, hans_, monkeypatch):
    def pack_another(_, *rest, pack=packing.pack, **options):
        Path("another").write_bytes(plain(9))
        with open_source("another") as source:
            pack(source, *rest, **options)

    monkeypatch.setattr(smallest, "pack", pack_another)
    before = state()
    status, _, errors = hans_("cache compress")
    assert (status, "does not read back" in errors, state()) == (1, True, before)


@pytest.mark.parametrize("action", ["compress", "restore"])
def test_damage_is_named_and_mended_by_a_download(snapshot, hans_, action):
    hans_("cache compress --no-solid")
    blob = (snapshot / "other.bin.hans").resolve()
    blob.write_bytes(blob.read_bytes()[:-99])
    status, _, errors = hans_("cache restore")
    assert (status, "other.bin" in errors, blob.exists()) == (3, True, True)
    assert (snapshot / "model.safetensors").read_bytes() == plain(0)
    huggingface_hub.hf_hub_download("owner/tiny", "other.bin")
    assert hans_(f"cache {action}")[0] == 0
    assert_whole(snapshot)


@pytest.mark.parametrize("action", ["compress", "restore"])
def test_an_edited_blob_is_not_replaced_by_a_download(snapshot, hans_, action):
    (snapshot / "other.bin").write_bytes(plain(4))
    hans_("cache compress")
    huggingface_hub.hf_hub_download("owner/tiny", "other.bin")
    status, _, errors = hans_(f"cache {action}")
    assert (status, "both were kept" in errors) == (1, True)
    assert (restored(snapshot / "other.bin.hans"), (snapshot / "other.bin").read_bytes()) == (
        plain(4),
        plain(3),
    )


def test_what_would_free_nothing_is_left_alone(mock, hans_):
    files = {f"{name}.bin": plain(step) for step, name in enumerate(["linked", "moved", "copy", "twin"])}
    files |= {"twin.bin.hans": b"published so", "noise.bin": bytes(noise(9999))}
    mock.push("owner/tiny", files)
    snapshot = Path(huggingface_hub.snapshot_download("owner/tiny"))
    os.link((snapshot / "linked.bin").resolve(), "outside")
    (moved := (snapshot / "moved.bin").resolve()).symlink_to(moved.rename("elsewhere").resolve())
    (snapshot / "copy.bin").resolve().rename(snapshot / "copy.bin")
    before = state()
    status, _, errors = hans_("cache compress")
    assert (status, state()) == (0, before)
    for words in ("hard link outside", "link to", "not links", "another file has", "does not shrink"):
        assert words in errors
    assert (hans_("cache restore")[0], state()) == (0, before)


def test_the_librarys_lock_is_taken(snapshot, hans_, monkeypatch):
    tag, waits = (snapshot / "other.bin").resolve().name, threading.Event()
    lock = huggingface_hub.utils.WeakFileLock(
        Path("cache/.locks/models--owner--tiny", f"{tag}.lock").resolve()
    )
    locked = CachedModel.locked
    monkeypatch.setattr(
        CachedModel, "locked", lambda self, it: (it == tag and waits.set(), locked(self, it))[1]
    )
    with lock:
        (command := threading.Thread(target=main, args=(["cache", "compress", "-q"],))).start()
        assert waits.wait(30)
        command.join(0.1)
        assert (snapshot / "other.bin").is_file()
        (snapshot / "late.bin").symlink_to(f"../../blobs/{tag}")  # as a download would
    command.join()
    assert_whole(snapshot, FILES | {"late.bin": plain(3)})


def test_models_that_share_a_blob_in_the_librarys_store(mock, hans_):
    store = pytest.importorskip("huggingface_hub.utils._shared_blobs")
    snapshots, files = [], {"model.safetensors": plain(0)}
    for model in ("owner/tiny", "owner/fork"):
        mock.push(model, files)
        snapshots.append(Path(huggingface_hub.snapshot_download(model)))
        blob, cache = str((snapshots[-1] / "model.safetensors").resolve()), Path("cache").resolve()
        assert store.publish_blob_to_shared_store(
            blob_path=blob, xet_hash="a" * 64, cache_dir=cache, expected_size=len(plain(0))
        )
    before, size = state(), disk_use()
    assert "owner/fork shares its blob" in hans_("cache compress owner/tiny")[2]
    assert state() == before
    for action, limit in (("compress", 0.9 * size), ("restore", size)):
        assert hans_(f"cache {action}")[0] == 0
        assert disk_use() <= limit
        for snapshot in snapshots:
            assert_whole(snapshot, files)


@pytest.mark.parametrize("is_offline", [False, True])
def test_a_compressed_model_is_a_base_and_an_input(snapshot, mock, hans_, go_offline, is_offline):
    Path("tuned").write_bytes(plain(1))
    hans.compress_file("tuned", "before", base="owner/tiny")
    hans_("cache compress")
    if is_offline:
        go_offline()
    hans.compress_file("tuned", "after", base="owner/tiny")
    assert hans_("compress tuned --base owner/tiny")[0] == 0
    assert Path("before").read_bytes() == Path("after").read_bytes() == Path("tuned.hans").read_bytes()
    assert restored("after", "owner/tiny") == plain(1)
    if not is_offline or hasattr(huggingface_hub, "get_cached_repo_tree"):
        assert hans_("compress owner/tiny")[0] == hans_("decompress tiny.hans")[0] == 0
        assert {name: Path("tiny", name).read_bytes() for name in FILES} == FILES
    assert not mock.downloads
    assert not any(os.path.lexists(snapshot / name) for name in WEIGHTS)


def test_a_push_brings_only_what_is_new_and_strands_no_delta(snapshot, mock, hans_):
    hans.save_file(tensors := hans.load_file(snapshot / "other.bin"), "delta", base="owner/tiny")
    hans_("cache compress")
    mock.push("owner/tiny", FILES | {"model.safetensors": plain(8), "other.bin": plain(9)})
    assert (hans.load_file("delta", base="owner/tiny")["w"] == tensors["w"]).all()
    assert restored("delta", "owner/tiny")
    assert not mock.downloads
    hans.save_file(tensors, "newer", base="owner/tiny")
    assert sorted(mock.downloads) == ["model.safetensors", "other.bin"]
    with pytest.raises(FileNotFoundError, match="could not be fetched"):
        hans.save_file(tensors, "other", base="owner/absent")


SCRIPT = """
import os, shutil, sys
cache = os.environ["HF_HUB_CACHE"]
commit = open(cache + "/models--owner--tiny/refs/main").read()
assert os.path.samefile(sys.argv[1], f"{cache}/models--owner--tiny/snapshots/{commit}")
shutil.copytree(cache, "seen")
open("view", "w").write(cache)
sys.exit(7)
"""


@pytest.mark.parametrize("flags", ["owner/tiny", "owner/tiny@main --dir ."])
def test_run_shows_a_cache_where_the_model_is_whole(snapshot, mock, hans_, flags):
    mock.push("owner/neighbour", {"config.json": b"1"})
    neighbour = Path(huggingface_hub.snapshot_download("owner/neighbour"))
    hans_("cache compress")
    before = state()
    Path("script.py").write_text(SCRIPT)
    assert hans_(f"run {flags} -- {sys.executable} -S script.py {{}}")[0] == 7
    seen = Path(huggingface_hub.snapshot_download("owner/tiny", cache_dir="seen", local_files_only=True))
    assert {path.relative_to(seen).as_posix(): path.read_bytes() for path in seen.rglob("*.*")} == FILES
    assert Path("seen", *neighbour.parts[-3:], "config.json").read_bytes() == b"1"
    assert state() == before
    assert not os.path.lexists(Path("view").read_text())
    for name in ("owner/absent", "owner/tiny@v9"):
        assert hans_(f"run {name} -- true")[0] == 2
