"""Every reader, and the command, on URLs: few requests, and right bytes from servers that misbehave."""

import io
import json
import os
import random
import shutil
import sys
import threading
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest

import hans
from hans.files.io import remote_file, remote_source
from hans.files.io.sources import STAND_INS, open_source
from tests.files.bases_helpers import plain, run  # noqa: F401
from tests.files.helpers import snapshot
from tests.mock_server import MockServer

fsspec = pytest.importorskip("fsspec")
safetensors = pytest.importorskip("safetensors.numpy")
pytest.importorskip("aiohttp")


def values(size, seed):
    return np.random.default_rng(seed).standard_normal(size, np.float32).astype(np.float16)


TENSORS = {f"layer.{i}": values(12_000, i) for i in range(297)} | {"big": values(2_500_000, 0)}
TENSORS |= {"tied": TENSORS["big"].copy(), "tiny": values(3, 1)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    safetensors.save_file(TENSORS, root / "plain")
    hans.compress_file(root / "plain", root / "packed", level="fast")
    (root / "tree/sub dir/empty").mkdir(parents=True)
    for name, data in {"config.json": b"{}", "none": b"", "sub dir/a#%.safetensors": plain(0)}.items():
        (root / "tree" / name).write_bytes(data)
    os.link(root / "tree/sub dir/a#%.safetensors", root / "tree/z.safetensors")
    hans.compress_file(root / "tree", root / "tree.hans")
    (root / "one").write_bytes(plain(0))
    hans.compress_file(root / "one", root / "one.hans")
    return root


@pytest.fixture
def server(root, monkeypatch):
    monkeypatch.setattr(remote_file, "PAUSES", (0,) * len(remote_file.PAUSES))
    with MockServer(root) as server:
        yield server
        server.shutdown()
    assert not STAND_INS


def assert_all(loaded):
    assert loaded.keys() == TENSORS.keys()
    assert all(loaded[name].tobytes() == TENSORS[name].tobytes() for name in TENSORS)


@pytest.mark.parametrize("file", ["packed", "plain"])
@pytest.mark.parametrize("name", ["big", "tied", "tiny", "layer.150"])
@pytest.mark.parametrize("tail", [remote_source.TAIL, 100])
def test_one_tensor_takes_four_requests_and_little_more_than_its_bytes(server, file, name, tail, monkeypatch):
    monkeypatch.setattr(remote_source, "TAIL", tail)
    with hans.safe_open(f"{server.url}/{file}") as opened:
        assert opened.get_tensor(name).tobytes() == TENSORS[name].tobytes()
    assert len(server.requests) <= 4
    assert sum(server.sent) <= TENSORS[name].nbytes + 2**20


def test_a_repeat_is_never_taken_for_another_tensor_of_its_size(server, tmp_path):
    torch = pytest.importorskip("torch")
    server.root, (a, b) = tmp_path, (torch.from_numpy(values(200_000, seed)) for seed in (0, 1))
    # In the second, what is repeated is a storage that no tensor spans.
    for tensors in ({"a": a, "b": b, "c": b.clone()}, {"a": a, "b": b[:9], "c": b.clone()}):
        with hans.open(tmp_path / "m", "wb", level="fast") as file:
            torch.save(tensors, file)
        assert (tmp_path / "m").stat().st_size < 2 * a.nbytes
        with hans.safe_open(f"{server.url}/m", "pt") as opened:
            assert opened.get_tensor("c").equal(b)


def test_a_slice_fetches_only_its_segments(server):
    with hans.safe_open(f"{server.url}/packed") as opened:
        assert (opened.get_slice("big")[1_200_000:1_200_100] == TENSORS["big"][1_200_000:1_200_100]).all()
    assert sum(server.sent) < 2**20


@pytest.mark.parametrize("file", ["packed", "plain"])
@pytest.mark.parametrize("way", ["load_file", "sorted", "shuffled"])
def test_300_tensors_take_20_requests_and_no_byte_twice(server, root, file, way):
    if way == "load_file":
        assert_all(hans.load_file(f"{server.url}/{file}"))
    else:
        with hans.safe_open(f"{server.url}/{file}") as opened:
            names = random.Random(0).sample(opened.keys(), 300) if way == "shuffled" else opened.keys()
            assert_all({name: opened.get_tensor(name) for name in names})
    assert len(server.requests) <= 20
    assert sum(server.sent) <= (root / file).stat().st_size


def test_requests_run_side_by_side(server):
    meeting = threading.Barrier(3, timeout=30)
    server.fault = lambda number: meeting.wait() and None if 2 <= number < 5 else None
    assert_all(hans.load_file(f"{server.url}/packed", threads=1))
    assert not meeting.broken


def test_any_reads_give_the_files_bytes_in_bounded_memory(server, root, monkeypatch):
    for name, size in {"MAX_KEPT": 300_000, "MIN_REQUEST": 20_000, "MAX_REQUEST": 50_000}.items():
        monkeypatch.setattr(remote_source, name, size)
    data, rng = (root / "plain").read_bytes(), random.Random(1)
    with open_source(f"{server.url}/plain") as source:
        for _ in range(40):
            start = rng.choice([rng.randrange(10**6), len(data) - rng.randrange(-9, 400_000)])
            size = rng.choice([0, 1, 5000, 90_000])
            source.expect(
                [(start + 99, start + size), (start + 200, start + 300)], at_once=rng.random() < 0.5
            )
            assert source.read(start, size) == data[start : start + size]
            assert sum(block.end - block.start for block in source._blocks if block.reply) < 900_000


@pytest.mark.parametrize("fault", ["drop", "hang up", "short", "shifted", 503])
def test_a_failed_request_is_taken_up_where_it_ended(server, fault):
    file = "plain"  # which has no checksums to fall back on
    server.fault = lambda number: fault if number in (0, 1, 3, 5, 6) else None
    assert_all(hans.load_file(f"{server.url}/{file}"))


def test_replies_that_are_always_short_still_add_up(server):
    server.fault = lambda _: "short"
    assert hans.load_file(f"{server.url}/one.hans").keys() == safetensors.load(plain(0)).keys()


@pytest.mark.parametrize("first", [0, 2])
def test_a_server_that_ignores_ranges(server, first):
    server.fault = lambda number: "whole" if number >= first else None
    with pytest.warns(UserWarning, match="ignores ranges"):
        assert_all(hans.load_file(f"{server.url}/packed"))
    assert first or len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [(404, FileNotFoundError, "404"), (403, PermissionError, "403"), (500, OSError, "500.*tried 5 times")],
)
def test_a_refusal_is_named_without_the_urls_secrets(server, fault, kind, words):
    server.fault = lambda _: fault
    with pytest.raises(kind, match=words) as caught:
        hans.load_file(server.url.replace("://", "://me:secret@") + "/packed?key=secret")
    assert "secret" not in str(caught.value)


