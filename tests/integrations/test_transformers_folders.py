"""from_pretrained on folders that are unfinished, have lost a file, or were copied."""

import shutil

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

import hans
from hans.files.folders.names import MANIFEST, UNFINISHED
from hans.integrations.transformers import from_pretrained
from tests.integrations.test_transformers_whole import INDEX, edit_config, packed, plain, take_weights, write

__all__ = ["plain"]  # a fixture


def test_unfinished_folder_is_refused(plain):
    folder = packed(plain)
    (folder / UNFINISHED).touch()
    (folder / "config.json").unlink()
    with pytest.raises(hans.CorruptDataError, match="unfinished"):
        from_pretrained(folder)


def test_weights_of_another_model_are_refused_but_the_config_may_be_edited(plain):
    folder = packed(plain)
    edit_config(folder, rms_norm_eps=0.5)
    assert from_pretrained(folder).config.rms_norm_eps == 0.5
    write(plain / "other.safetensors", {name: tensor + 1 for name, tensor in take_weights(plain).items()})
    (folder / "model.safetensors.hans").unlink()
    hans.compress_file(plain / "other.safetensors", folder / "model.safetensors.hans")
    with pytest.raises(hans.CorruptDataError, match="manifest"):
        from_pretrained(folder)


def test_folder_copied_in_upper_case_from_a_mac(plain, tmp_path):
    theirs = AutoModelForCausalLM.from_pretrained(plain)
    theirs.generation_config.max_new_tokens = 17
    theirs.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    folder = packed(tmp_path / "shards")
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.upper())
        (folder / f"._{file.name.upper()}").write_bytes(b"\0\x05\x16\x07" + bytes(78))
    ours = from_pretrained(folder, AutoModelForCausalLM)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    assert ours.generation_config.max_new_tokens == 17


@pytest.mark.parametrize("keeps_links", [True, False])
def test_snapshot_in_a_compressed_cache(plain, tmp_path, keeps_links):
    snapshot, blobs = tmp_path / "cache/snapshots/1", tmp_path / "cache/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, file in enumerate(plain.iterdir()):
        shutil.copy(file, blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    folder = packed(tmp_path / "cache") / "snapshots/1"
    for link in () if keeps_links else list(folder.iterdir()):
        link.unlink()
    theirs = AutoModelForCausalLM.from_pretrained(snapshot)
    torch.testing.assert_close(from_pretrained(folder).state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("lost", ["model.safetensors.hans", INDEX, "model-00002-*"])
def test_lost_weight_file_is_named(plain, tmp_path, lost):
    size = "1GB" if lost.endswith(".hans") else "20KB"
    AutoModelForCausalLM.from_pretrained(plain).save_pretrained(tmp_path / "saved", max_shard_size=size)
    (file,) = packed(tmp_path / "saved").glob(lost)
    file.unlink()
    with pytest.raises(hans.CorruptDataError, match=file.name.removesuffix(".hans")):
        from_pretrained(file.parent)


def test_lost_extra_file_is_not_taken_for_an_optional_one(plain, monkeypatch):
    monkeypatch.setattr(transformers.LlamaConfig, "extra_files", ("head.safetensors",), raising=False)
    write(plain / "head.safetensors", {"lm_head.weight": torch.ones(50, 32)})
    folder = packed(plain)
    (folder / "head.safetensors.hans").unlink()
    with pytest.raises(hans.CorruptDataError, match=r"head\.safetensors is missing"):
        from_pretrained(folder)


def test_of_two_formats_either_may_be_removed(plain):
    weights = AutoModelForCausalLM.from_pretrained(plain).state_dict()
    torch.save(weights, plain / "pytorch_model.bin")
    folder = packed(plain)
    (folder / "model.safetensors.hans").unlink()
    with pytest.warns(UserWarning, match=r"model\.safetensors is missing.*pytorch_model\.bin is loaded"):
        torch.testing.assert_close(from_pretrained(folder).state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("has_manifest", [True, False])
@pytest.mark.parametrize("later", ["1GB", "20KB", "30KB"])
@pytest.mark.parametrize("earlier", ["1GB", "20KB"])
@pytest.mark.filterwarnings("ignore:.*(was added|was changed|is missing)")
def test_a_later_save_is_never_hidden_by_the_compressed_weights(plain, earlier, later, has_manifest):
    model = AutoModelForCausalLM.from_pretrained(plain)
    model.save_pretrained(plain.with_name("saved"), max_shard_size=earlier)
    folder = packed(plain.with_name("saved"))
    if not has_manifest:
        (folder / MANIFEST).unlink()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 1
    model.save_pretrained(folder, max_shard_size=later)
    if earlier in ("1GB", later):  # otherwise the new files come first, or the new index names them
        with pytest.raises(hans.ParameterError, match="save_pretrained into a compressed folder"):
            from_pretrained(folder)
        for file in folder.glob("*.hans"):
            file.unlink()
    torch.testing.assert_close(from_pretrained(folder).state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_later_save_in_another_format_is_not_hidden(plain):
    folder = packed(plain)
    torch.save(take_weights(plain), folder / "pytorch_model.bin")
    with pytest.raises(hans.ParameterError, match=r"pytorch_model\.bin are not known"):
        from_pretrained(folder)


@pytest.mark.filterwarnings("error::UserWarning")
def test_originals_may_stay_beside_files_that_were_compressed_one_by_one(plain):
    weights = AutoModelForCausalLM.from_pretrained(plain).state_dict()
    torch.save(weights, plain / "pytorch_model.bin")
    hans.compress_file(plain / "model.safetensors", plain / "model.safetensors.hans")
    torch.testing.assert_close(from_pretrained(plain).state_dict(), weights, rtol=0, atol=0)
