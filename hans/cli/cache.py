"""hans cache compress, restore and list."""

import argparse
import json
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from hans.cli.display import human, printable, progress_bar, report, share, table
from hans.core.errors import HansError, ParameterError
from hans.files.container.batches import Options
from hans.files.folders.members import joined
from hans.files.hub.layout import LENDERS, Blob, CachedModel, cache_root
from hans.files.hub_cache import Converter, LeftAlone, is_weights, weight_blobs
from hans.files.restoring import original_size
from hans.files.solid.hub_cache import CacheLending, drop_unused, free_orphans, kept_size
from hans.files.transfer import Action, Settings


class _Job(NamedTuple):
    model: CachedModel
    tag: str
    blob: Blob
    size: int


def run(arguments: argparse.Namespace, _name: str) -> None:
    root = cache_root(arguments.cache_dir)
    if arguments.cache_dir and not root.is_dir():
        raise ParameterError(f"{root} is not a folder")
    cached = {model.id: model for model in CachedModel.all(root)}
    if absent := [name for name in arguments.models if name not in cached]:
        raise ParameterError(f"the cache in {root} has no model {absent[0]}")
    models = [cached[name] for name in dict.fromkeys(arguments.models or cached)]
    if arguments.action == "list":
        _list(arguments, models)
        return
    if not models:
        warnings.warn(f"the cache in {root} has no models", stacklevel=2)
    if faults := _convert(arguments, root, models):
        raise joined(faults)


def _convert(arguments: argparse.Namespace, root: Path, models: list[CachedModel]) -> list[HansError]:
    """The faults. A blob that fails does not stop the others."""
    is_compress = arguments.action == "compress"
    settings = Settings(getattr(arguments, "level", "small"), options=Options(arguments.threads))
    before = {model: _sizes(model)["bytes"] for model in models}
    jobs = [job for model in models for job in _jobs(model, is_compress)]
    faults: list[HansError] = []
    with ExitStack() as cleanup:
        lending = None
        if is_compress and arguments.solid:
            with _noted(faults, str(root)):
                free_orphans(models, settings.options)
            plain = (job.blob.plain for job in jobs if not job.blob.packed.exists())
            lending = cleanup.enter_context(
                closing(CacheLending(plain, root, settings.level, settings.options))
            )
            jobs.sort(key=lambda job: lending.turn(job.blob.packed))
        converter = Converter(
            Action.COMPRESS if is_compress else Action.DECOMPRESS, models, settings, lending
        )
        progress = cleanup.enter_context(progress_bar(arguments, "cache", sum(job.size for job in jobs)))
        settings.options = Options(arguments.threads, progress)
        for job in jobs:
            with _noted(faults, f"{job.model.id}: {min(job.blob.names).name}"):
                converter.convert(job.model, job.tag)
    for model, was in before.items():
        if (model.folder / LENDERS).exists():
            with _noted(faults, model.id), model.locked(LENDERS):
                drop_unused(model)
        after = _sizes(model)
        summary = f"{model.id}: {human(was)} -> {human(after['bytes'])} ({share(after['bytes'], was)})"
        report(arguments, after | {"bytes_before": was}, summary)
    return faults


def _jobs(model: CachedModel, is_compress: bool) -> Iterator[_Job]:
    if is_compress and any(is_weights(file.name) and not file.is_symlink() for file in model.entries()):
        warnings.warn(f"{model.id}: weights that are not links to blobs were left as they are", stacklevel=2)
    for tag, blob in weight_blobs(model).items():
        if (old := blob.plain if is_compress else blob.packed).exists() or blob.links(old):
            yield _Job(model, tag, blob, _size(old))


@contextmanager
def _noted(faults: list[HansError], name: str) -> Iterator[None]:
    try:
        yield
    except LeftAlone as reason:
        warnings.warn(f"{name} was left as it is: {reason}", stacklevel=2)
    except HansError as error:
        faults.append(type(error)(f"{name}: {error}"))
    except OSError as error:
        faults.append(HansError(f"{name}: {error.strerror or error}"))


def _list(arguments: argparse.Namespace, models: list[CachedModel]) -> None:
    found = [_sizes(model) for model in models]
    if arguments.json:
        for fields in found:
            print(json.dumps(fields))
        return
    keys = ("compressed_files", "weight_files", "original_bytes", "bytes")
    total = {"model": "total"} | {key: sum(fields[key] for fields in found) for key in keys}
    rows = [
        [
            printable(row["model"]),
            f"{row['compressed_files']} of {row['weight_files']}",
            human(row["original_bytes"]),
            human(row["bytes"]),
            share(row["bytes"], row["original_bytes"]),
        ]
        for row in [*found, total]
    ]
    print(table([["model", "compressed", "original", "on disk", "share"], *rows], 1))


def _sizes(model: CachedModel) -> dict[str, Any]:
    blobs, weights = model.blobs().values(), weight_blobs(model).values()
    loose = sum(_size(file) for file in model.entries() if not file.is_symlink())
    original = loose
    for blob in blobs:
        size = _size(blob.plain) or _size(blob.packed)
        if not blob.plain.exists():
            with suppress(HansError, OSError):  # restoring names the damage
                size = original_size(blob.packed)
        original += size
    return {
        "model": model.id,
        "weight_files": len(weights),
        "compressed_files": sum(blob.packed.exists() and not blob.plain.exists() for blob in weights),
        "original_bytes": original,
        "bytes": loose + kept_size(model) + sum(_size(blob.plain) + _size(blob.packed) for blob in blobs),
    }


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
