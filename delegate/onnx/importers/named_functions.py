"""Activations that an attribute names, as in recurrent layers and in the products that ONNX Runtime has fused."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from ...errors import UnsupportedError
from ...graph import Tensor, ops
from ..source import Source, imports
from ..terms import Term
from .activation import softplus_of
from .convolution import convolution
from .matmul import gemm

Function = Callable[[Term], Term]
# Each function takes its parameters and then x. Beside it are the parameters' defaults.
_FUNCTIONS: dict[str, tuple[Callable[..., Term], tuple[float, ...]]] = {
    "relu": (lambda x: x.apply(ops.Clamp(0)), ()),
    "tanh": (lambda x: x.apply(ops.Tanh()), ()),
    "sigmoid": (lambda x: x.apply(ops.Logistic()), ()),
    "softsign": (lambda x: x / (abs(x) + 1), ()),
    "softplus": (lambda x: Term(x.node, softplus_of(x.node, x.tensor)), ()),
    "leakyrelu": (lambda alpha, x: x.apply(ops.LeakyRelu(alpha)), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: (x > alpha).choose(x, 0), (1.0,)),
    "elu": (lambda alpha, x: x.apply(ops.Elu()).apply(ops.LeakyRelu(alpha)), (1.0,)),
    "clip": (lambda low, high, x: x.apply(ops.Clamp(low, high)), (-math.inf, math.inf)),
    "affine": (lambda alpha, beta, x: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda alpha, beta, x: (x * beta).apply(ops.Tanh()) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: (x * alpha + beta).apply(ops.Clamp(0, 1)), (0.2, 0.5)),
}


def named_function(name: str, parameters: Sequence[Iterator[float]]) -> Function:
    """The activation called `name`. It takes any alpha and beta from the two iterators in `parameters`."""
    if name.lower() not in _FUNCTIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, defaults = _FUNCTIONS[name.lower()]
    return functools.partial(function, *map(next, parameters, defaults))


@imports("com.microsoft.FusedConv", widens=True)
def fused_convolution(node: Source) -> Tensor:
    result, addend = Term(node, convolution(node)), node.optional(3)
    function = named_function(node.attribute("activation"), [iter(node.attribute("activation_params", ()))] * 2)
    return function(result + addend if addend else result).tensor


@imports("com.microsoft.FusedGemm", widens=True)
def fused_gemm(node: Source) -> Tensor:
    given = (node.attribute(f"activation_{name}", None) for name in ("alpha", "beta"))
    function = named_function(node.attribute("activation"), [iter([] if x is None else [x]) for x in given])
    return function(Term(node, gemm(node))).tensor
