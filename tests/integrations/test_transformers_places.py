"""from_pretrained with a URL or a Hub id."""

from pathlib import Path

import pytest

import hans
from hans.cli.main import main
from tests.cli.test_hub import constants, hub, reset_sessions  # noqa: F401
from tests.mock_server import MockServer

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
places = pytest.importorskip("hans.integrations.transformers.places")
from_pretrained = pytest.importorskip("hans.integrations.transformers").from_pretrained


@pytest.fixture
def mock(hub, monkeypatch):  # noqa: F811
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return hub


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = transformers.GPT2Config(vocab_size=256, n_positions=8, n_embd=32, n_layer=1, n_head=2)
    (model := transformers.GPT2LMHeadModel(config).to(torch.bfloat16)).save_pretrained(
        "m", max_shard_size="25kB"
    )
    return model


def published(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same(loaded, model, name):
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded.name_or_path == loaded.config.name_or_path == name


def test_a_hub_model_is_fetched_once_and_then_read_compressed(model, mock, monkeypatch):
    mock.push("owner/tiny", published("m") | {"pytorch_model.bin": b"x", "onnx/model.onnx": b"y"})
    assert_same(from_pretrained("owner/tiny"), model, "owner/tiny")
    assert sorted(mock.downloads) == sorted(published("m"))
    mock.downloads.clear()
    assert main(["cache", "compress", "-q"]) == 0
    assert not list(Path("cache").rglob("*.safetensors"))
    assert_same(from_pretrained("owner/tiny", revision="main"), model, "owner/tiny")
    assert not mock.downloads
    mock.requests.clear()
    Path("cache").rename("moved")
    assert_same(from_pretrained("owner/tiny", cache_dir="moved", local_files_only=True), model, "owner/tiny")
    Path("moved").rename("cache")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    reset_sessions()
    assert_same(from_pretrained("owner/tiny"), model, "owner/tiny")
    with pytest.raises(hans.ParameterError, match=r"^owner/tiny has no model\.fp16"):
        from_pretrained("owner/tiny", variant="fp16")
    next(Path("cache").rglob("model-00001*")).unlink()
    with pytest.raises(hans.CorruptDataError, match="model-00001"):
        from_pretrained("owner/tiny")
    assert not mock.requests


def test_a_delta_by_url_or_on_the_hub_against_a_hub_model(model, mock, tmp_path):
    pytest.importorskip("aiohttp")
    mock.push("owner/tiny", published("m"))
    hans.compress_file("m", "m.hans", base="owner/tiny")
    mock.push("owner/tiny", {"config.json": b"{}"})
    mock.push("owner/delta", published("m.hans"))
    assert_same(from_pretrained("owner/delta", base="owner/tiny"), model, "owner/delta")
    with MockServer(tmp_path) as server:
        url, options = f"{server.url}/m.hans", {"headers": {"X-Key": "k"}}
        assert_same(
            from_pretrained(f"{url}?key=secret", base="owner/tiny", storage_options=options), model, url
        )
        server.shutdown()
    assert all(headers["X-Key"] == "k" for _, headers in server.requests)


SHARD = "model-00001-of-00002.safetensors"
HALVES = ["model.fp16-00001-of-00002.safetensors", "model-00002-of-00002.fp16.safetensors"]
NAMES = ["config.json", SHARD, *HALVES, "consolidated.safetensors", "pytorch_model.bin", "tf_model.h5"]


@pytest.mark.parametrize(
    ("names", "options", "weights"),
    [
        (NAMES, {}, [SHARD]),
        (NAMES, {"variant": "fp16"}, HALVES),
        (NAMES, {"use_safetensors": False}, ["pytorch_model.bin"]),
        ([*NAMES, "a/model.safetensors.hans"], {"subfolder": "a"}, ["a/model.safetensors.hans"]),
        (["adapter_model.safetensors", "old/adapter_model.bin"], {}, ["adapter_model.safetensors"]),
        (
            ["model_index.json", "all.ckpt", "all.safetensors", "vae/model.bin", "vae/model.safetensors"],
            {},
            ["vae/model.safetensors"],
        ),
    ],
)
def test_only_the_weights_that_will_be_read_are_fetched(names, options, weights):
    assert [name for name in places.needed(names, options) if not name.endswith(".json")] == weights


def test_a_name_that_is_nowhere_is_a_parameter_error(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(hans.ParameterError, match="models/tiny"):
        from_pretrained("models/tiny")
