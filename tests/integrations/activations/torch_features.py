"""Ways to use torch. Each takes a function that makes the context, and returns tensors to compare."""

import threading
from functools import partial

import torch
from torch import func, nn
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from tests.integrations.activations.steps import mlp

FEATURES = {}
grad = torch.autograd.grad


def feature(run):
    FEATURES[run.__name__] = run
    return run


def leaf(*shape):
    return torch.randn(shape or (4, 8192), requires_grad=True)


def chain(x):
    return (x * 2).sin().exp().tanh()


def total(x):
    return chain(x).sum()


def around(name, wrap):
    """`wrap` turns a function into another. It is tried inside the block, and with the block inside it."""

    def inside(block):
        x = leaf()
        with block():
            loss = chain(wrap(chain)(chain(x))).sum()
        return [loss, *grad(loss, x)]

    def outside(block):
        def with_block(x):
            with block():
                return chain(x)

        x = leaf()
        loss = wrap(with_block)(x).sum()
        return [loss, *grad(loss, x)]

    FEATURES[f"{name} in the block"], FEATURES[f"the block in {name}"] = inside, outside


def under(name, make_context):
    """The context is tried around the forward pass, the end of the block, and the backward pass."""

    def within(function):
        def run(x):
            with make_context():
                return function(x)

        return run

    def backward(block):
        x = leaf()
        with block():
            loss = total(x)
        return within(partial(grad, loss))(x)

    around(name, within)
    FEATURES[f"backward in {name}"] = backward


def dual(function):
    def run(x):
        with forward_ad.dual_level():
            return sum(forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))))

    return run


def selective(function):
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, [torch.ops.aten.sin.default])
    return partial(checkpoint.checkpoint, function, use_reentrant=False, context_fn=contexts)


class Marked(torch.Tensor):
    pass


class Passing(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        return function(*args, **kwargs or {})


around("vmap", func.vmap)
around("vmap twice", lambda f: func.vmap(func.vmap(f), chunk_size=2))
around("jvp", lambda f: lambda x: sum(func.jvp(f, (x,), (x.cos(),))))
around("jvp of vmap", lambda f: lambda x: sum(func.jvp(func.vmap(f), (x,), (x.cos(),))))
around("jacfwd", lambda f: lambda x: func.jacfwd(lambda scale: f(x * scale))(torch.ones(())))
around("functionalize", func.functionalize)
around("forward AD", dual)
around("checkpoint", lambda f: partial(checkpoint.checkpoint, f, use_reentrant=False))
around("selective checkpoint", selective)
around("a subclass", lambda f: lambda x: f(x.as_subclass(Marked)).as_subclass(torch.Tensor))
around("complex numbers", lambda f: lambda x: f(torch.complex(x, x / 9).conj() / 9).imag)
under("autocast", partial(torch.autocast, "cpu"))
under("a function mode", Passing)
under("a dispatch mode", Operators)
under("the flop counter", partial(FlopCounterMode, display=False))
under("a default device", partial(torch.device, "meta"))
under("save_on_cpu", torch.autograd.graph.save_on_cpu)


@feature
def modes_see_the_same_operators(block):
    x = leaf()
    with Operators() as operators:
        with block():
            loss = total(x)
        loss.backward()
    names = sorted(map(str, operators.seen - {torch.ops.aten.detach.default}))
    return [torch.tensor(list(" ".join(names).encode()))]


@feature
def ensemble_by_functional_call(block):
    models, x = [mlp() for _ in range(3)], torch.randn(128, 32)
    weights, _ = func.stack_module_state(models)
    with block():
        loss = func.vmap(lambda own: func.functional_call(models[0], own, x))(weights).square().sum()
    return grad(loss, list(weights.values()))


@feature
def weights_that_are_activations(block):
    model, x = mlp(), torch.randn(128, 32)
    with block():
        weights = {name: weight.tanh() for name, weight in model.named_parameters()}
        loss = func.functional_call(model, weights, x).square().sum()
    return grad(loss, model.parameters())


@feature
def batched_backward(block):
    x, cotangents = leaf(), torch.randn(3, 4, 8192)
    with block():
        y = chain(x)
    mapped = func.vmap(lambda cotangent: grad(y, x, cotangent, retain_graph=True))(cotangents)
    return [*mapped, *grad(y, x, cotangents, is_grads_batched=True)]


@feature
def forward_over_backward(block):
    x = leaf()
    with forward_ad.dual_level():
        with block():
            loss = total(forward_ad.make_dual(x, torch.ones_like(x)))
        return forward_ad.unpack_dual(grad(loss, x)[0])


@feature
def functional_derivatives(block):
    x, scale = torch.randn(8192, 3), torch.randn(3)
    with block():
        return [
            functional.hessian(lambda s: total(x * s), scale, vectorize=True),
            functional.hessian(
                lambda s: total(x * s), scale, vectorize=True, outer_jacobian_strategy="forward-mode"
            ),
            *functional.hvp(total, x, x.cos()),
        ]


@feature
def third_derivative(block):
    x = leaf()
    with block():
        result = chain(x)
        for _ in range(3):
            (result,) = grad(result.sum(), x, create_graph=True)
    return [result]


@feature
def func_grad_after_the_block(block):
    x = leaf()
    with block():
        y = chain(x)
    return grad(func.grad(total)(y).sum(), x)


@feature
def inference_mode_at_the_end_and_in_backward(block):
    x, context = leaf(), block()
    context.__enter__()
    loss = total(x)
    with torch.inference_mode():
        context.__exit__(None, None, None)
        return grad(loss, x)


@feature
def recorded_step(block):
    def step(x):
        with block():
            loss = total(x)
        return grad(loss, x)

    modes = [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}]
    return [make_fx(step, **mode)(leaf())(leaf())[0] for mode in modes]


