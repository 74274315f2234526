"""hans cache compress, restore and list."""

import argparse
import json
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from hans.cli.display import human, printable, progress_bar, report, share, table
from hans.core.errors import HansError, ParameterError
from hans.files.container.batches import Options
from hans.files.folders.members import joined
from hans.files.hub.layout import CachedModel, cache_root
from hans.files.hub_cache import Converter, LeftAlone, is_weights, weight_blobs
from hans.files.restoring import original_size
from hans.files.transfer import Action, Settings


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
    action = Action.COMPRESS if arguments.action == "compress" else Action.DECOMPRESS
    settings = Settings(getattr(arguments, "level", "small"))
    converter = Converter(action, models, settings)
    if faults := [fault for model in models for fault in _convert(arguments, converter, settings, model)]:
        raise joined(faults)


def _convert(
    arguments: argparse.Namespace, converter: Converter, settings: Settings, model: CachedModel
) -> list[HansError]:
    """The faults. A blob that fails does not stop the others."""
    before, blobs = _sizes(model), weight_blobs(model)
    faults: list[HansError] = []
    is_compress = arguments.action == "compress"
    olds = {tag: blob.plain if is_compress else blob.packed for tag, blob in blobs.items()}
    if is_compress and any(is_weights(file.name) and not file.is_symlink() for file in model.entries()):
        warnings.warn(f"{model.id}: weights that are not links to blobs were left as they are", stacklevel=2)
    with progress_bar(arguments, model.id, sum(map(_size, olds.values()))) as progress:
        settings.options = Options(arguments.threads, progress)
        for tag, blob in blobs.items():
            name = f"{model.id}: {min(blob.names).name}"
            try:
                if olds[tag].exists() or blob.links(olds[tag]):
                    converter.convert(model, tag)
            except LeftAlone as reason:
                warnings.warn(f"{name} was left as it is: {reason}", stacklevel=2)
            except HansError as error:
                faults.append(type(error)(f"{name}: {error}"))
            except OSError as error:
                faults.append(HansError(f"{name}: {error.strerror or error}"))
    after = _sizes(model)
    was, now = before["bytes"], after["bytes"]
    summary = f"{model.id}: {human(was)} -> {human(now)} ({share(now, was)})"
    report(arguments, after | {"bytes_before": was}, summary)
    return faults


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
        "bytes": loose + sum(_size(blob.plain) + _size(blob.packed) for blob in blobs),
    }


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
