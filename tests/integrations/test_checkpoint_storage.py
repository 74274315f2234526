"""Checkpoints on fsspec's file systems, over HTTP, and in forked processes."""

import http.server
import importlib
import json
import os
import sys
import threading
import zipfile
from urllib.parse import unquote, urlsplit

import fsspec
import pytest
import torch
import torch.distributed.checkpoint as dcp
from fsspec.implementations.memory import MemoryFileSystem
from torch.distributed.checkpoint.metadata import MetadataIndex
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

import hans
from hans.core import cpus
from hans.core.pool import thread_count
from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter, index, read_ahead, stored
from hans.integrations.torch.checkpoint.slices import read_box
from tests import reference
from tests.integrations.states import assert_same_state
from tests.integrations.test_checkpoint import assert_fails, at_step, cause_of, load, save
from tests.integrations.test_checkpoint_saving import ONE_SAVE, in_child, numbered, step_in, suffixes
from tests.reference.conventions import Unknown

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def remote():
    """The class behind remote://, which lists the sizes of the ranges read and the process that opened it."""

    class Remote(MemoryFileSystem):
        protocol, cachable = "remote", False
        store, pseudo_dirs, requests = {}, [""], []

        def __init__(self, host=None, **options):
            super().__init__()
            self.process = os.getpid()

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(urlsplit(path).path if "://" in path else path)

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"host": urlsplit(url).netloc}

        def cat_file(self, path, start=None, end=None):
            assert self.process == os.getpid()
            self.on_read(start)
            data = super().cat_file(path, start, end)
            self.requests.append(len(data))
            return data

        def on_read(self, start):
            pass

    fsspec.register_implementation("remote", Remote, clobber=True)
    return Remote


@pytest.fixture
def web(tmp_path):
    """Serves `tmp_path` on the loopback interface, to those who have the token."""
    pytest.importorskip("aiohttp")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            file = tmp_path / unquote(url.path).lstrip("/")
            if not file.is_file() or url.query != self.server.query:
                return self.send_error(404)
            data, wanted = file.read_bytes(), self.server.obeys_ranges and self.headers["Range"]
            if wanted:
                first, last = map(int, wanted.removeprefix("bytes=").split("-"))
                data = data[first : last + 1]
            self.send_response(206 if wanted else 200)
            if self.server.tells_sizes:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.query, server.obeys_ranges, server.tells_sizes = "", True, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def many(step, count=300, size=1000):
    values = torch.randn(count, size, generator=torch.Generator().manual_seed(0))
    return {f"layer.{number}": row * (1 + 1e-4 * step) for number, row in enumerate(values)}


