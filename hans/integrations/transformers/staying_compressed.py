"""keep_compressed=True."""

from functools import partial
from typing import Any

from hans.core.errors import ParameterError
from hans.integrations.torch.weights.loading import unread
from hans.integrations.torch.weights.model import make_settings
from hans.integrations.torch.weights.store import Settings
from hans.integrations.transformers.lazy import LazyTensor


def settings_for(keep_compressed: bool, exact: bool, config: Any, options: dict[str, Any]) -> Settings | None:
    if not keep_compressed:
        return None
    if options.get("quantization_config") or getattr(config, "quantization_config", None):
        raise ParameterError("keep_compressed=True is for plain floats, and this model is quantised")
    places = options.get("device_map") or "cpu"
    if any(str(place) != "cpu" for place in (places.values() if isinstance(places, dict) else [places])):
        raise ParameterError(f"keep_compressed=True runs on the CPU alone: leave out device_map={places!r}")
    for name in ("distributed_config", "tp_plan", "tp_size"):
        if options.get(name) is not None:
            raise ParameterError(f"keep_compressed=True cannot be combined with {name}=")
    return make_settings("fastest", exact)


def state_dict_of(weights: dict[str, LazyTensor], settings: Settings) -> dict[str, Any]:
    """transformers asks for all tensors at once, so it is given ones that are still unread."""
    return {
        name: unread(partial(tensor.__getitem__, ...), tensor.dtype, tuple(tensor.get_shape()), settings)
        for name, tensor in weights.items()
    }
