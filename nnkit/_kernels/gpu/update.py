"""Optimizer steps, each one pass over its arrays."""

from typing import Any

from nnkit._base.arrays import Array
from nnkit._kernels.gpu.cuda_source import Elementwise
from nnkit._kernels.registry import override


def _rule(name: str, state: str, hyperparameters: str, formula: str) -> None:
    """Registers ``name(param, grad, *state, *hyperparameters)``, given the names of the last two.

    ``formula`` assigns to ``param`` and to the state. All its variables have the wide type.
    """
    kernel = Elementwise(
        name,
        ", ".join(["T stored_grad", *[f"W {word}" for word in hyperparameters.split()]]),
        ", ".join(["T stored_param", *[f"W {word}" for word in state.split()]]),
        f"W param = stored_param, grad = stored_grad;\n{formula}\nstored_param = param;",
    )
    arrays = len(state.split())

    def update(param: Array, grad: Array, *rest: Any) -> None:
        kernel(grad, *rest[arrays:], param, *rest[:arrays])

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
_rule(
    "adadelta_update",
    "msg msdx",
    "rate eps",
    """
    msg += rate * (grad * grad - msg);
    const W dx = sqrt((msdx + eps) / (msg + eps)) * grad;
    msdx += rate * (dx * dx - msdx);
    param -= dx;
    """,
)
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
