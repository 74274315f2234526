"""How the GPU check treats steps that fail or hang, compute-sanitizer, and wheels that do not suit it."""

import json
import os
import sys

import pytest

from tests.platforms import gpu_check
from tests.platforms.gpu_check import FAILED, PASSED, SKIPPED, UNFINISHED, Steps


@pytest.fixture
def steps(tmp_path):
    return Steps(tmp_path, tmp_path / "results", gpu_check.SECONDS)


def test_results_are_written_as_they_come(steps, capsys):
    assert steps.check("self-test", ["sh", "-c", "echo first; grep -q first results/self-test.txt"])
    assert not steps.check("tests", ["sh", "-c", "cat results/summary.txt; seq 99; exit 3"], is_long=True)
    assert steps.outcomes == {"self-test": PASSED, "tests": FAILED}
    assert "self-test: passed\n1\n2\n" in (steps.results / "tests.txt").read_text()
    shown = capsys.readouterr().out.splitlines()
    assert [line in shown for line in ("first", "1", "99")] == [True, False, True]
    Steps(steps.tree, steps.results, 1)
    assert not list(steps.results.iterdir())


def test_a_step_that_hangs_leaves_time_for_the_next(steps, monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE_SECONDS", 0.1)
    monkeypatch.setitem(gpu_check.SHARES, "benchmark", 0.0005)
    os.mkfifo(steps.tree / "held")
    with open(os.open(steps.tree / "held", os.O_RDONLY | os.O_NONBLOCK)) as held:
        steps.check("benchmark", ["sh", "-c", "trap '' INT; sleep 1000 >held & wait"])
        os.set_blocking(held.fileno(), True)
        assert held.read() == ""  # returns once the step's child has gone too
    steps.check("tests", ["true"])
    assert steps.outcomes == {"benchmark": UNFINISHED, "tests": PASSED}


def test_nothing_starts_once_the_time_is_spent(tmp_path):
    assert Steps(tmp_path, tmp_path, gpu_check.CLOSING_SECONDS).run("tests", ["true"]) == UNFINISHED
    assert not (tmp_path / "tests.txt").exists()


@pytest.mark.parametrize(
    ("behaviour", "outcomes"),
    [
        ("echo 'Error: Device not supported'; exit 1", {"sanitizer": SKIPPED}),
        (
            "case $6 in racecheck) exit 1; esac",
            {"memcheck": PASSED, "racecheck": FAILED, "synccheck": PASSED},
        ),
    ],
)
def test_only_a_refusal_of_the_device_is_a_skip(steps, behaviour, outcomes, monkeypatch):
    program = steps.tree / "compute-sanitizer"
    program.write_text(f"#!/bin/sh\n{behaviour}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(steps.tree))
    gpu_check.sanitize(steps)
    assert steps.outcomes == outcomes


def test_wheels_must_suit_the_python_and_the_compiled_sources(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "ROOT", tmp_path)
    (tmp_path / "hans").mkdir()
    wheel = tmp_path / "hans_codec-1.whl"
    for name in ("setup.py", wheel.name, "hans/a.pxd", "hans/a.py", "hans/a.cuh"):
        (tmp_path / name).touch()
    with pytest.raises(SystemExit, match=r"no packed wheels.*gpu_pack"):
        gpu_check.packed_hans(tmp_path)
    packed = {"python": "3.9", "machine": os.uname().machine, "sources": gpu_check.compiled_sources_digest()}
    (tmp_path / gpu_check.MANIFEST).write_text(json.dumps(packed))
    with pytest.raises(SystemExit, match=r"are for Python 3\.9"):
        gpu_check.packed_hans(tmp_path)
    packed["python"] = "{}.{}".format(*sys.version_info)
    (tmp_path / gpu_check.MANIFEST).write_text(json.dumps(packed))
    for name in ("hans/a.py", "hans/a.cuh"):
        (tmp_path / name).write_text("tuned")
    assert gpu_check.packed_hans(tmp_path) == wheel
    (tmp_path / "hans/a.pxd").write_text("changed")
    with pytest.raises(SystemExit, match="has changed"):
        gpu_check.packed_hans(tmp_path)
