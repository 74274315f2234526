import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import hans
from hans.cli.main import main
from hans.files import transfer
from hans.files.container import packing
from tests.files.helpers import as_safetensors, model, packed, snapshot, tensor

MODEL = as_safetensors(model())
set_handler = signal.signal  # the fixture replaces it
COMMAND = [sys.executable, "-m", "hans"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(hans.__file__).parent.parent))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    Path("m.safetensors").write_bytes(MODEL)


@pytest.fixture
def run(capsys):
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_round_trip_with_default_names_and_rm(run):
    status, out, err = run("compress m.safetensors --rm -T 2")
    assert (status, out, os.listdir()) == (0, "", ["m.safetensors.hans"])
    assert "m.safetensors -> m.safetensors.hans" in err
    assert run("verify m.safetensors.hans -q") == (0, "", "")
    status, out, _ = run("decompress m.safetensors.hans --rm --json")
    assert (status, json.loads(out)["output_bytes"]) == (0, len(MODEL))
    assert snapshot(Path()) == {"m.safetensors": MODEL}


def test_rm_on_a_folder_leaves_what_links_point_to(run):
    for folder in ("model/sub", "outside"):
        Path(folder).mkdir(parents=True)
        Path(folder, "config.json").write_text("{}")
    Path("model/m.safetensors").symlink_to("../m.safetensors")
    Path("model/linked").symlink_to("../outside")
    assert run("compress model/ --rm")[0] == 0
    assert sorted(os.listdir()) == ["m.safetensors", "model.hans", "outside"]
    assert run("verify model.hans")[0] == run("decompress model.hans")[0] == 0
    assert Path("model/m.safetensors").read_bytes() == MODEL
    assert Path("model/linked/config.json").read_text() == Path("outside/config.json").read_text()


def test_rm_keeps_the_source_if_the_result_is_wrong(run, monkeypatch):
    other = packed(MODEL[:-1] + b"?")
    monkeypatch.setattr(packing, "pack", lambda _, write, *__: write(memoryview(other)))
    status, _, err = run("compress m.safetensors --rm")
    assert (status, Path("m.safetensors").read_bytes()) == (1, MODEL)
    assert "was therefore kept" in err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compress absent", 1, "absent: No such file"),
        ("compress m.safetensors -o no/such", 1, "no/such: No such file"),
        ("compress m.safetensors -o /dev/full", 1, "/dev/full: No space left"),
        ("compress --level best m.safetensors", 2, "invalid choice"),
        ("compress m.safetensors -o new/", 2, "names a folder"),
        ("compress models/typo.gguf", 1, "No such file"),
        ("", 2, "required"),
        ("compress a b -o c", 2, "take one input"),
        ("decompress m.safetensors", 2, "does not end in .hans"),
        ("compress m.safetensors -o /dev/null --rm", 2, "removed only when"),
        ("compress m.safetensors --base m.safetensors --rm", 2, "part of the base"),
        ("decompress good.hans --max-output-size 1M", 2, "good.hans: the output takes"),
        ("decompress cut.hans", 3, "cut.hans is"),
        ("verify flipped.hans", 3, "damaged tensors: embed\n"),
        ("decompress delta.hans", 4, "delta.hans was compressed against a base"),
        ("verify m.safetensors", 5, "m.safetensors is not a file compressed by hans"),
        ("compress m.safetensors -o good.hans", 6, "good.hans: File exists; -f"),
    ],
)
def test_errors_are_one_line_with_their_own_status(run, line, status, message):
    good = packed(MODEL)
    Path("good.hans").write_bytes(good)
    Path("cut.hans").write_bytes(good[:-9000])
    Path("flipped.hans").write_bytes(good[:1_500_000] + bytes([good[1_500_000] ^ 1]) + good[1_500_001:])
    Path("delta.hans").write_bytes(packed(MODEL, base="m.safetensors"))
    before = snapshot(Path())
    actual, out, err = run(line)
    assert (actual, out, err.count("\n"), snapshot(Path())) == (status, "", 1, before)
    assert message in err


