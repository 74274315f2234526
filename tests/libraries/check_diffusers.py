"""from_pretrained on diffusers' folders, compared with what diffusers loads from the plain ones."""

import gc

import diffusers
import pytest
import torch

import hans
from hans.integrations.transformers import from_pretrained


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("pipeline")
    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"],
        "block_out_channels": [32],
    }
    pipeline = diffusers.DDPMPipeline(diffusers.UNet2DModel(8, **blocks), diffusers.DDPMScheduler())
    pipeline.save_pretrained(root / "plain")
    pipeline.unet.conv_in.weight.data.normal_()
    pipeline.to(torch.float16).save_pretrained(root / "plain", variant="fp16", max_shard_size="100KB")
    hans.compress_file(root / "plain", root / "packed")
    return root / "plain", root / "packed"


def image(pipeline):
    return pipeline(num_inference_steps=2, generator=torch.manual_seed(1), output_type="np").images


@pytest.mark.parametrize("options", [{}, {"variant": "fp16"}])
@pytest.mark.parametrize("model_class", [None, diffusers.DDPMPipeline, diffusers.DiffusionPipeline])
def test_pipeline_runs_after_its_restored_folder_is_gone(folders, model_class, options):
    plain, packed = folders
    ours = from_pretrained(packed, model_class, **options)
    gc.collect()
    assert type(ours) is diffusers.DDPMPipeline
    assert ours.name_or_path == str(packed)
    assert (image(ours) == image(diffusers.DiffusionPipeline.from_pretrained(plain, **options))).all()


@pytest.mark.parametrize("model_class", [None, diffusers.UNet2DModel])
def test_one_component(folders, model_class):
    plain, packed = folders
    ours = from_pretrained(packed, model_class, subfolder="unet")
    theirs = diffusers.UNet2DModel.from_pretrained(plain, subfolder="unet")
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


def test_limit(folders):
    with pytest.raises(hans.HansError, match="max_output_size"):
        from_pretrained(folders[1], max_output_size=1000)