def test_a_lost_server_leaves_no_output_and_a_reader_recovers(server, tmp_path):
    server.fault = lambda number: "hang up" if number else None
    with pytest.raises(OSError, match="tried"):
        hans.decompress_file(f"{server.url}/packed", tmp_path / "out")
    assert not list(tmp_path.iterdir())
    server.fault = lambda _: None
    with hans.safe_open(f"{server.url}/packed") as opened:
        server.fault = lambda _: 500
        with pytest.raises(OSError, match="500"):
            opened.get_tensor("big")
        server.fault = lambda _: None
        assert (opened.get_tensor("big") == TENSORS["big"]).all()


def test_a_file_that_is_replaced_is_never_mixed(server, root, tmp_path):
    server.root = tmp_path
    shutil.copy(root / "plain", tmp_path)
    with hans.safe_open(f"{server.url}/plain") as opened:
        os.utime(tmp_path / "plain", (0, 0))
        with pytest.raises(hans.HansError, match="changed while"):
            opened.get_tensor("layer.9")


def test_options_and_signatures_reach_their_own_server_only(server, root, tmp_path):
    with MockServer(tmp_path) as other:
        (tmp_path / "tuned").write_bytes(plain(1))
        options = {"headers": {"Authorization": "Bearer x"}}
        base = f"{server.url}/one.hans?signature=a%2Fb%3D"
        hans.compress_file(tmp_path / "tuned", tmp_path / "delta", base=base, storage_options=options)
        assert {(path, headers["Authorization"]) for path, headers in server.requests} == {
            ("/one.hans?signature=a%2Fb%3D", "Bearer x")
        }
        server.requests.clear()
        hans.decompress_file(f"{other.url}/delta", tmp_path / "out", base=base, storage_options=options)
        other.shutdown()
    assert (tmp_path / "out").read_bytes() == plain(1)
    assert all(headers["Authorization"] for _, headers in other.requests)
    assert not any(headers["Authorization"] for _, headers in server.requests)
    with pytest.raises(hans.MismatchError, match=r"its base as 'one\.hans'"):
        hans.load_file(tmp_path / "delta")


def test_links_of_a_chain_may_be_urls(server, tmp_path):
    hans.compress_file(io.BytesIO(plain(1)), tmp_path / "first", base=(oldest := f"{server.url}/one.hans"))
    with MockServer(tmp_path) as other:
        chain = [oldest, f"{other.url}/first"]
        hans.compress_file(io.BytesIO(plain(2)), tmp_path / "second", base=chain)
        hans.decompress_file(f"{other.url}/second", tmp_path / "out", base=chain)
        other.shutdown()
    assert (tmp_path / "out").read_bytes() == plain(2)


def test_a_forked_child_connects_anew(server):
    with hans.safe_open(f"{server.url}/packed") as opened, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking with threads
        if not (child := os.fork()):
            try:
                os._exit(int((opened.get_tensor("big") != TENSORS["big"]).any()))
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        assert (opened.get_tensor("layer.5") == TENSORS["layer.5"]).all()


