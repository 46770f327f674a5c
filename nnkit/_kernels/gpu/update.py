"""Optimizer steps, each one pass over its arrays."""

from collections.abc import Callable
from typing import Any

from nnkit._arrays import Array
from nnkit._kernels.gpu.cuda_text import Elementwise
from nnkit._kernels.registry import override


def _rule(name: str, state: str, hyperparameters: str, formula: str) -> Callable[..., None]:
    """Returns ``update(param, grad, *state, *hyperparameters)``, given the names of the last two.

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

    return update


_SGD = _rule("sgd_update", "", "lr", "param -= lr * grad;")
_MOMENTUM = _rule(
    "momentum_update", "v", "lr momentum", "v = momentum * v - lr * grad; param += v;"
)
_ADAM = _rule(
    "adam_update",
    "m v",
    "step m_rate v_rate eps decay",
    """
    m += m_rate * (grad - m);
    v += v_rate * (grad * grad - v);
    param -= step * m / (sqrt(v) + eps) + decay * param;
    """,
)


@override("gpu")
def sgd_update(param: Array, grad: Array, lr: float) -> None:
    _SGD(param, grad, lr)


@override("gpu")
def momentum_update(param: Array, grad: Array, v: Array, lr: float, momentum: float) -> None:
    _MOMENTUM(param, grad, v, lr, momentum)


@override("gpu")
def adam_update(
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: float,
    beta1: float,
    beta2: float,
    eps: float,
    decay: float,
) -> None:
    # Subtracted here, in float64: in float32, 1 - 0.999 has only four correct digits.
    _ADAM(param, grad, m, v, step, 1 - beta1, 1 - beta2, eps, decay)
