"""Runs every example of docs/recipes.md in order, the shell's too, on a tiny model."""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hans.integrations.transformers import from_pretrained
from tests.integrations.trainers import names, new_model

pytest.importorskip("accelerate")
ROOT = Path(__file__).parents[2]
SERVE = "import shutil, sys; shutil.copy(sys.argv[2] + '/model.safetensors', 'served')"
UNCHANGED = """import shutil, huggingface_hub
shutil.copy(huggingface_hub.hf_hub_download("me/tiny", "model.safetensors"), "from-cache")"""
PRELUDE = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}; hans() {{ python -m hans "$@"; }}\n'


def cached(repository, weights):
    """Lays one file out as the hub library does, and returns its blob."""
    blob, commit = repository / "blobs" / hashlib.sha256(weights).hexdigest(), "a" * 40
    for folder in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    blob.write_bytes(weights)
    (repository / "refs/main").write_text(commit)
    (repository / "snapshots" / commit / "model.safetensors").symlink_to(f"../../blobs/{blob.name}")
    return blob


def test_recipes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    model, tuned = new_model().bfloat16().eval(), new_model().bfloat16().eval()
    tuned.lm_head.weight.data.normal_()
    model.save_pretrained("model")
    tuned.save_pretrained("tuned")
    originals = {name: Path(name, "model.safetensors").read_bytes() for name in ("model", "tuned")}
    Path("serve.py").write_text(SERVE)
    Path("unchanged_script.py").write_text(UNCHANGED)
    blob = cached(tmp_path / "cache/models--me--tiny", originals["model"])

    made = {}
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL
    ):
        if language == "sh":
            subprocess.run(["bash", "-eo", "pipefail", "-c", PRELUDE + code], check=True)
        else:
            exec(compile(code, "recipes.md", "exec"), made)

    assert not Path("model").exists()
    assert not blob.exists()
    assert Path("from-cache").read_bytes() == originals["model"]
    assert torch.equal(made["logits"], from_pretrained("received")(made["prompt"]).logits)
    assert (
        Path("served").read_bytes() == Path("received/model.safetensors").read_bytes() == originals["model"]
    )
    for copy in ("received-tuned/model.safetensors", "copy.safetensors"):
        assert Path(copy).read_bytes() == originals["tuned"]
    assert torch.equal(made["answer"], tuned.generate(made["prompt"], max_new_tokens=4, do_sample=False))
    assert torch.equal(made["rows"], model.model.embed_tokens.weight[:2])
    assert names(Path("run")) == ["checkpoint-2", "checkpoint-3"]
    torch.testing.assert_close(made["state"]["model"], made["trainer"].model.state_dict(), rtol=0, atol=0)