@pytest.fixture(params=["http", "http/", "memory", "zip"])
def folder_url(request, server, root, tmp_path):
    if request.param.startswith("http"):
        yield f"{server.url}/tree.hans{request.param[4:]}"
    elif request.param == "zip":
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            for path in filter(Path.is_file, (root / "tree.hans").rglob("*")):
                archive.write(path, path.relative_to(root))
        yield f"zip://tree.hans::{tmp_path}/all.zip"
    else:
        memory = fsspec.filesystem("memory")
        for path in filter(Path.is_file, (root / "tree.hans").rglob("*")):
            memory.pipe_file(f"/hans-test/{path.relative_to(root)}", path.read_bytes())
        yield "memory://hans-test/tree.hans"
        memory.rm("/hans-test", recursive=True)


def test_a_folder_restores_and_serves_as_a_base(folder_url, root, tmp_path):
    hans.decompress_file(folder_url, tmp_path / "out")
    assert snapshot(tmp_path / "out") == snapshot(root / "tree")
    (tmp_path / "tuned").write_bytes(plain(1))
    hans.compress_file(tmp_path / "tuned", tmp_path / "delta", base=folder_url)
    hans.decompress_file(tmp_path / "delta", tmp_path / "again", base=root / "tree")
    assert (tmp_path / "again").read_bytes() == plain(1)
    with pytest.raises(hans.MismatchError, match=r"its base as 'tree\.hans'"):
        hans.load_file(tmp_path / "delta")


def test_a_folder_that_is_not_whole_or_leads_outside(server, root, tmp_path):
    server.root = shutil.copytree(root / "tree.hans", tmp_path / "m.hans").parent
    (tmp_path / "m.hans/config.json").unlink()
    with pytest.raises(hans.CorruptDataError, match=f"{server.url}/m.hans/config.json is missing"):
        hans.decompress_file(f"{server.url}/m.hans", tmp_path / "out")
    manifest = tmp_path / "m.hans/hans-manifest.json"
    manifest.write_text(manifest.read_text().replace("config.json", "../config.json"))
    with pytest.raises(hans.CorruptDataError, match="not a path within"):
        hans.decompress_file(f"{server.url}/m.hans", tmp_path / "other")
    manifest.unlink()
    with pytest.raises(hans.ParameterError, match="cannot list a folder"):
        hans.decompress_file(f"{server.url}/m.hans/", tmp_path / "other")


def test_the_command(server, root, run):  # noqa: F811
    def hans_(*words):
        return run(" ".join(words))

    header = ("--storage-option", 'headers={"X-Key":"k"}')
    assert hans_("decompress", f"{server.url}/one.hans?key=secret", *header)[0] == 0
    assert Path("one").read_bytes() == plain(0)
    assert all(headers["X-Key"] == "k" for _, headers in server.requests)
    assert hans_("compress", f"{server.url}/one")[0] == 0
    assert Path("one.hans").read_bytes() == (root / "one.hans").read_bytes()
    for command in ("verify", "info"):
        for name in ("one.hans", "tree.hans"):
            status, out, _ = hans_(command, "--json", f"{server.url}/{name}?key=secret")
            assert status == 0
            assert json.loads(out.splitlines()[0])["input"].startswith(f"{server.url}/{name}")
            assert "secret" not in str(out)
    for words, status, message in [
        (("decompress", f"{server.url}/absent.hans?key=secret"), 1, "404"),
        (("decompress", f"{server.url}/one.hans", "--rm", "-o", "x"), 2, "--rm cannot"),
        (("compress", "one", "-o", f"{server.url}/new.hans"), 2, "only reads"),
        (("info", "nonesuch://a/b"), 2, "Protocol not known"),
    ]:
        result = hans_(*words)
        assert (result[0], message in result[2], "secret" in result[2]) == (status, True, False)


def test_open_and_restored(server, root, tmp_path):
    with hans.open(f"{server.url}/packed", storage_options={"headers": {"X-Key": "k"}}) as file:
        assert b"".join(iter(lambda: file.read(2**20), b"")) == (root / "plain").read_bytes()
    assert len(server.requests) <= 20
    assert all(headers["X-Key"] == "k" for _, headers in server.requests)
    with hans.restored(f"{server.url}/one.hans?key=1", dir=tmp_path) as path:
        assert (path.name, path.read_bytes()) == ("one", plain(0))
    with hans.restored(f"{server.url}/tree.hans", dir=tmp_path) as path:
        assert snapshot(path) == snapshot(root / "tree")
    for write in (lambda url: hans.open(url, "wb"), lambda url: hans.save_file({}, url)):
        with pytest.raises(hans.ParameterError, match="only reads"):
            write(f"{server.url}/new")


def test_without_fsspec(root, monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(hans.ParameterError, match=r"hans-codec\[url\]"):
        hans.load_file("memory://x")
    assert hans.load_file(f"file://{root}/one.hans")
