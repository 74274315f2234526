"""hans in PyTorch training. Distributed checkpoints are in `hans.integrations.torch.checkpoint`."""

from hans.integrations.torch.activations.context import compress_activations
from hans.integrations.torch.activations.stats import ActivationStats
from hans.integrations.torch.serialization import load, load_file, load_model, save, save_file, save_model
from hans.integrations.torch.weights.model import compress_weights

__all__ = [
    "ActivationStats",
    "compress_activations",
    "compress_weights",
    "load",
    "load_file",
    "load_model",
    "save",
    "save_file",
    "save_model",
]
