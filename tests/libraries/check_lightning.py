"""The CheckpointIO, with the real Lightning. The reference is an uninterrupted run without it."""

import importlib

import fsspec
import lightning
import pytest
import torch
from lightning.pytorch.plugins import AsyncCheckpointIO

import hans
from hans.integrations.lightning import CompressedCheckpointIO

pytestmark = pytest.mark.filterwarnings("ignore:.*(does not have many workers|is not empty)")
BATCHES = list(torch.randn(3, 4, 64, generator=torch.Generator().manual_seed(0)))


def new_class(package):
    class Model(package.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer, self.losses = torch.nn.Linear(64, 64), {}

        def training_step(self, batch):
            loss = (self.layer(batch) - batch).square().mean()
            self.losses[self.global_step] = loss.item()
            self.log("step", float(self.global_step))
            return loss

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.01)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    return Model


def fitted(folder, plugin=None, epochs=4, resume=None, package=lightning.pytorch, **saving):
    saving = {"monitor": "step", "mode": "max", "save_top_k": 2, "filename": "{epoch}"} | saving
    quiet = {
        "logger": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "accelerator": "cpu",
    }
    saver = package.callbacks.ModelCheckpoint(folder, **saving)
    trainer = package.Trainer(max_epochs=epochs, plugins=plugin and [plugin], callbacks=[saver], **quiet)
    trainer.fit(model := new_class(package)(), torch.utils.data.DataLoader(BATCHES, None), ckpt_path=resume)
    return model


def assert_same_end(resumed, whole):
    assert resumed.losses == {step: loss for step, loss in whole.losses.items() if step >= 6}
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("name", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("save_last", [True, "link"])
def test_resumes_bit_for_bit_and_keeps_the_limit(tmp_path, whole, name, save_last):
    options = {"package": importlib.import_module(name), "save_last": save_last}
    fitted(tmp_path, CompressedCheckpointIO(), 2, **options)
    assert_same_end(fitted(tmp_path, CompressedCheckpointIO(), resume="last", **options), whole)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["epoch=2.ckpt", "epoch=3.ckpt", "last.ckpt"]
    hans.decompress_file(tmp_path / "epoch=3.ckpt", tmp_path / "plain")
    assert (tmp_path / "epoch=3.ckpt").stat().st_size < 0.95 * (tmp_path / "plain").stat().st_size
    assert torch.equal(torch.load(tmp_path / "plain")["state_dict"]["layer.weight"], whole.layer.weight)


def test_takes_over_a_plain_run(tmp_path, whole):
    fitted(tmp_path, None, 2)
    assert_same_end(fitted(tmp_path, CompressedCheckpointIO(), resume=tmp_path / "epoch=1.ckpt"), whole)


def test_without_the_plugin_resuming_fails_aloud(tmp_path):
    fitted(tmp_path, CompressedCheckpointIO(), 1)
    with pytest.raises(Exception, match=r"(?i)pickl|weights only"):
        fitted(tmp_path, resume=tmp_path / "epoch=0.ckpt")


def test_base_outlives_rotation_and_is_not_saved_over(tmp_path, whole):
    fitted(tmp_path, CompressedCheckpointIO(), 1)
    plugin = CompressedCheckpointIO(base=(base := tmp_path / "epoch=0.ckpt"))
    fitted(tmp_path, plugin, 2, base)
    with pytest.warns(UserWarning, match="is kept, as it is the base"):
        resumed = fitted(tmp_path, plugin, resume=tmp_path / "epoch=1.ckpt")
    assert_same_end(resumed, whole)
    assert torch.equal(
        plugin.load_checkpoint(tmp_path / "epoch=3.ckpt")["state_dict"]["layer.bias"], whole.layer.bias
    )
    with pytest.raises(hans.ParameterError, match="cannot be saved over"):
        plugin.save_checkpoint({}, base)


def test_saving_in_the_background(tmp_path, whole):
    fitted(tmp_path, AsyncCheckpointIO(CompressedCheckpointIO()), 2)
    assert_same_end(fitted(tmp_path, CompressedCheckpointIO(), resume=tmp_path / "epoch=1.ckpt"), whole)


def test_url(whole):
    fitted("memory://run", CompressedCheckpointIO(), 2)
    assert_same_end(
        fitted("memory://run", CompressedCheckpointIO(), resume="memory://run/epoch=1.ckpt"), whole
    )
    assert sorted(fsspec.filesystem("memory").ls("run", False)) == ["/run/epoch=2.ckpt", "/run/epoch=3.ckpt"]


def test_load_from_checkpoint_takes_an_open_file(tmp_path, whole):
    fitted(tmp_path, CompressedCheckpointIO())
    with hans.open(tmp_path / "epoch=3.ckpt") as file:
        model = new_class(lightning.pytorch).load_from_checkpoint(file)
    assert torch.equal(model.layer.weight, whole.layer.weight)


def test_fabric(tmp_path):
    fabric = lightning.Fabric(accelerator="cpu", plugins=[CompressedCheckpointIO()])
    saved, loaded = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
    fabric.save(tmp_path / "new/a.ckpt", {"model": saved, "step": 3})
    assert fabric.load(tmp_path / "new/a.ckpt", {"model": loaded}) == {"step": 3}
    assert torch.equal(saved.weight, loaded.weight)


def test_failed_save_and_damage(tmp_path):
    plugin, file = CompressedCheckpointIO(), tmp_path / "a.ckpt"
    plugin.save_checkpoint({"w": torch.randn(10_000)}, file)
    before = file.read_bytes()
    with pytest.raises(Exception, match=r"(?i)pickle|local object"):
        plugin.save_checkpoint({"w": torch.randn(10_000), "bad": lambda: 0}, file)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)
    file.write_bytes(before[:20_000] + bytes([before[20_000] ^ 1]) + before[20_001:])
    with pytest.raises(hans.CorruptDataError):
        plugin.load_checkpoint(file)
    with pytest.raises(FileNotFoundError):
        plugin.load_checkpoint(tmp_path / "absent.ckpt")
