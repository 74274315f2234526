"""The store in which newer versions of the library keep one copy of a blob for all models."""

from pathlib import Path
from typing import Any


def _library() -> Any:
    try:
        from huggingface_hub.utils import _shared_blobs
    except ImportError:
        return None
    return _shared_blobs


def payload_of(blob: Path) -> Path | None:
    """Where a model's blob leads, if it is a link into a store that this version of the library knows."""
    root, library = blob.parents[2], _library()
    if not library or not library.is_shared_blobs_dir(library.shared_blobs_dir(root)):
        return None
    return library.shared_blob_target(blob, root)  # type: ignore[no-any-return]


def release(payload: Path) -> None:
    """The library removes it, under the store's own lock, if no model leads to it any more."""
    _library().sweep_shared_blob(payload, cache_dir=payload.parents[2])
