"""Optimizers that divide each element's step by the size of its past gradients."""

from typing import Any

from nnkit import _kernels
from nnkit.optimizers._fused import FusedMethod, FusedRule
from nnkit.optimizers._settings import NOT_NEGATIVE, POSITIVE, SWITCH, UP_TO_ONE


class AdaGradRule(FusedRule):
    state_names = ("h",)
    _ranges = {"lr": NOT_NEGATIVE, "eps": NOT_NEGATIVE}

    def update_core(self, param: Any) -> None:
        hp = self.hyperparam
        _kernels.adagrad_update(param.array, param._grad._array, self.state["h"], hp.lr, hp.eps)


class AdaGrad(FusedMethod, rule=AdaGradRule):
    """AdaGrad (Duchi et al., 2011)::

        h += grad**2
        param -= lr * grad / (sqrt(h) + eps)

    Since ``h`` only grows, the steps shrink as training goes on.
    """

    def __init__(self, lr: float = 0.001, eps: float = 1e-8, *, weight_decay: float = 0) -> None:
        super().__init__(lr=lr, eps=eps, weight_decay=weight_decay)


class AdaDeltaRule(FusedRule):
    state_names = ("msg", "msdx")
    # Without eps, it never takes a step.
    _ranges = {"lr": NOT_NEGATIVE, "rho": UP_TO_ONE, "eps": POSITIVE}

    def update_core(self, param: Any) -> None:
        hp, msg, msdx = self.hyperparam, self.state["msg"], self.state["msdx"]
        arguments = param.array, param._grad._array, msg, msdx, 1 - hp.rho, hp.eps
        if (lr := getattr(hp, "lr", 1)) == 1:  # a user's hyperparameters may have none
            _kernels.adadelta_update(*arguments)
        else:
            _kernels.scaled_adadelta(*arguments, lr)


class AdaDelta(FusedMethod, rule=AdaDeltaRule):
    """AdaDelta (Zeiler, 2012)::

        msg = rho * msg + (1 - rho) * grad**2
        dx = sqrt((msdx + eps) / (msg + eps)) * grad
        msdx = rho * msdx + (1 - rho) * dx**2
        param -= lr * dx

    ``eps`` sets the size of the first steps, so ``lr`` is only a factor, such as for a schedule.
    """

    def __init__(
        self, rho: float = 0.95, eps: float = 1e-6, *, lr: float = 1.0, weight_decay: float = 0
    ) -> None:
        super().__init__(lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)


class RMSpropRule(FusedRule):
    state_names = ("ms",)
    _ranges = {
        "lr": NOT_NEGATIVE,
        "alpha": UP_TO_ONE,
        "eps": NOT_NEGATIVE,
        "eps_inside_sqrt": SWITCH,
    }

    def update_core(self, param: Any) -> None:
        hp, ms = self.hyperparam, self.state["ms"]
        inner, outer = (hp.eps, 0.0) if hp.eps_inside_sqrt else (0.0, hp.eps)
        _kernels.rmsprop_update(
            param.array, param._grad._array, ms, hp.lr, 1 - hp.alpha, inner, outer
        )


class RMSprop(FusedMethod, rule=RMSpropRule):
    """RMSprop (Tieleman and Hinton, 2012)::

        ms = alpha * ms + (1 - alpha) * grad**2
        param -= lr * grad / (sqrt(ms) + eps)

    With ``eps_inside_sqrt``, the divisor is ``sqrt(ms + eps)``.
    """

    def __init__(
        self,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        eps_inside_sqrt: bool = False,
        *,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt, weight_decay=weight_decay
        )


class RMSpropGravesRule(FusedRule):
    state_names = ("n", "g", "delta")
    _ranges = {"lr": NOT_NEGATIVE, "alpha": UP_TO_ONE, "momentum": UP_TO_ONE, "eps": NOT_NEGATIVE}

    def update_core(self, param: Any) -> None:
        hp, n, g, delta = self.hyperparam, self.state["n"], self.state["g"], self.state["delta"]
        _kernels.rmsprop_graves_update(
            param.array, param._grad._array, n, g, delta, hp.lr, 1 - hp.alpha, hp.momentum, hp.eps
        )


class RMSpropGraves(FusedMethod, rule=RMSpropGravesRule):
    """RMSprop as in Graves (2013)::

        n = alpha * n + (1 - alpha) * grad**2
        g = alpha * g + (1 - alpha) * grad
        delta = momentum * delta - lr * grad / sqrt(n - g**2 + eps)
        param += delta

    It has momentum, and divides by the gradients' deviation instead of their root mean square.
    """

    def __init__(
        self,
        lr: float = 1e-4,
        alpha: float = 0.95,
        momentum: float = 0.9,
        eps: float = 1e-4,
        *,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, momentum=momentum, eps=eps, weight_decay=weight_decay)
