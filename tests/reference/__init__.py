"""A slow, plain decoder of docs/format.md, written from that page. It must not import hans."""

from .checkpoint import read_checkpoint
from .container import read_base_model, read_container
from .conventions import Invalid, Unknown
from .features import FEATURES, features_met
from .folder import read_folder
from .frame import read_frame
from .operator_buffers import read_operator_buffers
from .patch import read_patch

__all__ = [
    "FEATURES",
    "Invalid",
    "Unknown",
    "features_met",
    "read_base_model",
    "read_checkpoint",
    "read_container",
    "read_folder",
    "read_frame",
    "read_operator_buffers",
    "read_patch",
]
