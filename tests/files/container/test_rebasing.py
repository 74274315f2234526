"""Moving a delta to another base, and finding its base again."""

import bz2
import gzip
import io
import json
import lzma
import os
import warnings
from pathlib import Path

import pytest
import zstandard

import hans
from hans.files.container import index
from hans.files.container.base_hint import hint_for
from tests.files.bases_helpers import plain, restored, run, version  # noqa: F401
from tests.files.helpers import Pipe, snapshot
from tests.golden.makers import named_bases as golden
from tests.reference.container import read_base_model, read_container
from tests.reference.container_index import base_hint

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def steps(run):  # noqa: F811
    for step in (1, 2, 3):
        Path(f"c{step}").mkdir()
        Path(f"c{step}/model.safetensors").write_bytes(plain(step))
        Path(f"c{step}/config.json").write_text(f'{{"step": {step}}}')
    hans.compress_file("c3", "delta", base="c1")
    hans.compress_file("c3/model.safetensors", "d.hans", base="c1/model.safetensors")


def test_a_folder_moves_to_a_new_base(run):  # noqa: F811
    assert run("compress delta --old-base c1 --base c2 -o moved -q") == (0, "", "")
    assert run("verify moved --base c1")[0] == 4
    assert run("decompress moved --base c2 -o back")[0] == 0
    assert snapshot(Path("back")) == snapshot(Path("c3"))
    assert sorted(os.listdir()) == ["back", "c1", "c2", "c3", "d.hans", "delta", "moved"]


@pytest.mark.parametrize("base", ["c2", None])
def test_a_file_moves_to_a_new_base_or_to_none(base):
    os.chmod("d.hans", 0o600)
    hans.compress_file("d.hans", "moved", base=base, old_base="c1")
    hans.compress_file("c3/model.safetensors", direct := io.BytesIO(), base=base)
    assert (Path("moved").read_bytes(), os.stat("moved").st_mode & 0o777) == (direct.getvalue(), 0o600)
    hans.compress_file(Pipe(Path("d.hans").read_bytes()), piped := Pipe(), base=base, old_base="c1")
    assert restored(io.BytesIO(piped.data.getvalue()), base) == plain(3)


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compress delta --base c2 -o out", 2, "--old-base"),
        ("compress d.hans --base c2 -o out", 2, "old base, 'c1/model.safetensors'"),
        ("compress d.hans --old-base c2 --base c3 -o out", 4, "names its base as 'c1/model.safetensors'"),
        ("compress delta --old-base c2 --base c3 -o out", 4, "names its base as 'c1'"),
        ("compress d.hans --old-base c1 --base c2", 2, "needs -o"),
        ("compress d.hans --old-base c1 --base c2 -o out --rm", 2, "--rm"),
        ("compress d.hans --old-base c1 --base c2 -o d.hans -f", 2, "the source itself"),
        ("compress d.hans --old-base c1 --base c2 -o c1/model.safetensors -f", 2, "part of the base"),
        ("compress d.hans --old-base c1 --base c2 -o c3/config.json", 6, "exists"),
        ("compress delta --old-base c1 --base c2 -o c2 -f", 2, "part of the base"),
        ("compress delta --old-base c1 --base c2 -o delta/in", 2, "within"),
        ("compress c3 --old-base c1 --base c2 -o out", 2, "no compressed files"),
        ("decompress d.hans -o out", 4, "none was given; the delta names its base as 'c1/model.safetensors'"),
        ("verify delta --base c2", 4, "names its base as 'c1'"),
    ],
)
def test_refusals_say_why_and_change_nothing(line, status, message, run):  # noqa: F811
    before = snapshot(Path())
    actual, _, err = run(line)
    assert (actual, snapshot(Path())) == (status, before)
    assert message in err


def test_a_delta_from_a_pipe_is_refused_too():
    with pytest.raises(hans.ParameterError, match="old_base="):
        hans.compress_file(Pipe(Path("d.hans").read_bytes()), io.BytesIO(), base="c2")


@pytest.mark.parametrize(
    ("tool", "compress"),
    [
        ("gzip", gzip.compress),
        ("xz", lzma.compress),
        ("bzip2", bz2.compress),
        ("zstd", zstandard.compress),
        ("hans", hans.compress),
        ("hans", lambda _: Path("d.hans").read_bytes()),
    ],
)
def test_compressed_input_is_kept_as_it_is_with_a_warning(tool, compress):
    data = bytes(compress(b"weights" * 99))
    with pytest.warns(UserWarning, match=f"already compressed, by {tool}"):
        hans.compress_file(io.BytesIO(data), out := io.BytesIO())
    assert restored(io.BytesIO(out.getvalue())) == data


