"""The Activation operation."""

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _elementwise
from hans.ops._arguments import Shape, check_shape
from hans.ops._elewise import unary_mode
from hans.ops._enums import ActivationType
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import ActivationParam
from hans.ops._views import narrowed

_GELU_SLOPE = 1.702  # with it, x * sigmoid(slope * x) is close to GELU
_PLAIN = {
    ActivationType.ACTIVATION_RELU: unary_mode("relu"),
    ActivationType.ACTIVATION_SIGMOID: unary_mode("sigmoid"),
    ActivationType.ACTIVATION_FAST_GELU: unary_mode("swish", _GELU_SLOPE),
    ActivationType.ACTIVATION_FASTER_GELU_FORWARD: unary_mode("swish", _GELU_SLOPE),
    ActivationType.ACTIVATION_LOG: unary_mode("logarithm"),
}


def activation_mode(param: Fields[ActivationParam]) -> Mode:
    _undefined, *built, _end = ActivationType
    kind = param.choice("activation_type", *built)
    if kind is ActivationType.ACTIVATION_SWISH:
        return unary_mode("swish", param.number("scale"))
    if kind is ActivationType.ACTIVATION_GELU:
        is_tanh = param.choice("gelu_mode", *ActivationParam.GeLUMode) is ActivationParam.GeLUMode.TANH_MODE
        return unary_mode("gelu_tanh" if is_tanh else "gelu_erf")
    if kind is ActivationType.ACTIVATION_SWIGLU_FORWARD:
        return Mode(("x",), 1, _swiglu)
    if kind is ActivationType.ACTIVATION_SWIGLU_BACKWARD:
        return Mode(("y_grad", "x"), 1, _swiglu_backward)
    return _PLAIN[kind]


def _half_shape(x: TensorView) -> Shape:
    if not x.shape or x.shape[-1] % 2:
        raise ParameterError(f"x must have a last dimension of even length, not shape {x.shape}")
    return (*x.shape[:-1], x.shape[-1] // 2)


def _halves(x: TensorView) -> list[TensorView]:
    axis, half = len(x.shape) - 1, x.shape[-1] // 2
    return [narrowed(x, axis, 0, half), narrowed(x, axis, half, half)]


def _swiglu(call: Invocation) -> None:
    x = call.tensor("x")
    (y,) = call.outputs((_half_shape(x), x.dtype))
    _elementwise.apply("swiglu", _halves(x), y, call.threads)


def _swiglu_backward(call: Invocation) -> None:
    y_grad, x = call.tensor("y_grad"), call.tensor("x")
    check_shape(y_grad, "y_grad", _half_shape(x))
    (x_grad,) = call.outputs((x.shape, x.dtype))
    (gate, value), (gate_grad, value_grad) = _halves(x), _halves(x_grad)
    _elementwise.apply("swiglu_gate_grad", [gate, value, y_grad], gate_grad, call.threads)
    _elementwise.apply("swiglu", [gate, y_grad], value_grad, call.threads)
