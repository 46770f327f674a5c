"""Adam (Kingma and Ba, 2015), with decoupled weight decay (Loshchilov and Hutter, 2019)."""

import math

from nnkit import _kernels
from nnkit.core import Parameter
from nnkit.optimizer import (
    GradientMethod,
    Hyperparameter,
    HyperparameterProxy,
    UpdateRule,
    _set_hyperparams,
    _zero_state,
)


def _corrected_alpha(hp: Hyperparameter, t: int) -> float:
    """The step size at step ``t``, which makes up for ``m`` and ``v`` having started at zero."""
    beta1, beta2 = hp.beta1, hp.beta2
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
        raise ValueError(f"Adam: beta1 and beta2 must be in [0, 1), got {beta1} and {beta2}.")
    if t == 0:
        raise RuntimeError("Adam: the step size is not defined before the first update. Use alpha.")
    return hp.alpha * math.sqrt(1 - beta2**t) / (1 - beta1**t)


class AdamRule(UpdateRule):
    """The rule of ``Adam``. Its state is the moving averages ``m`` and ``v``."""

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        alpha: float | None = None,
        beta1: float | None = None,
        beta2: float | None = None,
        eps: float | None = None,
        eta: float | None = None,
        weight_decay_rate: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam or Adam().hyperparam)
        _set_hyperparams(self, alpha=alpha, beta1=beta1, beta2=beta2, eps=eps)
        _set_hyperparams(self, eta=eta, weight_decay_rate=weight_decay_rate)

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t

    def init_state(self, param: Parameter) -> None:
        self.state["m"] = _zero_state(param)
        self.state["v"] = _zero_state(param)

    def update_core(self, param: Parameter) -> None:
        hp, m, v = self.hyperparam, self.state["m"], self.state["v"]
        step, decay = hp.eta * _corrected_alpha(hp, self.t), hp.eta * hp.weight_decay_rate
        _kernels.adam_update(
            param._array, param.grad, m, v, step, hp.beta1, hp.beta2, hp.eps, decay
        )


class Adam(GradientMethod):
    """Adam. At step ``t``::

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad**2
        alpha_t = alpha * sqrt(1 - beta2**t) / (1 - beta1**t)
        param -= eta * (alpha_t * m / (sqrt(v) + eps) + weight_decay_rate * param)

    ``alpha`` is the learning rate. Unlike in PyTorch, ``eps`` is added to the uncorrected root,
    and the weight decay is not scaled by ``alpha``.
    """

    alpha = HyperparameterProxy("alpha")
    beta1 = HyperparameterProxy("beta1")
    beta2 = HyperparameterProxy("beta2")
    eps = HyperparameterProxy("eps")
    eta = HyperparameterProxy("eta")
    weight_decay_rate = HyperparameterProxy("weight_decay_rate")

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
    ) -> None:
        super().__init__()
        _set_hyperparams(self, alpha=alpha, beta1=beta1, beta2=beta2, eps=eps)
        _set_hyperparams(self, eta=eta, weight_decay_rate=weight_decay_rate)
        _corrected_alpha(self.hyperparam, 1)  # refuses bad betas now, not at the first update

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``; to change it, set ``alpha``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t

    def create_update_rule(self) -> UpdateRule:
        return AdamRule(self.hyperparam)
