"""from_pretrained."""

import copy
import os
import warnings
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.files.container.base_links import BaseLike
from hans.files.folders.members import find_member
from hans.files.io.sources import PathLike
from hans.integrations.torch.weights.loading import compressing_on_arrival
from hans.integrations.torch.weights.model import compress_model
from hans.integrations.transformers import adapters, lazy, pipelines, refusals, settings, staying_compressed
from hans.integrations.transformers.head_start import HeadStart, changes_nothing, kept_as_stored
from hans.integrations.transformers.places import adapted_model, from_anywhere
from hans.integrations.transformers.weights import find_weights

_NAMES_SHOWN = 5


@from_anywhere
def from_pretrained(
    folder: PathLike,
    model_class: Any = None,
    *,
    base: BaseLike | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
    keep_compressed: bool = False,
    exact: bool = False,
    **options: Any,
) -> Any:
    """Load the model in a folder that `hans compress` wrote, at a path or a URL, or the one of a Hub id.

    `model_class` is a model class or an Auto class; by default, the architecture that the config names.
    Other keywords, such as `dtype=`, go to transformers. The weights are private memory, not a mapped file.
    With `keep_compressed`, they are as after `compress_weights(model, exact=exact)`, and never all plain.
    """
    root = Path(folder, options.pop("subfolder", None) or "")
    if not root.is_dir():
        raise ParameterError(f"{root} is not a folder")
    if diffusers_class := pipelines.diffusers_class(root, model_class):
        if keep_compressed:
            raise ParameterError(
                "keep_compressed=True is for transformers: call compress_weights on each part"
            )
        return pipelines.load(diffusers_class, root, options, base, threads, max_output_size)
    refusals.check_options(options)
    refusals.check_layout(root)
    adapter = adapters.find_adapter(folder, root, options)
    if adapter and not find_member(root, "config.json"):
        root = adapted_model(folder := adapter.model_source(), options)
        if not root.is_dir():
            raise ParameterError(
                f"the adapter in {adapter.files.root} is for {folder}, which is not a folder"
            )
        refusals.check_layout(root)
    options.pop("weights_only", None)  # nothing is unpickled
    variant, use_safetensors = options.pop("variant", None), options.pop("use_safetensors", None)
    wants_report = options.pop("output_loading_info", False)
    is_as_saved = changes_nothing(options)
    config, options = settings.read_config(root, model_class, options)
    refusals.check_quantization(root, config)
    kept = staying_compressed.settings_for(keep_compressed, exact, config, options)
    is_trusted = options.pop("trust_remote_code", None)
    concrete, config = settings.resolve_class(model_class, config, root, is_trusted)
    files = find_weights(root, config, variant, use_safetensors)
    if files.dtype is not None and config.dtype is None:
        config = copy.deepcopy(config)
        config.dtype = files.dtype
    generates_as_saved = concrete.can_generate() and options.get("generation_config") is None
    if generates_as_saved:
        options["generation_config"] = settings.read_generation_config(root)
    with files.open(base, threads, max_output_size) as weights:
        state = (
            staying_compressed.state_dict_of(weights, kept)
            if kept
            else lazy.state_dict_for(concrete, weights)
        )
        options |= {"config": config, "state_dict": state}
        early = kept_as_stored(weights, concrete, options) if is_as_saved and state is weights else []
        with compressing_on_arrival(kept) if kept else HeadStart(early, threads):
            model, report = _build(concrete, options, wants_report)
        if kept:
            compress_model(model, kept)
    model.name_or_path = model.config.name_or_path = os.fspath(folder)
    if generates_as_saved:
        settings.finish_generation(model, options["generation_config"], root, bool(is_trusted))
    if report is not None:
        _warn_of_new_weights(root, report)
    if adapter and (applied := adapter.apply(model, options, base, threads, max_output_size)):
        _warn_of_new_weights(adapter.files.root, report := applied)
    return (model, report) if wants_report else model


def _build(concrete: Any, options: dict[str, Any], wants_report: bool) -> tuple[Any, Any]:
    """The model, and transformers' report if there is one."""
    if lazy.has_standard_loader(concrete):
        return concrete.from_pretrained(None, output_loading_info=True, **options)  # type: ignore[no-any-return]
    try:  # a class's own loader may not expect to be asked for a report, or to be given no folder
        if wants_report:
            return concrete.from_pretrained(None, output_loading_info=True, **options)  # type: ignore[no-any-return]
        return concrete.from_pretrained(None, **options), None
    except (OSError, TypeError) as error:
        raise UnsupportedFormatError(
            f"{concrete.__name__} has a from_pretrained of its own, which failed when given tensors in place "
            f"of a folder ({error}): {refusals.ADVICE}"
        ) from error


def _warn_of_new_weights(root: Path, report: dict[str, Any]) -> None:
    """transformers only logs them, and scripts often turn its log down."""
    # Names in version 4; in version 5, each comes with its two shapes.
    reshaped = (entry if isinstance(entry, str) else entry[0] for entry in report["mismatched_keys"])
    if missing := sorted({*report["missing_keys"], *reshaped}):
        names = ", ".join(missing[:_NAMES_SHOWN]) + (", ..." if len(missing) > _NAMES_SHOWN else "")
        message = f"{root} lacks {len(missing)} of the model's weights, which are left untrained: {names}"
        warnings.warn(message, stacklevel=4)
