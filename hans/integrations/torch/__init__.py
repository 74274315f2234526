"""hans in PyTorch training. Distributed checkpoints are in `hans.integrations.torch.checkpoint`."""

from hans.integrations.torch.activations.context import compress_activations
from hans.integrations.torch.activations.stats import ActivationStats

__all__ = ["ActivationStats", "compress_activations"]
