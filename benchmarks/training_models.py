"""The models and the batches that the training benchmark runs."""

from collections.abc import Callable
from dataclasses import dataclass
from pydoc_data.topics import topics

import numpy as np
import torch
from matplotlib.cbook import get_sample_data
from PIL import Image
from transformers import AutoModelForCausalLM, AutoTokenizer, ResNetForImageClassification
from transformers.utils import logging

from benchmarks.models import BASE

RESNET = "microsoft/resnet-50"
TOKENS, IMAGES, SIDE = 512, 4, 224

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
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=dtype).train()

    def loss(step: int) -> torch.Tensor:
        batch = batches[step % len(batches)]
        return model(batch, labels=batch, use_cache=False).loss

    return Workload(model, loss)


def resnet() -> Workload:
    """The images are crops of the photograph that comes with matplotlib."""
    with get_sample_data("grace_hopper.jpg") as file:
        photo = torch.from_numpy(np.array(Image.open(file))).permute(2, 0, 1) / 127.5 - 1
    model = ResNetForImageClassification.from_pretrained(RESNET).train()

    def loss(step: int) -> torch.Tensor:
        corners = np.random.default_rng(step).integers(0, min(photo.shape[1:]) - SIDE, (IMAGES, 2))
        images = torch.stack([photo[:, top : top + SIDE, left : left + SIDE] for top, left in corners])
        return model(images, labels=torch.arange(IMAGES)).loss

    return Workload(model, loss)