def test_one_bad_input_does_not_stop_the_others(run):
    assert run("compress absent -q m.safetensors")[0] == 1
    assert Path("m.safetensors.hans").exists()


def test_info_and_bench(run):
    Path("odd").write_bytes(packed(as_safetensors({"a\x1b[2J\nb": tensor(100, 200)})))
    Path("text").write_bytes(packed(b"words"))
    assert run("info odd")[1].splitlines()[2].split()[:6] == [
        r"a\x1b[2J\nb",
        "bfloat16",
        "[100,",
        "200]",
        "40.0",
        "kB",
    ]
    assert "not understood: it is not safetensors" in run("info text")[1]
    listed = json.loads(run("info m.safetensors --json")[1])["tensors"]
    assert {t["name"]: t["bytes"] for t in listed} == {name: x.nbytes for name, x in model().items()}
    sizes = {r["codec"]: r["bytes"] for r in json.loads(run("bench m.safetensors --json")[1])["results"]}
    assert sizes["hans small"] < sizes["hans fast"] < sizes["zstd -3"] < len(MODEL)


def test_real_pipes_and_version():
    def pipe(*arguments, data=b""):
        return subprocess.run([*COMMAND, *arguments], input=data, capture_output=True, check=True).stdout

    container = pipe("compress", data=MODEL)
    assert container == pipe("compress", "-c", "m.safetensors") == packed(MODEL)
    assert pipe("decompress", "-", data=container) == MODEL
    assert b"4 tensors" in pipe("info", data=container)
    assert pipe("--version").decode().split() == ["hans", hans.__version__]


def test_terminal_gets_progress_and_no_compressed_bytes():
    ours, theirs = pty.openpty()
    assert subprocess.run([*COMMAND, "compress", "-c", "m.safetensors"], stdout=theirs).returncode == 2
    environment = {**os.environ, "TQDM_NCOLS": "80", "TQDM_NROWS": "20"}
    subprocess.run([*COMMAND, "compress", "m.safetensors"], stderr=theirs, check=True, env=environment)
    assert b"%|" in os.read(ours, 10_000)


def heed_interrupts():
    """Tests that run as a background job inherit an ignored SIGINT."""
    set_handler(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_killed_run_leaves_nothing_under_the_final_name(number):
    with subprocess.Popen(
        [*COMMAND, "compress", "-o", "out"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=heed_interrupts,
    ) as process:
        process.stdin.write(MODEL)  # returns only once most of it has been read
        process.stdin.flush()
        process.send_signal(number)
        process.stdin.close()
        assert process.wait(60) in (128 + number, -number)
        assert b"Traceback" not in process.stderr.read()
    left = [name for name in os.listdir() if number != signal.SIGKILL or not name.endswith(".hans-partial")]
    assert left == ["m.safetensors"]


def test_rm_keeps_a_source_that_changes_while_it_is_verified(run, monkeypatch):
    is_done = transfer.Transfer.is_done
    monkeypatch.setattr(
        transfer.Transfer, "is_done", lambda *args: is_done(*args) and Path("m.safetensors").write_text("new")
    )
    assert run("compress m.safetensors --rm")[0] == 1
    assert Path("m.safetensors").read_text() == "new"


def test_standard_output_that_is_full_or_named_by_a_link():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [*COMMAND, "info", "m.safetensors"], stdout=full, stderr=subprocess.PIPE, env=environment
        )
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)
    Path("link").symlink_to("/dev/fd/1")
    with open("out", "wb") as out:
        subprocess.run([*COMMAND, "compress", "m.safetensors", "-qfo", "link"], stdout=out, check=True)
    assert Path("out").read_bytes() == packed(MODEL)


def test_whole_files_need_no_numpy():
    code = "import sys; from hans.cli.main import main; main(sys.argv[1:]); assert 'numpy' not in sys.modules"
    for line in ("compress m.safetensors --rm", "decompress m.safetensors.hans"):
        subprocess.run([sys.executable, "-c", code, *line.split()], check=True)
    assert Path("m.safetensors").read_bytes() == MODEL
