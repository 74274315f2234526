"""Saving a file, and describing content for the manifest."""

import re

from tests.golden.catalog import sha256
from tests.golden.dtypes import spelling_of


def save(folder, path, data):
    (folder / path).parent.mkdir(parents=True, exist_ok=True)
    with open(folder / path, "xb") as file:
        file.write(data)
    return path


def slug(name):
    return re.sub(r"\W+", "-", name.replace(">", "big-endian ").lower()).strip("-")


def content_entry(dtype, shape, content):
    return {"dtype": dtype, "shape": list(shape), "sha256": sha256(content)}


def array_entry(x):
    return content_entry(spelling_of(x.dtype), x.shape, x.tobytes())
