"""Optimizers that divide each cell's step by the size of its past gradients."""

from nnkit import _kernels
from nnkit.core import Parameter
from nnkit.optimizers._fused import FusedMethod, FusedRule


def _check_decay(optimizer: FusedMethod, name: str) -> None:
    """Outside this range a mean square can turn negative."""
    value = getattr(optimizer.hyperparam, name)
    if not 0 <= value <= 1:
        raise ValueError(f"{type(optimizer).__name__}: {name} must be from 0 to 1, got {value}.")


class AdaGradRule(FusedRule):
    state_names = ("h",)

    def update_core(self, param: Parameter) -> None:
        hp = self.hyperparam
        _kernels.adagrad_update(param._array, param.grad, self.state["h"], hp.lr, hp.eps)


class AdaGrad(FusedMethod, rule=AdaGradRule):
    """AdaGrad (Duchi et al., 2011)::

        h += grad**2
        param -= lr * grad / (sqrt(h) + eps)

    Since ``h`` only grows, the steps shrink as training goes on.
    """

    def __init__(self, lr: float = 0.001, eps: float = 1e-8) -> None:
        super().__init__(lr=lr, eps=eps)


class AdaDeltaRule(FusedRule):
    state_names = ("msg", "msdx")

    def update_core(self, param: Parameter) -> None:
        hp, msg, msdx = self.hyperparam, self.state["msg"], self.state["msdx"]
        _kernels.adadelta_update(param._array, param.grad, msg, msdx, 1 - hp.rho, hp.eps)


class AdaDelta(FusedMethod, rule=AdaDeltaRule):
    """AdaDelta (Zeiler, 2012)::

        msg = rho * msg + (1 - rho) * grad**2
        dx = sqrt((msdx + eps) / (msg + eps)) * grad
        msdx = rho * msdx + (1 - rho) * dx**2
        param -= dx

    It has no learning rate: ``eps`` sets the size of the first steps.
    """

    def __init__(self, rho: float = 0.95, eps: float = 1e-6) -> None:
        super().__init__(rho=rho, eps=eps)
        _check_decay(self, "rho")


class RMSpropRule(FusedRule):
    state_names = ("ms",)

    def update_core(self, param: Parameter) -> None:
        hp, ms = self.hyperparam, self.state["ms"]
        inner, outer = (hp.eps, 0.0) if hp.eps_inside_sqrt else (0.0, hp.eps)
        _kernels.rmsprop_update(param._array, param.grad, ms, hp.lr, 1 - hp.alpha, inner, outer)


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
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, eps=eps, eps_inside_sqrt=eps_inside_sqrt)
        _check_decay(self, "alpha")


class RMSpropGravesRule(FusedRule):
    state_names = ("n", "g", "delta")

    def update_core(self, param: Parameter) -> None:
        hp, n, g, delta = self.hyperparam, self.state["n"], self.state["g"], self.state["delta"]
        _kernels.rmsprop_graves_update(
            param._array, param.grad, n, g, delta, hp.lr, 1 - hp.alpha, hp.momentum, hp.eps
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
        self, lr: float = 1e-4, alpha: float = 0.95, momentum: float = 0.9, eps: float = 1e-4
    ) -> None:
        super().__init__(lr=lr, alpha=alpha, momentum=momentum, eps=eps)
        _check_decay(self, "alpha")
