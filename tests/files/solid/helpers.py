"""Small families of models, and what their archives hold."""

import io

import numpy as np
import safetensors.numpy

import hans
from hans.files.container.lenders import Shelf
from hans.files.container.records import Kind
from hans.files.solid.debts import chain_from, containers_under, lender_names, links_in
from tests.files.folder_helpers import make


def tensors(step=0, seed=0, names=("a", "b"), shape=(32, 128)):
    """A random walk from a random start."""
    rng = np.random.default_rng(seed)
    walks = {name: rng.normal(0, 0.02, shape) for name in names}
    for _ in range(step):
        walks = {name: x + rng.normal(0, 2e-6, shape) for name, x in walks.items()}
    return {name: x.astype(np.float32) for name, x in walks.items()}


def model(*arguments, **options):
    return safetensors.numpy.save(tensors(*arguments, **options))


def series(count, **options):
    return {f"{step}/model.safetensors": model(step, **options) for step in range(count)}


def archived(room, files, **options):
    hans.compress_file(make(room / "source", files), room / "archive", solid=True, **options)
    return room / "archive"


def original(container):
    hans.decompress_file(container, out := io.BytesIO())
    return out.getvalue()


def assert_holds(archive, files):
    for name, data in files.items():
        assert original(archive / f"{name}.hans") == data


def size(path):
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def lenders(archive):
    """By the original's name."""
    return {
        path.relative_to(archive).as_posix()[:-5]: {name[:-5] for name in lender_names(path)}
        for path in containers_under(archive)
    }


def depth(archive):
    """The most deltas that reading any record takes."""
    shelf = Shelf()
    links = [link for path in containers_under(archive) for link in links_in(shelf.open(path))]
    most = max(
        (sum(each.kind != Kind.REPEAT for each in chain_from(link, shelf)) for link in links), default=0
    )
    shelf.close()
    return most
