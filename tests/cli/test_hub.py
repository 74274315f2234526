"""Hub models as input and as base, through the real client and a mock server."""

import io
import json
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

import hans
from tests.files.bases_helpers import plain, run  # noqa: F401
from tests.files.helpers import Pipe
from tests.mock_hub import MockHub

huggingface_hub = pytest.importorskip("huggingface_hub")
constants = pytest.importorskip("huggingface_hub.constants")
file_download = pytest.importorskip("huggingface_hub.file_download")
# Older clients settle whether they are offline as they make a session.
reset_sessions = getattr(pytest.importorskip("huggingface_hub.utils"), "reset_sessions", lambda: None)
keeps_lists = pytest.mark.skipif(
    not hasattr(huggingface_hub, "get_cached_repo_tree"), reason="this client caches no list of files"
)
FILES = {"config.json": b"{}", "model.safetensors": plain(0), "onnx/model.onnx": plain(5)[100:]}


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    def only_loopback(host, *rest, resolve=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            pytest.fail(f"the client went for {host}, and not for the mock")
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    with MockHub() as server:
        for name, value in {
            "ENDPOINT": server.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(constants, name, value)
            if hasattr(file_download, name):  # older clients copy these as they are imported
                monkeypatch.setattr(file_download, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        reset_sessions()
        server.commit = server.push("owner/tiny", FILES)
        yield server
        server.shutdown()
    reset_sessions()


@pytest.fixture
def hans_(run):  # noqa: F811
    Path("tuned").write_bytes(plain(1))
    return run


@pytest.fixture(params=["offline", "401", "gated"])
def lose_access(request, hub, monkeypatch):
    """Returns the words in which the cause should be told."""

    def lose():
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", request.param == "offline")
        reset_sessions()
        hub.refusal = {"401": (401, "Unauthorized"), "gated": (403, "GatedRepo")}.get(request.param)
        return request.param

    return lose


def contents(folder):
    hans.decompress_file(folder, "back")
    files = {p.relative_to("back").as_posix(): p.read_bytes() for p in Path("back").rglob("*") if p.is_file()}
    shutil.rmtree("back")
    return files


def test_every_format_is_fetched_after_a_pointer_to_the_options(hans_, hub):
    status, _, err = hans_("compress owner/tiny")
    assert (status, contents("tiny.hans")) == (0, FILES)
    assert all(word in err.split("\n")[0] for word in ("safetensors", "ONNX", "--include", "--exclude"))
    hub.push("owner/one", {"model.safetensors": plain(0), "training_args.bin": b"x"})
    assert "--include" not in hans_("compress owner/one")[2]
    hub.push("owner/two", FILES | {"a": b""})
    hub.file_refusal = 401, "GatedRepo"
    assert "several formats" in hans_("compress owner/two")[2]  # so it comes before any download


def test_quiet_even_on_a_terminal(hans_, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert hans_("compress owner/tiny -q") == (0, "", "")


def test_include_and_exclude_hold_whatever_the_cache_has(hans_, hub):
    chosen = {name: FILES[name] for name in ("config.json", "model.safetensors")}
    assert hans_("compress owner/tiny --include *.safetensors --include *.json -o a")[0] == 0
    assert (contents("a"), sorted(hub.downloads)) == (chosen, sorted(chosen))
    assert hans_("compress owner/tiny -o b")[0] == hans_("compress owner/tiny --exclude onnx/ -o c")[0] == 0
    assert (contents("b"), contents("c")) == (FILES, chosen)
    assert "none of the weights" in hans_("compress owner/tiny --include *.json -o d")[2]


def test_revision(hans_, hub):
    hub.push("owner/tiny", branch := {"model.safetensors": plain(2)}, "v2")
    hub.push("owner/tiny", {"model.safetensors": plain(3)})
    for revision, expected in [("v2", branch), (hub.commit, FILES)]:
        assert hans_(f"compress owner/tiny --revision {revision} -o {revision}")[0] == 0
        assert contents(revision) == expected


def test_a_push_during_the_fetch_does_not_mix_commits(hans_, hub):
    hub.after_listing = lambda: hub.push("owner/tiny", {"model.safetensors": plain(3)})
    assert (hans_("compress owner/tiny")[0], contents("tiny.hans")) == (0, FILES)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compress owner/absent", 1, "does not exist"),
        ("compress owner/tiny --revision v9", 1, "no such revision"),
        ("compress owner/tiny --include *.gguf", 2, "leave none of the files"),
        ("compress tuned --include *.json", 2, "for Hub models"),
    ],
)
def test_refusals(line, status, message, hans_):
    actual, _, err = hans_(line)
    assert (actual, list(Path().glob("*.hans"))) == (status, [])
    assert message in err


@pytest.mark.parametrize("has_list", [False, True])
def test_a_partial_snapshot_is_an_error(has_list, hans_, lose_access):
    huggingface_hub.snapshot_download("owner/tiny", allow_patterns="*.json")
    if not has_list:
        shutil.rmtree("cache/models--owner--tiny/trees", ignore_errors=True)
    cause = lose_access()
    for line in ("compress owner/tiny -q", "compress tuned --base owner/tiny -q"):
        status, _, err = hans_(line)
        assert (status, sorted(os.listdir())) == (1, ["cache", "tuned"])
        assert cause in err
        assert "partial" in err


def test_a_gated_model_shows_its_list_but_not_its_files(hans_, hub):
    huggingface_hub.snapshot_download("owner/tiny", allow_patterns="*.json")
    hub.file_refusal = 401, "GatedRepo"
    status, _, err = hans_("compress owner/tiny")
    assert (status, os.path.exists("tiny.hans")) == (1, False)
    assert "it is gated" in err


@keeps_lists
def test_a_whole_snapshot_serves_without_the_hub(hans_, lose_access):
    assert hans_("compress owner/tiny -o online")[0] == 0
    cause = lose_access()
    status, _, err = hans_("compress owner/tiny")
    assert (status, contents("tiny.hans")) == (0, FILES)
    assert cause in err


def test_a_push_does_not_strand_a_delta(hans_, hub, monkeypatch):
    Path("folder").mkdir()
    shutil.copy("tuned", "folder/model.safetensors")
    assert hans_("compress tuned folder --base owner/tiny")[0] == 0
    recorded = json.loads(hans_("info tuned.hans --json")[1])["base"]
    assert recorded == {"name": "owner/tiny", "commit": hub.commit}
    latest = hub.push("owner/tiny", {"model.safetensors": plain(2)})
    shutil.rmtree("cache")
    assert hans_("verify tuned.hans folder.hans --base owner/tiny -q") == (0, "", "")
    for command in ("verify", "decompress -o back"):
        pipe = Pipe(Path("tuned.hans").read_bytes())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        assert hans_(f"{command} --base owner/tiny")[0] == 0
    assert Path("back").read_bytes() == plain(1)

    status, _, err = hans_("verify tuned.hans --base owner/tiny@main")
    assert (status, hub.commit in err) == (4, True)
    assert hans_("compress tuned.hans --old-base owner/tiny --base owner/tiny -o moved")[0] == 0
    assert json.loads(hans_("info moved --json")[1])["base"]["commit"] == latest


def test_a_chain_finds_the_commit_that_it_starts_from(hans_, hub):
    assert hans_("compress tuned --base owner/tiny")[0] == 0
    hub.push("owner/tiny", {"model.safetensors": plain(9)})
    Path("later").write_bytes(plain(2))
    assert hans_("compress later --base owner/tiny --base tuned.hans")[0] == 0
    hans.decompress_file("later.hans", "back", base=["owner/tiny", "tuned.hans"])
    assert Path("back").read_bytes() == plain(2)


def test_a_delta_restores_from_a_partial_cache_without_the_hub(hans_, hub, lose_access):
    assert hans_("compress tuned --base owner/tiny")[0] == 0
    shutil.rmtree(f"cache/models--owner--tiny/snapshots/{hub.commit}/onnx")
    lose_access()
    assert hans_("decompress tuned.hans --base owner/tiny -o back")[0] == 0
    assert Path("back").read_bytes() == plain(1)


def test_a_hint_alone_fetches_nothing_and_steers_no_other_model(hans_, hub):
    assert hans_("compress tuned --base owner/tiny")[0] == 0
    hub.push("mirror/copy", {"model.safetensors": plain(0)})
    hub.requests.clear()
    status, _, err = hans_("verify tuned.hans")
    assert (status, hub.requests) == (4, [])
    assert f"'owner/tiny' at commit {hub.commit}" in err
    assert hans_("verify tuned.hans --base mirror/copy")[0] == 0
    assert not any("owner" in path or hub.commit in path for path in hub.requests)