@pytest.mark.parametrize("option", [None, threading.Lock(), {"nested": [object(), None]}, torch.ones(2)])
def test_storage_options_may_hold_anything(remote, option):
    options = {"storage_options": {"credentials": option}}
    save(numbered(0), "remote://a/0", **options)
    save(numbered(1), "remote://a/1", base="remote://a/0", **options)
    assert_same_state(load(numbered(0), "remote://a/1", **options), numbered(1))
    assert_fails(
        hans.ParameterError, "same file system", save, {}, "remote://b/2", base="remote://a/0", **options
    )


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?", "[a", "**"])
@pytest.mark.parametrize("root", ["{}", "memory://{}", "dir://{}"])
def test_glob_characters_are_part_of_a_name(tmp_path, root, name):
    options = {"storage_options": {"path": "/", "target_protocol": "memory"}} if "dir" in root else {}
    root = root.format(tmp_path)
    plain = root.replace("dir://", "memory://")
    save(numbered(9), f"{root}/run1", **options)
    for step in range(2):
        save(numbered(step), f"{root}/{name}", base=f"{root}/run1", overwrite=True, **options)
    assert (step_in(f"{plain}/{name}"), step_in(f"{plain}/run1")) == (1, 9)
    assert suffixes(f"{plain}/{name}") == suffixes(f"{plain}/run1") == ONE_SAVE


def test_a_file_system_like_sftp(tmp_path):
    connection = threading.Lock()

    def alone(call, *arguments, **options):
        assert connection.acquire(blocking=False)
        try:
            return call(*arguments, **options)
        finally:
            connection.release()

    class Silent:
        def __init__(self, file):
            self.file = file

        def __getattr__(self, name):
            return getattr(self.file, name)

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.file.close()

        def write(self, data):
            alone(self.file.write, data)

    class OneConnection(fsspec.AbstractFileSystem):
        """`write` returns None, it renames and cannot copy, and it serves one thread at a time."""

        protocol, local = "one", fsspec.filesystem("file")
        ls, info, mv, rm_file, makedirs = local.ls, local.info, local.mv, local.rm_file, local.makedirs

        def _open(self, path, mode, **_):
            return Silent(open(path, mode))

        def cat_file(self, *arguments, **options):
            return alone(super().cat_file, *arguments, **options)

    fsspec.register_implementation("one", OneConnection, clobber=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(read_ahead, "REMOTE_BLOCK", 5000)
        save(at_step(0), f"one://{tmp_path}/0")
        save(at_step(1), f"one://{tmp_path}/1", base=f"one://{tmp_path}/0")
        for path in (f"one://{tmp_path}/1", tmp_path / "1"):
            assert_same_state(load(at_step(0), path), at_step(1))


@pytest.mark.filterwarnings("ignore:.*ignores byte ranges")
@pytest.mark.parametrize(
    "server", [{}, {"query": "token=a/../b"}, {"obeys_ranges": False}, {"tells_sizes": False}], ids=str
)
def test_a_chain_loads_over_http(tmp_path, web, server):
    vars(web).update(server)
    save(at_step(0), tmp_path / "a #1%41?")
    save(at_step(1), tmp_path / "run" / "b", base=tmp_path / "a #1%41?")
    query = web.query and f"?{web.query}"
    for ending in ("", "/"):
        assert_same_state(load(at_step(0), f"{web.url}/run/b{ending}{query}"), at_step(1))
    assert CheckpointReader(f"{web.url}/run/b{query}").is_complete()
    assert not CheckpointReader(f"{web.url}/absent{query}").is_complete()
    assert str(cause_of(load, {}, f"{web.url}/absent{query}")).endswith(f"no checkpoint at {web.url}/absent")


def test_neighbouring_tensors_share_a_request(remote):
    save(many(0), "remote://a/0")
    remote.requests.clear()
    save(many(1), "remote://a/1", base="remote://a/0")
    assert len(remote.requests) <= 6
    for step in range(2):
        remote.requests.clear()
        assert_same_state(load(many(0), f"remote://a/{step}"), many(step))
        assert len(remote.requests) == 3 * (step + 1)  # the index, the shard file's name, and the rest of it


def test_tensors_that_are_not_wanted_are_not_fetched(remote):
    state = many(0, count=8, size=20_000)
    save(state, "remote://a/0")
    remote.requests.clear()
    wanted = {name: state[name] for name in ("layer.6", "layer.1")}
    assert_same_state(load(wanted, "remote://a/0"), wanted)
    assert sum(remote.requests) < 2 * 80_000


def test_requests_run_side_by_side_and_only_so_far_ahead(remote, monkeypatch):
    monkeypatch.setattr(read_ahead, "REMOTE_BLOCK", 20_000)
    save(many(0), "remote://a/0")
    together, first_four, fetched = threading.Barrier(4), threading.Semaphore(4), []
    remote.on_read = lambda _, start: start and first_four.acquire(blocking=False) and together.wait(60)

    class Watching(dcp.DefaultLoadPlanner):
        def commit_tensor(self, request, tensor):
            fetched.append(sum(remote.requests))

    remote.requests.clear()
    state = many(1)
    dcp.load(state, storage_reader=CheckpointReader("remote://a/0"), planner=Watching())
    assert_same_state(state, many(0))
    assert fetched[0] < 0.2 * fetched[-1]


@pytest.mark.parametrize(
    ("offsets", "lengths"),
    [((1, 0), (1, 300_000)), ((0, 140_000), (3, 9)), ((1, 7), (2, 299_000)), ((2, 299_999), (1, 1))],
)
def test_the_segments_of_a_box_are_forecast_exactly(remote, monkeypatch, offsets, lengths):
    whole = torch.randn(3, 300_000, generator=torch.Generator().manual_seed(0))
    save({"x": whole}, "remote://a/0")
    save({"x": whole * 1.001}, "remote://a/1", base="remote://a/0")
    reader, target = CheckpointReader("remote://a/1"), torch.zeros(lengths)

    class Planner:
        def resolve_tensor(self, request):
            return target

        def commit_tensor(self, request, tensor):
            pass

    needed, threads = [], []
    item = stored.StoredItem(reader._opened(), index.Key("x", (0, 0)))
    item.fetch_with(lambda source, *part: (needed.append(part[-1]), source.fetch(*part))[1])
    read_box(item, offsets, target, 1)
    target.zero_()
    remote.requests.clear()
    remote.on_read = lambda *_: threads.append(threading.current_thread())
    request = ReadItem(LoadItemType.TENSOR, None, None, MetadataIndex("x", (0, 0)), offsets, target.shape)
    reader.read_data(LoadPlan([request]), Planner())
    box = tuple(slice(offset, offset + length) for offset, length in zip(offsets, lengths, strict=True))
    assert torch.equal(target, (whole * 1.001)[box])
    assert threading.main_thread() not in threads
    assert sum(remote.requests) < sum(needed) + 1000  # and the headers


def loads(reader, expected):
    state = numbered(7)
    dcp.load(state, storage_reader=reader)
    assert_same_state(state, expected)
    return True


def test_a_fork_during_each_request_of_another_threads_read(remote):
    save(numbered(0), "remote://a/0")
    save(numbered(1), "remote://a/1", base="remote://a/0")
    reader, parent, results = CheckpointReader("remote://a/1"), os.getpid(), []

    def fork_from_another_thread(*_):
        if os.getpid() == parent:
            thread = threading.Thread(
                target=lambda: results.append(in_child(lambda: loads(reader, numbered(1))))
            )
            thread.start()
            thread.join()

    remote.on_read = fork_from_another_thread
    assert loads(reader, numbered(1))
    assert results == [True] * 6


def test_a_forked_child_opens_its_own_connection(tmp_path, web):
    save(numbered(1), tmp_path / "a")
    reader = CheckpointReader(f"{web.url}/a")
    assert loads(reader, numbered(1))
    assert in_child(lambda: loads(reader, numbered(1)))
    assert loads(reader, numbered(1))


def test_a_forked_child_reopens_an_archive_or_refuses(tmp_path, monkeypatch):
    save(numbered(1), tmp_path / "a")
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile("a.zip", "w") as archive:
        for file in (tmp_path / "a").iterdir():
            archive.write(file, f"a/{file.name}")
    with open("a.zip", "rb") as file:
        by_path = CheckpointReader("zip://a::a.zip")
        by_file = CheckpointReader("zip://a", storage_options={"fo": file})
        monkeypatch.chdir("a")
        assert in_child(lambda: loads(by_path, numbered(1)))
        assert in_child(lambda: "after a fork" in str(cause_of(loads, by_file, None)))
        assert loads(by_file, numbered(1))


def test_a_writer_made_before_a_fork_saves_after_it(remote):
    save(numbered(0), "remote://a/0")
    writer = CheckpointWriter("remote://a/1", base="remote://a/0")
    assert in_child(lambda: dcp.save(numbered(1), storage_writer=writer) and step_in("remote://a/1") == 1)


@pytest.mark.parametrize("in_a_tensor", [False, True])
@pytest.mark.parametrize("key", ["_note", "note"])
def test_only_keys_that_begin_with_an_underscore_are_skipped(tmp_path, key, in_a_tensor):
    state = {"_x": torch.ones(2)}
    save(state, tmp_path)
    file = tmp_path / index.INDEX_NAME
    document = json.loads(hans.decompress(file.read_bytes()[index.PREAMBLE.size :]))
    (document["items"]["_x"] if in_a_tensor else document)[key] = {"any": ["thing"]}
    frame = hans.compress(json.dumps(document).encode())
    file.write_bytes(index._preamble(index.VERSION, frame) + frame)
    if key == "_note":
        assert_same_state(load(state, tmp_path), state)
        assert reference.read_checkpoint(tmp_path).items["_x"].content == state["_x"].numpy().tobytes()
        return
    with pytest.raises(hans.UnsupportedFormatError, match="'note'"):
        CheckpointReader(tmp_path).read_metadata()
    with pytest.raises(Unknown):
        reference.read_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("ranks", "own", "launchers", "expected"),
    [("8", 64, 64, 8), ("8", 8, 64, 8), ("8", 32, 64, 8), ("8", 4, 4, 1), ("1", 6, 64, 6), ("x", 6, 6, 6)],
)
def test_ranks_share_their_machines_processors(monkeypatch, ranks, own, launchers, expected):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(launchers if pid else own), raising=False)
    monkeypatch.setattr(cpus, "cgroup_cpus", lambda: None)
    assert thread_count(None, 1000) == expected
    assert thread_count(3, 1000) == 3


@pytest.mark.parametrize("version", ["2.4.0", "2.7.1+cpu", "2.8.0a0+5228986c39.nv25.06", "2.10.0", "3.0.0"])
def test_too_old_a_torch_is_refused_by_checkpoints_alone(monkeypatch, version):
    monkeypatch.setattr(torch, "__version__", version)
    importlib.reload(sys.modules["hans.integrations.torch"])
    package = sys.modules["hans.integrations.torch.checkpoint"]
    if version.startswith(("2.4", "2.7")):
        with pytest.raises(ImportError, match=r"torch 2\.8 or later"):
            importlib.reload(package)
    else:
        assert importlib.reload(package).CheckpointReader is CheckpointReader
