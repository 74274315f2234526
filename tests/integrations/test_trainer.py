"""The callback, with the real Trainer. The reference is an uninterrupted run without it."""

import errno
import shutil

import pytest
import torch

import hans
from hans.files.transfer import Transfer
from hans.integrations.transformers import CompressCheckpoints, checkpoint_folders, from_pretrained
from tests.integrations.trainers import assert_same_end, names, new_model, new_trainer, trained

pytest.importorskip("accelerate")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return root, trained(root / "plain"), trained(root / "packed", {})


@pytest.fixture
def whole(runs):
    return runs[1]


@pytest.fixture
def run(runs, tmp_path):
    """As if it had been killed after step 2."""
    shutil.copytree(runs[0] / "packed/checkpoint-2", tmp_path / "run/checkpoint-2")
    return tmp_path / "run"


def test_saves_are_compressed_and_the_run_is_unchanged(runs, whole, tmp_path):
    root, _, ours = runs
    assert_same_end(ours, whole, first_step=1)
    assert names(root / "packed") == ["checkpoint-2", "checkpoint-4"]
    hans.decompress_file(root / "packed/checkpoint-4", tmp_path / "back")
    assert names(tmp_path / "back") == names(root / "plain/checkpoint-4")
    for name in ("model.safetensors", "optimizer.pt"):
        assert not (root / "packed/checkpoint-4" / name).exists()
    for name in ("model.safetensors", "scheduler.pt"):
        assert (tmp_path / "back" / name).read_bytes() == (root / "plain/checkpoint-4" / name).read_bytes()
    assert torch.equal(
        from_pretrained(root / "packed/checkpoint-4").lm_head.weight, whole.model.lm_head.weight
    )


def test_resumes_bit_for_bit_and_keeps_the_limit(run, whole):
    resumed = trained(run, {}, True, save_total_limit=1)
    assert_same_end(resumed, whole)
    assert names(run) == ["checkpoint-4"]
    with hans.restored(run / "checkpoint-4") as plain:
        saved = torch.load(plain / "training_args.bin", weights_only=False)
    assert saved.save_total_limit == resumed.args.save_total_limit == 1


def test_without_the_callback_resuming_fails_aloud(run):
    with pytest.raises(ValueError, match="valid checkpoint"):
        trained(run, None, True)


def test_optimizer_compressed_by_hand_is_not_passed_over(runs, whole, tmp_path):
    folder = shutil.copytree(runs[0] / "plain/checkpoint-2", tmp_path / "checkpoint-2")
    hans.compress_file(folder / "optimizer.pt", folder / "optimizer.pt.hans")
    (folder / "optimizer.pt").unlink()
    assert trained(tmp_path / "trap", None, str(folder)).losses[4] != whole.losses[4]
    assert_same_end(trained(tmp_path / "ours", {}, folder), whole)


def test_rotation_spares_a_folder_that_may_be_a_base(run, whole):
    base = (run / "checkpoint-2").rename(run / "checkpoint-2.hans")
    assert_same_end(trained(run, {"base": base}, True, save_total_limit=1), whole)
    assert names(run) == ["checkpoint-2.hans", "checkpoint-4"]
    assert torch.equal(
        from_pretrained(run / "checkpoint-4", base=base).lm_head.weight, whole.model.lm_head.weight
    )


@pytest.mark.parametrize("base", ["checkpoint-2", "checkpoint-2/model.safetensors.hans", "."])
def test_base_that_training_may_destroy_is_refused(run, base):
    with pytest.raises(hans.ParameterError, match="overwritten or deleted"):
        new_trainer(run, {"base": run / base})
    with pytest.raises(hans.ParameterError, match="overwritten or deleted"):
        new_trainer(run, {"base": [run / base, run.parent / "later"]})


def test_best_model_is_kept_and_loaded(tmp_path):
    best = {"load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 2, "save_total_limit": 1}
    best |= {"metric_for_best_model": "step", "greater_is_better": False}
    trainers = new_trainer(tmp_path / "plain", None, **best), new_trainer(tmp_path / "ours", {}, **best)
    for trainer in trainers:
        trainer.compute_metrics = lambda _, trainer=trainer: {"step": trainer.state.global_step}
        torch.manual_seed(0)
        trainer.train()
    assert_same_end(*trainers, first_step=1)
    assert names(tmp_path / "ours") == names(tmp_path / "plain") == ["checkpoint-2"]
    assert trainers[1].state.best_model_checkpoint == str(tmp_path / "ours/checkpoint-2")


def test_saving_a_step_again_replaces_it(run):
    other = trained(run, {}, max_steps=2, learning_rate=0.1)
    assert not [name for name in names(run / "checkpoint-2") if name.endswith(".hans.hans")]
    assert torch.equal(from_pretrained(run / "checkpoint-2").lm_head.weight, other.model.lm_head.weight)


def test_two_saves_in_one_folder_are_refused(run):
    new_model().save_pretrained(run / "checkpoint-2")
    with pytest.raises(hans.CorruptDataError, match="holds two saves"):
        trained(run, {}, True)


def test_full_disk_leaves_the_plain_checkpoint(tmp_path, monkeypatch, runs):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Transfer, "run", fail)
    with pytest.warns(UserWarning, match="kept as it is.*No space"):
        trained(tmp_path, {}, max_steps=2)
    assert names(tmp_path) == ["checkpoint-2"]
    assert names(tmp_path / "checkpoint-2") == names(runs[0] / "plain/checkpoint-2")


def test_what_a_kill_left_is_finished_or_undone(run, whole):
    (run / "checkpoint-2").rename(run / ".checkpoint-2.hans-staged")
    (run / ".checkpoint-2.01234567.hans-partial").mkdir()
    (run / ".checkpoint-3.hans-staged").mkdir()
    (run / ".checkpoint-3.hans-staged/hans-unfinished.txt").touch()
    assert_same_end(trained(run, {}, True), whole)
    assert names(run) == ["checkpoint-2", "checkpoint-4"]


def test_compressing_a_folder_twice_loses_nothing(run):
    before = names(run / "checkpoint-2")
    checkpoint_folders.compress(run / "checkpoint-2", checkpoint_folders.Settings())
    assert names(run / "checkpoint-2") == before


def test_bad_arguments(tmp_path):
    with pytest.raises(hans.ParameterError, match="expected a Trainer"):
        CompressCheckpoints("out")
    with pytest.raises(hans.ParameterError, match="already has"):
        CompressCheckpoints(trainer := new_trainer(tmp_path, {}))
    with pytest.raises(ValueError, match="No valid checkpoint"):
        trainer.train(True)
