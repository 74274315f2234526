"""A model's folder, whether it is named by a path, a URL or a Hub id."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from hans.core.errors import ParameterError
from hans.files.folders.names import MANIFEST, UNFINISHED, has_weight_suffix
from hans.files.hub.ids import on_hub
from hans.files.io.suffixes import SUFFIX
from hans.files.io.urls import Url, with_options

_HUB_OPTIONS = ("cache_dir", "token", "local_files_only", "force_download")
_SETTINGS = (".json", ".py", ".txt", ".model", ".jinja", ".yaml", ".tiktoken")
_WEIGHTS = re.compile(r"([^.]*?)(?:-\d+-of-\d+)?(?:\.([^.]+?))?(?:-\d+-of-\d+)?\.(safetensors|bin)")
_USUAL_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model")


@contextmanager
def model_folder(source: Any, options: dict[str, Any]) -> Iterator[Any]:
    """A local folder for the length of the block. The options are only read."""
    source = with_options(source, options.get("storage_options"))
    if isinstance(source, Url):
        from hans.files.io.remote_folder import reached

        with reached(source, lambda names: needed(names, options)) as folder:
            if not isinstance(folder, Path):
                raise ParameterError(f"{source} is a file, and not a model's folder")
            yield folder
    elif named := on_hub(source):
        from hans.files.hub.fetching import Request, fetch

        request = Request(
            named[0],
            named[1] or options.get("revision"),
            choose=lambda sizes: {name: sizes[name] for name in needed(sizes, options)},
            may_be_partial=True,  # transformers fetches only what it needs, and an index lists every shard
            is_silent_offline=True,
            options={name: options[name] for name in _HUB_OPTIONS if options.get(name) is not None},
        )
        with fetch(request) as snapshot:
            yield snapshot.folder
    else:
        yield source


def needed(names: Iterable[str], options: dict[str, Any]) -> list[str]:
    """The settings, and one format and variant of the weights. Models are often published in several."""
    names = list(names)
    if MANIFEST in names or UNFINISHED in names:  # it is checked as a whole
        return names
    root = PurePosixPath(options.get("subfolder") or "")
    is_pipeline = str(root / "model_index.json") in names
    chosen: list[str] = []
    by_folder: dict[PurePosixPath, list[str]] = {}
    for name in names:
        folder = PurePosixPath(name).parent
        if name.endswith(_SETTINGS):
            chosen.append(name)
        elif has_weight_suffix(name) and (folder == root or (is_pipeline and folder.parent == root)):
            by_folder.setdefault(folder, []).append(name)
    return chosen + [name for group in by_folder.values() for name in _best(group, options)]


def _best(names: list[str], options: dict[str, Any]) -> list[str]:
    parts = {
        name: match.groups()
        for name in names
        if (match := _WEIGHTS.fullmatch(os.path.basename(name).removesuffix(SUFFIX)))
    }
    formats = {True: ["safetensors"], False: ["bin"], None: ["safetensors", "bin"]}
    usual = {part[1:] for part in parts.values() if part[0] in _USUAL_STEMS}
    for variant in (options.get("variant"), None):
        for kind in formats.get(options.get("use_safetensors"), formats[None]):
            if (variant, kind) in usual:  # with an adapter, or a head that is published on its own
                return [
                    name
                    for name, part in parts.items()
                    if (part[1:] == (variant, kind) and part[0] != "consolidated")
                    or part[0] == "adapter_model"
                ]
    return names
