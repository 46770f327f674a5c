"""Optimizer steps, each one pass over its arrays. Inside ``batching()`` they share a launch."""

from typing import Any

import cupy

from nnkit._base import faults
from nnkit._base.arrays import FLOAT16, FLOAT32, Array, wide_dtype
from nnkit._kernels.batching import batching
from nnkit._kernels.gpu.batching import Map
from nnkit._kernels.gpu.lines import Lines
from nnkit._kernels.gpu.map import assign
from nnkit._kernels.registry import override

RULES: dict[str, Map] = {}


def _rule(name: str, state: str, hyperparameters: str, formula: str) -> None:
    """Registers ``name(param, grad, *state, *hyperparameters)``, given the names of the last two.

    ``formula`` assigns to ``param`` and to the state. All its variables have the wide type.
    """
    kernel = RULES[name] = Map(
        name,
        ", ".join(["grad", "has_fault", *hyperparameters.split()]),
        ", ".join([*state.split(), "stored_param"]),
        f"if (has_fault) return;\nW param = stored_param;\n{formula}\nstored_param = param;",
    )
    arrays = len(state.split())

    def update(param: Array, grad: Array, *rest: Any) -> None:
        kernel(grad, faults.guard_for(param), *map(float, rest[arrays:]), *rest[:arrays], param)

    update.__name__ = name
    override("gpu")(update)


_rule("sgd_update", "", "lr", "param -= lr * grad;")
_rule("momentum_update", "v", "lr momentum", "v = momentum * v - lr * grad; param += v;")
_rule("corrected_momentum_update", "v", "lr momentum", "v = momentum * v - grad; param += lr * v;")
_rule(
    "nesterov_update",
    "v",
    "lr momentum",
    """
    v = momentum * v - lr * grad;
    param += momentum * momentum * v - (1 + momentum) * lr * grad;
    """,
)
_rule("adagrad_update", "h", "lr eps", "h += grad * grad; param -= lr * grad / (sqrt(h) + eps);")
_ADADELTA = """
    msg += rate * (grad * grad - msg);
    const W dx = sqrt((msdx + eps) / (msg + eps)) * grad;
    msdx += rate * (dx * dx - msdx);
"""
_rule("adadelta_update", "msg msdx", "rate eps", _ADADELTA + "param -= dx;")
_rule("scaled_adadelta", "msg msdx", "rate eps lr", _ADADELTA + "param -= lr * dx;")
_rule(
    "rmsprop_update",
    "ms",
    "lr rate inner_eps outer_eps",
    """
    ms += rate * (grad * grad - ms);
    param -= lr * grad / (sqrt(ms + inner_eps) + outer_eps);
    """,
)
_rule(
    "rmsprop_graves_update",
    "square mean delta",
    "lr rate momentum eps",
    """
    square += rate * (grad * grad - square);
    mean += rate * (grad - mean);
    const W variance = square - mean * mean;
    delta = momentum * delta - lr * grad / sqrt((variance < 0 ? W(0) : variance) + eps);
    param += delta;
    """,
)

_ADAM = "step m_rate v_rate eps decay"
_MOMENTS = "m += m_rate * (grad - m); v += v_rate * (grad * grad - v);"
_BOUNDED_STEP = """
    const W factor = step / (sqrt({square}) + eps);
    param -= (factor < lower ? lower : factor > upper ? upper : factor) * m + decay * param;
"""
_rule(
    "adam_update", "m v", _ADAM, _MOMENTS + "param -= step * m / (sqrt(v) + eps) + decay * param;"
)
_rule("adabound_update", "m v", _ADAM + " lower upper", _MOMENTS + _BOUNDED_STEP.format(square="v"))
_rule(
    "amsbound_update",
    "m v vhat",
    _ADAM + " lower upper",
    _MOMENTS + "vhat = v <= vhat ? vhat : v;" + _BOUNDED_STEP.format(square="vhat"),
)


_SQUARES = Lines(
    "squares",
    "x",
    "line y",
    "double sum = 0; FOR_EACH { sum += double(x) * x; } if (summed(sum)) y = sum;",
)

_UNSCALE = Map("unscale", "grad, scale", "y", "y = grad / scale;")

_REFRESH = Map(
    "refresh_master",
    "raw narrow, master",
    "y",
    "y = narrow->to_bits() == float16(master).to_bits() ? master : W(*narrow);",
)


@override("gpu")
def squared_norm(first: Array, *others: Array) -> Array:
    joined, start = cupy.empty(first.size + sum([x.size for x in others]), first.dtype), 0
    with batching():
        for x in (first, *others):
            assign(cupy.ndarray(x.shape, x.dtype, joined.data + start), x)
            start += x.nbytes
    _SQUARES(joined, total := cupy.empty(()))
    return total


@override("gpu")
def unscale(grad: Array, scale: float) -> Array:
    _UNSCALE(grad, float(scale), y := cupy.empty(grad.shape, wide_dtype(grad.dtype)))
    return y


@override("gpu", [FLOAT16])
def refresh_master(param: Array, master: Array) -> Array:
    _REFRESH(param, master, y := cupy.empty(param.shape, FLOAT32))
    return y