@feature
def traced_and_exported(block):
    model, x = mlp(), torch.randn(256, 32)
    with block():
        traced, exported = torch.jit.trace(model, x), torch.export.export(model, (x,)).module()
        loss = (traced(x + 1) * exported(x - 1)).sum()
    return [*grad(loss, model.parameters()), torch.tensor(len(list(traced.inlined_graph.nodes())))]


@feature
def fake_tensors(block):
    real = leaf()
    with block():
        loss = total(real)
        with FakeTensorMode():
            x = leaf()
            shape = grad(total(x), x)[0].shape
    return [torch.tensor(shape), *grad(loss, real)]


@feature
def wrapper_subclass(block):
    x = TwoTensor(torch.randn(8192), torch.randn(8192)).requires_grad_()
    with block():
        loss = total(x)
    (slope,) = grad(loss, x)
    return [slope.a, slope.b]


@feature
def nested_tensors(block):
    parts = [leaf(100, 64), leaf(200, 64)]
    with block():
        nested = [torch.nested.as_nested_tensor(parts, layout=way) for way in (torch.strided, torch.jagged)]
        loss = sum(total(nn.functional.gelu(x * 2).to_padded_tensor(0.0)) for x in nested)
    return grad(loss, parts)


@feature
def other_layouts(block):
    x, y = leaf(128, 128), leaf(128, 128)
    with block():
        sparse = [x.relu().to_sparse(), x.relu().to_sparse_csr()]
        loss = sum(total(torch.sparse.mm(matrix * 2, y.sin())) for matrix in sparse)
        loss = loss + total(x.to_mkldnn().relu().to_dense())
    return grad(loss, (x, y))


@feature
def lazy_and_parametrized_modules(block):
    first, x = nn.utils.parametrizations.spectral_norm(nn.Linear(128, 128)), torch.randn(128, 128)
    model = nn.Sequential(first, nn.GELU(), nn.LazyLinear(64), nn.LazyBatchNorm1d())
    with block():
        loss = total(model(x))
    return grad(loss, model.parameters())


@feature
def one_context_many_times(block):
    context, x, losses = block(), leaf(), []

    def forward():
        with context:
            y = chain(x)
            with context:
                losses.append(total(y))

    with context:
        thread = threading.Thread(target=forward)
        thread.start()
        thread.join()
    forward()
    return [grad(loss, x)[0] for loss in losses]


@feature
def saved_tensors_read_by_hand(block):
    with block():
        y = chain(leaf()).sin()
        inside = y.grad_fn._saved_self
    return [inside, y.grad_fn._saved_self]
