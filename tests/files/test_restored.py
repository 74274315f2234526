import io
import os
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import hans
from hans.core.free_memory import free_memory

WEIGHTS = np.random.default_rng(0).normal(size=(300, 200)).astype(np.float32)
ORIGINAL = safetensors.numpy.save({"a": WEIGHTS, "tied": WEIGHTS})


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    descriptors = len(os.listdir("/dev/fd"))
    yield folder
    assert not os.listdir(folder)
    assert len(os.listdir("/dev/fd")) <= descriptors


@pytest.fixture
def packed(tmp_path):
    hans.compress_file(io.BytesIO(ORIGINAL), tmp_path / "m.safetensors.hans")
    return tmp_path / "m.safetensors.hans"


@pytest.fixture
def folder(tmp_path):
    (plain := tmp_path / "model").mkdir()
    for name in ("sub", "empty"):
        (plain / name).mkdir()
    (plain / "sub/w.safetensors").write_bytes(ORIGINAL)
    (plain / "config.json").write_text("{}")
    (plain / "config.json").chmod(0o750)
    (plain / "vocabulary.txt").write_text("word\n" * 300_000)
    (plain / "soft.safetensors").symlink_to("sub/w.safetensors")
    (plain / "hard.safetensors").hardlink_to(plain / "sub/w.safetensors")
    hans.compress_file(plain, tmp_path / "model.hans")
    return tmp_path / "model.hans"


def tree(root):
    return {p.relative_to(root): p.is_file() and (p.read_bytes(), p.stat().st_mode) for p in root.rglob("*")}


def test_a_file_is_in_memory_under_its_own_name(packed):
    with hans.restored(packed) as path:
        assert (path.name, path.read_bytes()) == ("m.safetensors", ORIGINAL)
        assert os.readlink(os.readlink(path)).startswith("/memfd:")
        assert (safetensors.numpy.load_file(path)["tied"] == WEIGHTS).all()


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_folder_is_whole(folder, scratch, on_disk):
    with hans.restored(f"{folder}/", dir=scratch if on_disk else None) as path:
        assert (path.name, tree(path)) == ("model", tree(folder.with_suffix("")))
        assert (path / "hard.safetensors").samefile(path / "soft.safetensors")
        assert (path / "vocabulary.txt").is_symlink() != on_disk
        (path / "sub/added").write_text("by the tool")
        (path / "sub").chmod(0o500)


@pytest.mark.parametrize("threads", [1, 3])
def test_many_records_and_none(threads, tmp_path):
    sizes = [70] * 50 + [70_000] * 20 + [700_000]
    tensors = {f"t{n}": np.arange(size, dtype=np.float32) + n for n, size in enumerate(sizes)}
    for original in (safetensors.numpy.save(tensors), b""):
        hans.compress_file(io.BytesIO(original), tmp_path / "m", level="fastest", overwrite=True)
        with hans.restored(tmp_path / "m", threads=threads) as path:
            is_same = path.read_bytes() == original
            assert is_same


def test_damage_anywhere_is_noticed(tmp_path):
    sound = hans.save({"a": WEIGHTS[0], "b": WEIGHTS[1]})
    flipped = [sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :] for at in range(0, len(sound), 41)]
    for data in (*flipped, sound[:-1], sound + b"x", sound + sound):
        (tmp_path / "m").write_bytes(data)
        with pytest.raises(hans.CorruptDataError), hans.restored(tmp_path / "m"):
            pass


def test_an_onnx_folder_has_real_files(folder):
    (plain := folder.with_suffix("")).joinpath("model.onnx").write_bytes(b"graph")
    hans.compress_file(plain, folder, overwrite=True)
    with hans.restored(folder) as path:
        assert tree(real := path.resolve()) == tree(plain)
        assert (path / "model.onnx").resolve(strict=True).parent == real
    assert not real.parent.exists()


def test_file_objects_pipes_and_deltas(packed):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    hans.compress_file(io.BytesIO(ORIGINAL), delta := io.BytesIO(), base=packed)
    for kind in (io.BytesIO, Pipe):
        with hans.restored(kind(delta.getvalue()), base=packed) as path:
            assert path.read_bytes() == ORIGINAL
        with pytest.raises(hans.MismatchError), hans.restored(kind(delta.getvalue())):
            pass


def test_a_part_of_a_model_is_never_given(folder):
    member = next(path for path in folder.rglob("*.hans") if not path.is_symlink())
    data = bytearray(member.read_bytes())
    data[5000] ^= 1
    member.write_bytes(data)
    with pytest.raises(hans.CorruptDataError), hans.restored(folder):
        pass
    (folder / "config.json").unlink()
    with pytest.raises(hans.CorruptDataError, match=r"config\.json is missing"), hans.restored(folder):
        pass


def test_too_little_memory_is_refused_before_decoding(packed, folder, scratch, monkeypatch):
    monkeypatch.setattr("hans.files.room.free_memory", lambda: len(ORIGINAL) - 1)
    with hans.restored(packed, dir=scratch) as path:
        assert path.read_bytes() == ORIGINAL
    monkeypatch.delattr("hans.files.restoring.unpack")
    for source in (packed, folder):
        with pytest.raises(hans.HansError, match=r"bytes of memory.*dir="), hans.restored(source):
            pass
    with pytest.raises(hans.ParameterError, match="dir must be"), hans.restored(packed, dir=scratch / "no"):
        pass


def test_more_files_than_descriptors(tmp_path):
    (many := tmp_path / "many").mkdir()
    hans.compress_file(io.BytesIO(b"x"), container := io.BytesIO())
    for number in range(60):
        (many / f"{number}.hans").write_bytes(container.getvalue())
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 30, limits[1]))
    try:
        with hans.restored(many) as path:
            assert [file.read_bytes() for file in path.iterdir()] == [b"x"] * 60
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_forked_child_leaves_the_files(packed):
    with (block := hans.restored(packed)) as path:
        if not (child := os.fork()):
            try:
                block.__exit__(None, None, None)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert path.read_bytes() == ORIGINAL


@pytest.fixture(scope="module")
def transformers():
    """Before `scratch`, since loading it makes a temporary folder."""
    return pytest.importorskip("transformers.models.gpt2.modeling_gpt2") and pytest.importorskip(
        "transformers"
    )


def test_transformers_loads_it(tmp_path, transformers):
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=16, n_positions=4)
    (model := transformers.GPT2Model(config)).save_pretrained(tmp_path / "m")
    hans.compress_file(tmp_path / "m", tmp_path / "m.hans")
    with hans.restored(tmp_path / "m.hans") as path:
        loaded = transformers.AutoModel.from_pretrained(path).state_dict()
    assert all(tensor.equal(loaded[name]) for name, tensor in model.state_dict().items())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"self/cgroup": "0::/a/b", "a/b/memory.max": "max", "a/b/memory.current": "1"}, 9 * 1024),
        (
            {"self/cgroup": "0::/a/b", "a/memory.max": "900\n", "a/memory.current": "500\n"}
            | {"a/memory.stat": "anon 400\nactive_file 30\ninactive_file 7\n"},
            437,
        ),
        (
            {"self/cgroup": "4:memory:/a", "memory/memory.limit_in_bytes": "900"}
            | {
                "memory/memory.usage_in_bytes": "800",
                "memory/memory.stat": "active_file 1\ntotal_active_file 5",
            },
            105,
        ),
    ],
)
def test_free_memory_heeds_control_groups(tmp_path, files, expected):
    for name, text in (files | {"meminfo": "MemFree: 1 kB\nMemAvailable:    9 kB\n"}).items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text)
    assert free_memory(tmp_path, tmp_path) == expected
