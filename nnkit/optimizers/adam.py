"""Adam and its variants."""

import math
from typing import Any

from nnkit import _kernels
from nnkit.optimizers._fused import FusedMethod, FusedRule, zero_state
from nnkit.optimizers._hyperparameter import Hyperparameter
from nnkit.optimizers._settings import BELOW_ONE, NOT_NEGATIVE, POSITIVE, SWITCH, Settings


def _corrected_alpha(hp: Hyperparameter, t: int) -> float:
    """The step size at step ``t``, which makes up for ``m`` and ``v`` having started at zero."""
    if t == 0:
        raise RuntimeError("Adam: the step size is not defined before the first update. Use alpha.")
    return hp.alpha * math.sqrt(1.0 - hp.beta2**t) / (1.0 - hp.beta1**t)


def _bounds(hp: Hyperparameter, t: int, initial_alpha: float) -> tuple[float, float]:
    """AdaBound's limits on the learning rate at step ``t``."""
    if initial_alpha == 0:
        raise ValueError(
            "Adam: adabound needs alpha > 0 at setup, since its bounds scale with that."
        )
    final = hp.final_lr * hp.alpha / initial_alpha
    return final * (1 - 1 / (hp.gamma * t + 1)), final * (1 + 1 / (hp.gamma * t))


def _refuse_lr(owner: Any, value: float) -> None:
    raise AttributeError(
        f"{type(owner).__name__}: lr is the bias-corrected step size, and cannot be set. Set "
        f"alpha, which is Adam's learning rate."
    )


class _RuleSettings(Settings):
    """``lr`` stands for ``alpha``, so that one parameter's rate is set as with other optimizers."""

    __slots__ = ()

    @property
    def lr(self) -> float:
        return self.alpha

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__("alpha" if name == "lr" else name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__("alpha" if name == "lr" else name)


class AdamRule(FusedRule):
    state_names = ("m", "v")
    _late_state = ("vhat",)
    _settings = _RuleSettings
    _ranges = {
        "alpha": NOT_NEGATIVE,
        "beta1": BELOW_ONE,
        "beta2": BELOW_ONE,
        "eps": NOT_NEGATIVE,
        "eta": NOT_NEGATIVE,
        "weight_decay_rate": NOT_NEGATIVE,
        "amsgrad": SWITCH,
        "adabound": SWITCH,
        "final_lr": NOT_NEGATIVE,
        "gamma": POSITIVE,
    }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initial_alpha = self.hyperparam.alpha

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t.setter(_refuse_lr)  # type: ignore[attr-defined]

    def update_core(self, param: Any) -> None:
        hp, state, grad = self.hyperparam, self.state, param._grad._array
        m, v, m_rate, v_rate = state["m"], state["v"], 1.0 - hp.beta1, 1.0 - hp.beta2
        step, decay = hp.eta * _corrected_alpha(hp, self.t), hp.eta * hp.weight_decay_rate
        if not (hp.amsgrad or hp.adabound):
            _kernels.adam_update(param.array, grad, m, v, step, m_rate, v_rate, hp.eps, decay)
            return
        arrays, scalars = (param.array, grad, m, v), (step, m_rate, v_rate, hp.eps, decay)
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

    In one parameter's ``update_rule.hyperparam``, ``lr`` is another name for ``alpha``.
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
        if adabound:  # refuses an alpha of 0 now, not at the first update
            _bounds(self.hyperparam, 1, alpha)

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update. Also known as ``lr``; to change it, set ``alpha``."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = alpha_t.setter(_refuse_lr)  # type: ignore[attr-defined]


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
        bounds: dict[str, Any] = {"adabound": True, "final_lr": final_lr, "gamma": gamma}
        super().__init__(alpha, beta1, beta2, eps, eta, amsgrad=True, **bounds)
