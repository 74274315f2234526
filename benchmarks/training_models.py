"""The models and the batches that the training benchmark runs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pydoc_data.topics import topics

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from transformers import AutoTokenizer, LlamaForCausalLM, ResNetForImageClassification
from transformers.utils import logging

from benchmarks.models import BASE

RESNET_REPOSITORY = "microsoft/resnet-50"
TOKENS, IMAGES, SIDE = 512, 4, 224
TILE = 2048  # rows and columns that are widened at a time

logging.disable_progress_bar()


@dataclass
class Workload:
    """`loss` takes the number of the step, which chooses the batch."""

    model: torch.nn.Module
    loss: Callable[[int], torch.Tensor]


def language_model(dtype: torch.dtype) -> Workload:
    """The text is Python's own reference manual, which every installation has."""
    text = " ".join(" ".join(topics[name] for name in ("objects", "execmodel", "types")).split())
    tokens = AutoTokenizer.from_pretrained(BASE)(text, return_tensors="pt", verbose=False).input_ids
    batches = [batch.clone() for batch in tokens.split(TOKENS, dim=1)[:-1]]
    model = LlamaForCausalLM.from_pretrained(BASE, dtype=dtype).train()

    def loss(step: int) -> torch.Tensor:
        batch = batches[step % len(batches)]
        return model(batch, labels=batch, use_cache=False).loss

    return Workload(model, loss)


def resnet() -> Workload:
    """The images are crops of the photograph that comes with matplotlib."""
    with get_sample_data("grace_hopper.jpg") as file:
        photo = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1) / 127.5 - 1
    model = ResNetForImageClassification.from_pretrained(RESNET_REPOSITORY).train()

    def loss(step: int) -> torch.Tensor:
        corners = np.random.default_rng(step).integers(0, min(photo.shape[1:]) - SIDE, (IMAGES, 2))
        images = torch.stack([photo[:, top : top + SIDE, left : left + SIDE] for top, left in corners])
        return model(images, labels=torch.arange(IMAGES)).loss

    return Workload(model, loss)


def widen_bfloat16_products() -> torch.library.Library:
    """Computes BF16 products in FP32, for as long as the result is held. Autograd saves the same tensors.

    Without BF16 instructions, torch takes minutes for a step, which would hide any cost of compression.
    """

    def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        result = a.new_empty(a.shape[0], b.shape[1])
        if a.dtype != torch.bfloat16:
            return torch.mm(a, b, out=result)
        for rows, strip in zip(a.split(TILE), result.split(TILE), strict=True):
            for columns, tile in zip(b.split(TILE, 1), strip.split(TILE, 1), strict=True):
                total = torch.zeros(tile.shape)
                for left, right in zip(rows.split(TILE, 1), columns.split(TILE), strict=True):
                    total.addmm_(left.float(), right.float())
                tile.copy_(total)
        return result

    library = torch.library.Library("aten", "IMPL")
    library.impl("mm", product, "CPU")
    return library


BF16, FP32, RESNET = "SmolLM2-135M, BF16", "SmolLM2-135M, FP32", "ResNet-50, FP32"
WORKLOADS: dict[str, Callable[[], Workload]] = {
    BF16: partial(language_model, torch.bfloat16),
    FP32: partial(language_model, torch.float32),
    RESNET: resnet,
}
