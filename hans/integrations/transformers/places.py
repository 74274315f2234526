"""A model's folder, whether it is named by a path, a URL or a Hub id."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast

from hans.core.errors import HansError, ParameterError
from hans.files.folders.names import MANIFEST, UNFINISHED, has_weight_suffix
from hans.files.hub.ids import on_hub
from hans.files.io.suffixes import SUFFIX
from hans.files.io.urls import Url, for_base, shown, with_options

_HUB_OPTIONS = ("cache_dir", "token", "local_files_only", "force_download")
_SETTINGS = (".json", ".py", ".txt", ".model", ".jinja", ".yaml", ".tiktoken")
_WEIGHTS = re.compile(r"([^.]*?)(?:-\d+-of-\d+)?(?:\.([^.]+?))?(?:-\d+-of-\d+)?\.(safetensors|bin)")
_USUAL_STEMS = ("model", "pytorch_model", "diffusion_pytorch_model")
_Loader = TypeVar("_Loader", bound=Callable[..., Any])
_held: ContextVar[ExitStack] = ContextVar("held")


class _NoModelError(ParameterError, FileNotFoundError):
    """A name that is on no Hub may be a mistyped folder, which is a ParameterError."""


def from_anywhere(load: _Loader) -> _Loader:
    """Lets a loader of local folders take a URL or a Hub id, and `storage_options`."""

    @functools.wraps(load)
    def loader(folder: Any, *arguments: Any, **options: Any) -> Any:
        with ExitStack() as held:
            held.callback(_held.reset, _held.set(held))
            local = held.enter_context(model_folder(folder, options))
            storage_options = options.pop("storage_options", None)
            if "base" in options:
                options["base"] = for_base(options["base"], folder, storage_options)
            loaded = load(local, *arguments, **options)
        if local is not folder:
            _rename(loaded[0] if isinstance(loaded, tuple) else loaded, os.fspath(local), shown(str(folder)))
        return loaded

    return cast(_Loader, loader)


def adapted_model(named: str, options: dict[str, Any]) -> Path:
    """The folder of the model that an adapter names, until the loader returns.

    A stranger may have written the name, so it is never taken for a URL.
    """
    if not on_hub(named):
        return Path(named)
    own = {key: value for key, value in options.items() if key != "revision"}  # that is the adapter's
    return Path(_held.get().enter_context(model_folder(named, own)))


def _rename(model: Any, local: str, name: str) -> None:
    """The local folder may be gone."""
    if hasattr(model, "register_to_config"):  # diffusers
        model.register_to_config(_name_or_path=name)
    elif model.name_or_path == local:
        model.name_or_path = model.config.name_or_path = name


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
        from hans.files.hub.fetching import NotFetchedError, Request, fetch

        request = Request(
            named[0],
            named[1] or options.get("revision"),
            choose=lambda sizes: {name: sizes[name] for name in needed(sizes, options)},
            may_be_partial=True,  # transformers fetches only what it needs, and an index lists every shard
            is_silent_offline=True,
            options={name: options[name] for name in _HUB_OPTIONS if options.get(name) is not None},
        )
        with ExitStack() as held:
            try:
                snapshot = held.enter_context(fetch(request))
            except NotFetchedError as error:
                raise _NoModelError(str(error)) from error
            try:
                yield snapshot.folder
            except HansError as error:  # people know the model by its id, and the folder may be gone
                error.args = (str(error).replace(str(snapshot.folder), source),)
                raise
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
        elif has_weight_suffix(name) and (folder.parent == root != folder if is_pipeline else folder == root):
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
