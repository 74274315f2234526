"""Runs the code in the manual. The blocks of one page share their names."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def run_page(name, folder, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / name).read_text(), re.DOTALL)
    monkeypatch.chdir(folder)
    names = {}
    exec(compile("\n".join(blocks), name, "exec"), names)
    return names


def test_activations(tmp_path, monkeypatch):
    stats = run_page("activations.md", tmp_path, monkeypatch)["stats"]
    assert 0 < stats.resident_bytes < stats.offloaded_bytes < stats.original_bytes


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_checkpoints(tmp_path, monkeypatch):
    names = run_page("checkpoints.md", tmp_path, monkeypatch)
    assert all(names["CheckpointReader"](f"run/step-{step}").is_complete() for step in (0, 1))


def test_arrays(tmp_path, monkeypatch):
    pytest.importorskip("zarr", "3.1", reason="zarr 3 needs Python 3.11")
    names = run_page("arrays.md", tmp_path, monkeypatch)
    assert len(names["chunk"]) < 0.85 * names["x"].nbytes


def test_operators(tmp_path, monkeypatch):
    assert "ops" in run_page("operators.md", tmp_path, monkeypatch)


def test_a_worker_follows_a_trainer_by_patches():
    example = [sys.executable, DOCS.parent / "examples/patches.py"]
    shares = re.findall(r"sent (.*)% of the model", subprocess.check_output(example, text=True))
    assert len(shares) == 5
    assert all(0 < float(share) < 3 for share in shares)