def test_a_model_whose_header_length_looks_like_gzip_gives_no_warning():
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(0x088B1F)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        hans.compress_file(io.BytesIO(len(header).to_bytes(8, "little") + header + b"x"), out := io.BytesIO())
    assert hans.load_file(io.BytesIO(out.getvalue()))["w"].tobytes() == b"x"


def test_info_and_the_readers_name_the_base(run):  # noqa: F811
    assert "against a base named 'c1/model.safetensors'" in run("info d.hans")[1]
    assert json.loads(run("info d.hans --json")[1])["base"] == {"name": "c1/model.safetensors"}
    for base in (None, "c2", io.BytesIO(plain(1, names=["other"]))):
        with pytest.raises(hans.MismatchError, match=r"names its base as 'c1/model\.safetensors'"):
            hans.load_file("d.hans", base=base)


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/home/ada/secret-client/step-12.safetensors", "step-12.safetensors"),
        ("/home/ada/secret-client/step-12/", "step-12"),
        ("/home/ada/secret-client/step-12/model-00001-of-00002.safetensors.hans", None),
        ("/home/ada/model.safetensors", "model.safetensors"),
        ("https://ada:password@example.org/runs/v1.gguf?signature=a/b", "v1.gguf"),
    ],
)
def test_a_hint_keeps_little_of_the_path(path, name, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert hint_for(path).name == (name or "step-12/model-00001-of-00002.safetensors.hans")


def with_keys(monkeypatch, keys, **options):
    as_json = index._as_json
    with monkeypatch.context() as patch:
        patch.setattr(index, "_as_json", lambda each: json.dumps(json.loads(as_json(each)) | keys).encode())
        hans.save_file(version(3), "forged", **options)
    return Path("forged").read_bytes()


def test_only_keys_that_begin_with_an_underscore_are_skipped(monkeypatch):
    data = with_keys(monkeypatch, {"_later": {"a": [1]}, "_": 0}, metadata={"_mine": "kept"})
    assert read_container(data).original == restored("forged")
    assert hans.safe_open("forged").metadata() == {"_mine": "kept"}
    data = with_keys(monkeypatch, {"later_": 1})
    with pytest.raises(hans.UnsupportedFormatError, match="later_"):
        hans.load_file("forged")
    with pytest.raises(Exception, match="later_"):
        read_container(data)


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ({"name": "a/b", "commit": COMMIT, "more": 1}, {"name": "a/b", "commit": COMMIT}),
        ({"name": "a/b", "commit": "refs/pr/1"}, {"name": "a/b"}),
        ({"name": "a/b", "commit": COMMIT + "\n"}, {"name": "a/b"}),
        ({"name": "\x1b[2J\n\u202e\ud800"}, {"name": "\x1b[2J\n\u202e\ud800"}),
        ({"name": 5}, None),
        ("text", None),
    ],
)
def test_a_strangers_hint_is_only_text(field, expected, monkeypatch, run):  # noqa: F811
    data = with_keys(monkeypatch, {"_base": field}, base="c1")
    assert json.loads(run("info forged --json")[1])["base"] == expected
    reference = read_container(
        data, {"": {("float32", "w"): read_container(hans.save(version(1))).tensors["w"]}}
    )
    assert base_hint(reference.index) == ((expected or {}).get("name"), (expected or {}).get("commit"))
    with pytest.raises(hans.MismatchError) as error:
        hans.load_file("forged")
    assert all(line.isprintable() for line in (str(error.value), run("info forged")[1].split("\n")[0]))
    assert restored("forged", "c1") == reference.original


@pytest.mark.parametrize("label", golden.HINTS)
def test_golden_deltas_name_their_base(label):
    path, (name, commit) = golden.FOLDER / label, golden.HINTS[label]
    reference = read_container(path.read_bytes(), read_base_model(golden.BASE))
    assert base_hint(reference.index) == (name, commit)
    assert reference.tensors["w"].content == golden.weights(1).tobytes()
    assert restored(path, golden.BASE) == reference.original
    with pytest.raises(
        hans.MismatchError, match=f"names its base as '{name}'" + f" at commit {commit}" * bool(commit)
    ):
        hans.load_file(path)
