"""A folder whose manifest has a member of each kind. Run as a module, this writes it if it is missing."""

import io
import os
import tempfile
from pathlib import Path

import numpy as np

import hans

FOLDER = Path(__file__).parents[1] / "v1.1/folders/listed"
LINKS = {
    "latest": ("link", "snapshot"),
    "snapshot/model.npy": ("link", "blobs/weights"),
    "twin.npy": ("hard link", "blobs/weights"),
}


def files():
    np.save(array := io.BytesIO(), (np.arange(600) * 37 % 251 / 1024).astype("<f2"))
    return {"blobs/weights": array.getvalue(), "snapshot/config.json": b'{"layers": 1}\n'}


if __name__ == "__main__" and not FOLDER.exists():
    with tempfile.TemporaryDirectory() as room:
        for name, data in files().items():
            Path(room, name).parent.mkdir()
            Path(room, name).write_bytes(data)
        Path(room, "empty").mkdir()
        for name, (kind, target) in LINKS.items():
            (os.symlink if kind == "link" else os.link)(Path(room, target), Path(room, name))
        FOLDER.parent.mkdir(parents=True, exist_ok=True)
        hans.compress_file(room, FOLDER)
    # Not every checkout or archive keeps these. The manifest does.
    for name in ("latest", "snapshot/model.npy.hans", "twin.npy.hans"):
        (FOLDER / name).unlink()
    (FOLDER / "empty").rmdir()
