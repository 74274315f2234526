"""Checkpoints that are stored against each other. The reference is the same run without the callback."""

import shutil

import pytest
import torch

import hans
from hans.cli.main import main
from hans.files.solid.debts import lender_names
from hans.integrations.transformers import checkpoint_folders, from_pretrained
from tests.files.folder_helpers import make
from tests.files.solid.helpers import original, size
from tests.integrations.trainers import assert_same_end, names, new_trainer, trained

pytest.importorskip("accelerate")
STEPS = {"max_steps": 5, "save_steps": 1, "learning_rate": 1e-5}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    trained(root / "solid", {"solid": True}, save_total_limit=3, **STEPS)
    return root, trained(root / "plain", **STEPS)


def assert_has(run, plain, steps):
    assert names(run) == [*(f"checkpoint-{step}" for step in steps), "hans-solid.txt"]
    for name in (f"checkpoint-{step}/model.safetensors" for step in steps):
        assert original(run / f"{name}.hans") == (plain / name).read_bytes()


def test_rotation_keeps_the_rest_whole(runs):
    root, whole = runs
    assert_has(root / "solid", root / "plain", [3, 4, 5])
    weights = list(root.glob("solid/*/model.safetensors.hans"))
    assert sum(bool(lender_names(file)) for file in weights) == 2
    assert sum(map(size, weights)) < 2.5 * max(map(size, weights))
    assert not any(map(lender_names, root.glob("solid/*/optimizer.pt.hans")))
    assert torch.equal(
        from_pretrained(root / "solid/checkpoint-5").lm_head.weight, whole.model.lm_head.weight
    )


def test_a_run_that_comes_to_a_step_again_and_then_loses_one(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    run = shutil.copytree(runs[0] / "solid", tmp_path / "run")
    assert_same_end(trained(run, {"solid": True}, run / "checkpoint-3", **STEPS), runs[1], first_step=4)
    assert_has(run, runs[0] / "plain", [3, 4, 5])
    assert main(["remove", str(run), "checkpoint-3"]) == main(["verify", str(run)]) == 0
    assert_has(run, runs[0] / "plain", [4, 5])


def test_rotation_spares_a_folder_that_was_compressed_by_hand(tmp_path):
    names = ("checkpoint-1", "checkpoint-1.hans", "checkpoint-2")
    make(tmp_path, {"hans-solid.txt": b""} | {f"{name}/file": b"" for name in names})
    checkpoint_folders.rotate(tmp_path, 1, [tmp_path / "checkpoint-2"])
    assert sorted(path.name for path in tmp_path.glob("*/")) == list(names[1:])


def test_it_takes_no_base(tmp_path):
    with pytest.raises(hans.ParameterError, match="their own bases"):
        new_trainer(tmp_path / "run", {"solid": True, "base": tmp_path})
