"""Adam and its variants."""

import math
from typing import Any

from nnkit import _kernels
from nnkit.core import Parameter
from nnkit.optimizer import Hyperparameter
from nnkit.optimizers._fused import FusedMethod, FusedRule, zero_state


def _corrected_alpha(hp: Hyperparameter, t: int) -> float:
    """The step size at step ``t``, which makes up for ``m`` and ``v`` having started at zero."""
    beta1, beta2 = hp.beta1, hp.beta2
    if not (0.0 <= beta1 < 1.0 and 0.0 <= beta2 < 1.0):
        raise ValueError(f"Adam: beta1 and beta2 must be in [0, 1), got {beta1} and {beta2}.")
    if t == 0:
        raise RuntimeError("Adam: the step size is not defined before the first update. Use alpha.")
    return hp.alpha * math.sqrt(1.0 - beta2**t) / (1.0 - beta1**t)


def _bounds(hp: Hyperparameter, t: int, initial_alpha: float) -> tuple[float, float]:
    """AdaBound's limits on the learning rate at step ``t``."""
    if not (hp.gamma > 0 and initial_alpha > 0 and hp.final_lr >= 0):
        raise ValueError(
            f"Adam: adabound needs gamma > 0, final_lr >= 0 and, at setup, alpha > 0. Got "
            f"{hp.gamma}, {hp.final_lr} and {initial_alpha}."
        )
    final = hp.final_lr * hp.alpha / initial_alpha
    return final * (1 - 1 / (hp.gamma * t + 1)), final * (1 + 1 / (hp.gamma * t))


class AdamRule(FusedRule):
    state_names = ("m", "v")
    _late_state = ("vhat",)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial_alpha = self.hyperparam.alpha

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t

    def update_core(self, param: Parameter) -> None:
        hp, state, grad = self.hyperparam, self.state, param.grad
        m, v, m_rate, v_rate = state["m"], state["v"], 1.0 - hp.beta1, 1.0 - hp.beta2
        step, decay = hp.eta * _corrected_alpha(hp, self.t), hp.eta * hp.weight_decay_rate
        if not (hp.amsgrad or hp.adabound):
            _kernels.adam_update(param._array, grad, m, v, step, m_rate, v_rate, hp.eps, decay)
            return
        arrays, scalars = (param._array, grad, m, v), (step, m_rate, v_rate, hp.eps, decay)
        lower, upper = -math.inf, math.inf
        if hp.adabound:
            lower, upper = (hp.eta * bound for bound in _bounds(hp, self.t, self.initial_alpha))
        if hp.amsgrad:
            if "vhat" not in state:  # not in init_state: amsgrad may be switched on later
                state["vhat"] = zero_state(param)
            _kernels.amsbound_update(*arrays, state["vhat"], *scalars, lower, upper)
        else:
            _kernels.adabound_update(*arrays, *scalars, lower, upper)


class Adam(FusedMethod, rule=AdamRule):
    """Adam (Kingma and Ba, 2015). At step ``t``::

        m = beta1 * m + (1 - beta1) * grad
        v = beta2 * v + (1 - beta2) * grad**2
        alpha_t = alpha * sqrt(1 - beta2**t) / (1 - beta1**t)
        rate = alpha_t / (sqrt(v) + eps)
        param -= eta * (rate * m + weight_decay_rate * param)

    ``alpha`` is the learning rate. Unlike in PyTorch, ``eps`` is added to the uncorrected root,
    and the weight decay is not scaled by ``alpha``. ``amsgrad`` and ``adabound`` change ``rate``
    as in ``AMSGrad`` and ``AdaBound``; only the latter reads ``final_lr`` and ``gamma``.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
    ) -> None:
        super().__init__(
            alpha=alpha,
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
        )
        # These refuse bad values now, not at the first update.
        _corrected_alpha(self.hyperparam, 1)
        if adabound:
            _bounds(self.hyperparam, 1, alpha)

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``; to change it, set ``alpha``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t


class AdamW(Adam):
    """``Adam``, by the name of its decoupled weight decay (Loshchilov and Hutter, 2019).

    Each step shrinks a parameter by the share ``eta * weight_decay_rate``, which is 0 by default.
    PyTorch's ``weight_decay`` corresponds to ``weight_decay_rate / alpha``.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate)


class AMSGrad(Adam):
    """``Adam`` that divides by the largest ``v`` so far (Reddi et al., 2018)::

        vhat = maximum(vhat, v)
        rate = alpha_t / (sqrt(vhat) + eps)

    It is ``Adam(amsgrad=True)``.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True)


class AdaBound(Adam):
    """``Adam`` with its rate between bounds that close in on ``final_lr`` (Luo et al., 2019)::

        final = final_lr * alpha / initial_alpha
        rate = clip(rate, final * (1 - 1 / (gamma * t + 1)), final * (1 + 1 / (gamma * t)))

    ``initial_alpha`` is ``alpha`` at ``setup``, so a schedule for ``alpha`` moves the bounds too.
    """

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(
            alpha, beta1, beta2, eps, eta, adabound=True, final_lr=final_lr, gamma=gamma
        )


class AMSBound(Adam):
    """``AMSGrad`` with the bounds of ``AdaBound``."""

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
    ) -> None:
        super().__init__(
            alpha,
            beta1,
            beta2,
            eps,
            eta,
            amsgrad=True,
            adabound=True,
            final_lr=final_lr,
            gamma=gamma,
        )
