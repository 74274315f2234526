"""The Trainer's callback on two ranks, with PEFT, in shards, and across a real kill."""

import multiprocessing
import os
import signal
import subprocess
import sys
from functools import partialmethod
from pathlib import Path

import peft
import pytest
import torch
import transformers

import hans
from tests.integrations.trainers import assert_same_end, names, new_model, new_trainer, trained


def test_adapter(tmp_path):
    def tuned():
        return peft.get_peft_model(new_model(), peft.LoraConfig(r=2, target_modules=["q_proj"]))

    whole = trained(tmp_path / "plain", model=tuned())
    trained(tmp_path / "ours", {}, model=tuned())
    assert "adapter_model.safetensors.hans" in names(tmp_path / "ours/checkpoint-2")
    assert_same_end(trained(tmp_path / "ours", {}, tmp_path / "ours/checkpoint-2", tuned()), whole)


def test_shards_restored_on_disk(tmp_path, monkeypatch):
    in_shards = partialmethod(transformers.PreTrainedModel.save_pretrained, max_shard_size="10KB")
    monkeypatch.setattr(transformers.PreTrainedModel, "save_pretrained", in_shards)
    whole = trained(tmp_path / "run", {})
    assert "model.safetensors.index.json" in names(tmp_path / "run/checkpoint-2")
    with pytest.raises(OSError, match=r"\.safetensors"):
        trained(tmp_path / "run", None, str(tmp_path / "run/checkpoint-2"))
    (tmp_path / "room").mkdir()
    for options in ({}, {"dir": tmp_path / "room"}):
        assert_same_end(trained(tmp_path / "run", options, tmp_path / "run/checkpoint-2"), whole)
    assert names(tmp_path / "room") == []


def killed_at_rename(run, count):
    """Dies just before the count-th renaming, removal or link in the last save."""
    left = None

    def watch(event, _):
        nonlocal left
        if left is not None and event in ("os.rename", "os.remove", "os.rmdir", "os.link"):
            if not left:
                os.kill(os.getpid(), signal.SIGKILL)
            left -= 1

    class Arm(transformers.TrainerCallback):
        def on_save(self, args, state, control, **kwargs):
            nonlocal left
            left = count if state.global_step == 4 else None

    trainer = new_trainer(run, {}, max_steps=5, save_total_limit=1)
    trainer.callback_handler.callbacks.insert(0, Arm())
    sys.addaudithook(watch)
    trainer.train()
    os._exit(0)


def test_kill_at_any_point_of_a_save(tmp_path, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # OpenMP's threads hang in a forked child
    whole = trained(tmp_path / "plain", max_steps=5)
    for count in range(200):
        run = tmp_path / str(count)
        child = multiprocessing.get_context("fork").Process(target=killed_at_rename, args=(run, count))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        assert_same_end(trained(run, {}, True, max_steps=5, save_total_limit=1), whole, first_step=5)
        assert names(run) == ["checkpoint-5"]
    assert 20 < count < 199


def on_each_rank(root):
    whole = trained(root / "plain", ddp_backend="gloo")
    assert whole.args.world_size == 2
    trained(root / "ours", {}, ddp_backend="gloo")
    assert "rng_state_1.pth.hans" in names(root / "ours/checkpoint-2")
    resumed = trained(root / "ours", {}, root / "ours/checkpoint-2", ddp_backend="gloo", save_total_limit=1)
    assert_same_end(resumed, whole)
    assert names(root / "ours") == ["checkpoint-4"]
    resumed.accelerator.wait_for_everyone()
    (root / "ours/checkpoint-4/optimizer.pt.hans").unlink(missing_ok=True)
    with pytest.raises(hans.CorruptDataError, match=r"optimizer\.pt\.hans is missing"):
        trained(root / "ours", {}, True, ddp_backend="gloo")


def test_two_ranks(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    subprocess.run([*launch, "--local-addr=127.0.0.1", "-m", __name__, tmp_path], check=True, timeout=300)


if __name__ == "__main__":
    on_each_rank(Path(sys.argv[1]))
