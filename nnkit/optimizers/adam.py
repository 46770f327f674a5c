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


class _Default(float):
    """A default that can be told from the same number, given."""


_ALPHA = _Default(0.001)


def _rate(op: str, alpha: float, lr: float | None) -> float:
    if lr is None:
        return float(alpha) if alpha is _ALPHA else alpha
    if alpha is not _ALPHA:
        raise TypeError(
            f"{op}: got both lr and alpha, which are one setting. Pass only lr. The model goes to "
            f"setup(model)."
        )
    return lr


_LR = property(
    lambda owner: owner.hyperparam.alpha,
    lambda owner, value: setattr(owner.hyperparam, "alpha", value),
    doc="The learning rate: another name for ``alpha``.",
)


class _AdamSettings(Settings):
    """``lr`` stands for ``alpha``, so that the rate is set as with other optimizers."""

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
    _settings = _AdamSettings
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
        """The step size of the latest update."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = _LR

    def update_core(self, param: Any) -> None:
        hp, state, grad = self.hyperparam, self.state, param._grad._array
        m, v, m_rate, v_rate = state["m"], state["v"], 1.0 - hp.beta1, 1.0 - hp.beta2
        step, decay = hp.eta * _corrected_alpha(hp, self.t), hp.eta * hp.weight_decay_rate
        eps = hp.eps * math.sqrt(1.0 - hp.beta2**self.t) if hp.corrected_eps else hp.eps
        if not self._decays_gradient:
            decay += hp.eta * hp.alpha * hp.weight_decay
        if not (hp.amsgrad or hp.adabound):
            _kernels.adam_update(param.array, grad, m, v, step, m_rate, v_rate, eps, decay)
            return
        arrays, scalars = (param.array, grad, m, v), (step, m_rate, v_rate, eps, decay)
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

    ``lr`` and ``alpha`` are two names for the learning rate. Unlike in PyTorch, ``eps`` is added
    to the uncorrected root. ``amsgrad`` and ``adabound`` change ``rate`` as in ``AMSGrad`` and
    ``AdaBound``; only the latter reads ``final_lr`` and ``gamma``. For weight decay, see ``AdamW``.
    """

    def __init__(
        self,
        alpha: float = _ALPHA,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        amsgrad: bool = False,
        adabound: bool = False,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        *,
        lr: float | None = None,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            alpha=_rate(type(self).__name__, alpha, lr),
            beta1=beta1,
            beta2=beta2,
            eps=eps,
            eta=eta,
            weight_decay_rate=weight_decay_rate,
            amsgrad=amsgrad,
            adabound=adabound,
            final_lr=final_lr,
            gamma=gamma,
            weight_decay=weight_decay,
        )
        if adabound:  # refuses an alpha of 0 now, not at the first update
            _bounds(self.hyperparam, 1, self.alpha)

    @property
    def alpha_t(self) -> float:
        """The step size of the latest update."""
        return _corrected_alpha(self.hyperparam, self.t)

    lr = _LR


class AdamWRule(AdamRule):
    _decays_gradient = False
    _ranges = {**AdamRule._ranges, "corrected_eps": SWITCH}


class AdamW(Adam, rule=AdamWRule):
    """``Adam`` with decoupled weight decay (Loshchilov and Hutter, 2019). There is none by default.

    ``AdamW(lr=, weight_decay=)`` is PyTorch's. Each step shrinks a parameter by the share
    ``lr * weight_decay``, which so follows a schedule. Giving ``weight_decay`` also turns on the
    attribute ``corrected_eps``: ``eps`` is then added to the bias-corrected root.

    ``weight_decay_rate`` is Chainer's: the share is ``eta * weight_decay_rate``, whatever the
    learning rate. So its values are about a thousand times smaller.
    """

    def __init__(
        self,
        alpha: float = _ALPHA,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        weight_decay_rate: float = 0,
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
    ) -> None:
        super().__init__(alpha, beta1, beta2, eps, eta, weight_decay_rate, lr=lr)
        if weight_decay is not None:
            if weight_decay_rate:
                raise TypeError(
                    "AdamW: got both weight_decay and weight_decay_rate. Pass only weight_decay, "
                    "which is scaled by the learning rate as in PyTorch."
                )
            self.hyperparam.weight_decay, self.hyperparam.corrected_eps = weight_decay, True


class AMSGrad(Adam):
    """``Adam`` that divides by the largest ``v`` so far (Reddi et al., 2018)::

        vhat = maximum(vhat, v)
        rate = alpha_t / (sqrt(vhat) + eps)

    It is ``Adam(amsgrad=True)``.
    """

    def __init__(
        self,
        alpha: float = _ALPHA,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        eta: float = 1.0,
        *,
        lr: float | None = None,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            alpha, beta1, beta2, eps, eta, amsgrad=True, lr=lr, weight_decay=weight_decay
        )


class AdaBound(Adam):
    """``Adam`` with its rate between bounds that close in on ``final_lr`` (Luo et al., 2019)::

        final = final_lr * alpha / initial_alpha
        rate = clip(rate, final * (1 - 1 / (gamma * t + 1)), final * (1 + 1 / (gamma * t)))

    ``initial_alpha`` is ``alpha`` at ``setup``, so a schedule for ``alpha`` moves the bounds too.
    """

    def __init__(
        self,
        alpha: float = _ALPHA,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
        *,
        lr: float | None = None,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(
            alpha,
            beta1,
            beta2,
            eps,
            eta,
            adabound=True,
            final_lr=final_lr,
            gamma=gamma,
            lr=lr,
            weight_decay=weight_decay,
        )


class AMSBound(Adam):
    """``AMSGrad`` with the bounds of ``AdaBound``."""

    def __init__(
        self,
        alpha: float = _ALPHA,
        beta1: float = 0.9,
        beta2: float = 0.999,
        final_lr: float = 0.1,
        gamma: float = 0.001,
        eps: float = 1e-8,
        eta: float = 1.0,
        *,
        lr: float | None = None,
        weight_decay: float = 0,
    ) -> None:
        bounds: dict[str, Any] = {"adabound": True, "final_lr": final_lr, "gamma": gamma}
        super().__init__(
            alpha, beta1, beta2, eps, eta, amsgrad=True, lr=lr, weight_decay=weight_decay, **bounds
        )
