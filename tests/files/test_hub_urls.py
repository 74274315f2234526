"""hf:// URLs, through the Hub's real client and a mock server."""

import json
from pathlib import Path

import numpy as np
import pytest

import hans
from tests.cli.test_hub import hub  # noqa: F401
from tests.files.bases_helpers import plain, run  # noqa: F401
from tests.files.helpers import snapshot

fsspec = pytest.importorskip("fsspec")
safetensors = pytest.importorskip("safetensors.numpy")


@pytest.fixture
def mock(hub):  # noqa: F811
    yield hub
    fsspec.get_filesystem_class("hf").clear_instance_cache()  # they keep the mock's address


def model(seed):
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(150_000, np.float32) for name in "abc"}


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_tensor_by_branch_or_commit(mock):
    mock.push("owner/m", {"sub dir/m.hans": hans.save(model(0))})
    commit = mock.push("owner/m", {"sub dir/m.hans": hans.save(model(1))}, "other")
    for revision, seed in (("", 0), ("@other", 1), (f"@{commit}", 1)):
        mock.downloads.clear()
        with hans.safe_open(f"hf://owner/m{revision}/sub dir/m.hans") as file:
            assert (file.get_tensor("b") == model(seed)["b"]).all()
        assert len(mock.downloads) <= 4


def test_a_push_is_never_mixed_into_an_open_file_and_the_next_reader_sees_it(mock):
    mock.push("owner/m", {"m.safetensors": safetensors.save(model(0))})  # plain, so it has no checksums
    with hans.safe_open("hf://owner/m/m.safetensors") as file:
        mock.push("owner/m", {"m.safetensors": safetensors.save(model(1))})
        assert (file.get_tensor("b") == model(0)["b"]).all()
    assert (hans.load_file("hf://owner/m/m.safetensors")["b"] == model(1)["b"]).all()


@pytest.mark.parametrize("place", ["", "/", "/inner/m.hans"])
def test_a_folder_restores_and_serves_as_a_base(mock, place, run):  # noqa: F811
    Path("m/part").mkdir(parents=True)
    for name, data in {"config.json": b"{}", "none": b"", "part/w.safetensors": plain(0)}.items():
        Path("m", name).write_bytes(data)
    hans.compress_file("m", "m.hans")
    files = files_of(Path("m.hans"))
    mock.push("owner/m", {f"{place}/{name}".lstrip("/"): data for name, data in files.items()})
    assert run(f"decompress hf://owner/m{place} -o out")[0] == 0
    assert snapshot(Path("out")) == snapshot(Path("m"))
    assert sum("/tree/" in path for path in mock.requests) <= 3  # and not one for each file
    status, out, _ = run(f"verify --json hf://owner/m{place}")
    assert (status, json.loads(out.splitlines()[0])["input"][:12]) == (0, "hf://owner/m")
    Path("tuned").write_bytes(plain(1))
    hans.compress_file("tuned", "delta", base=f"hf://owner/m{place}")
    hans.decompress_file("delta", "again", base="m")
    assert Path("again").read_bytes() == plain(1)


def test_from_pretrained(mock, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    from hans.integrations.transformers import from_pretrained

    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    (saved := transformers.LlamaForCausalLM(config)).save_pretrained(tmp_path / "m", max_shard_size="20KB")
    hans.compress_file(tmp_path / "m", tmp_path / "m.hans")
    mock.push("owner/m", files_of(tmp_path / "m.hans") | {".gitattributes": b"", "README.md": b"# m"})
    loaded = from_pretrained("hf://owner/m")
    assert loaded.name_or_path == "hf://owner/m"
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("call", [hans.load_file, lambda url: hans.restored(url).__enter__()])
def test_a_refusal_is_named_at_once(mock, call):
    for url in ("hf://owner/none/m", "hf://owner/tiny/none", "hf://owner/tiny@none/model.safetensors"):
        with pytest.raises(FileNotFoundError, match=url):
            call(url)
    mock.file_refusal = 403, "GatedRepo"
    with pytest.raises(PermissionError, match=r"hf://owner/tiny/model\.safetensors"):
        call("hf://owner/tiny/model.safetensors")
    assert sum("/resolve/" in path for path in mock.requests) == 1
