"""Operation: one of the twelve operators, set up by its Param."""

from collections.abc import Callable, Sequence
from typing import Any

from hans.core.errors import ParameterError, missing
from hans.ops import _attention_params, _params
from hans.ops._activation import activation_mode
from hans.ops._elewise import elewise_mode
from hans.ops._gather import gather_mode
from hans.ops._linear import linear_mode
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._norms import layer_norm_mode, rms_norm_mode, softmax_mode
from hans.ops._paged_cache import paged_attention_mode, reshape_and_cache_mode
from hans.ops._rope import rope_mode
from hans.ops._self_attention import self_attention_mode
from hans.ops._split import split_mode

_MODES: dict[type, Callable[[Fields[Any]], Mode]] = {
    _params.ActivationParam: activation_mode,
    _params.ElewiseParam: elewise_mode,
    _params.GatherParam: gather_mode,
    _params.LayerNormParam: layer_norm_mode,
    _params.LinearParam: linear_mode,
    _params.RmsNormParam: rms_norm_mode,
    _params.RopeParam: rope_mode,
    _params.SoftmaxParam: softmax_mode,
    _params.SplitParam: split_mode,
    _attention_params.PagedAttentionParam: paged_attention_mode,
    _attention_params.ReshapeAndCacheParam: reshape_and_cache_mode,
    _attention_params.SelfAttentionParam: self_attention_mode,
}


class Operation:
    """The operator that `param` describes. Later changes to `param` do not affect it.

    A field that the chosen mode cannot honour raises `ParameterError` here.
    """

    def __init__(self, param: object) -> None:
        if param is None:
            raise missing("param")
        if type(param) not in _MODES:
            raise ParameterError(f"param must be one of the Param classes of hans.ops, not {param!r}")
        fields = Fields(param)
        self._mode = _MODES[type(param)](fields)
        fields.refuse_unread()
        self._name = type(param).__name__.removesuffix("Param") + "Operation"

    @property
    def name(self) -> str:
        return self._name

    @property
    def input_num(self) -> int:
        return len(self._mode.inputs)

    @property
    def output_num(self) -> int:
        return self._mode.output_count

    def forward(
        self, inputs: Sequence[Any], *, out: Sequence[Any] | None = None, threads: int | None = None
    ) -> list[Any]:
        """Run on a list of `input_num` tensors. `out`, a list of `output_num`, is filled if given."""
        names, outputs = self._mode.inputs, None
        if inputs is None:
            raise missing("inputs")
        if not isinstance(inputs, list | tuple) or len(inputs) != len(names):
            raise ParameterError(f"inputs of {self._name} must be the list [{', '.join(names)}]")
        if out is not None:
            if not isinstance(out, list | tuple) or len(out) != self.output_num:
                raise ParameterError(f"out of {self._name} must be a list of {self.output_num} tensors")
            outputs = {f"out[{index}]": tensor for index, tensor in enumerate(out)}
        call = Invocation(dict(zip(names, inputs, strict=True)), outputs, threads)
        self._mode.run(call)
        return call.results

    def __repr__(self) -> str:
        return f"<{self._name}({', '.join(self._mode.inputs)})>"
