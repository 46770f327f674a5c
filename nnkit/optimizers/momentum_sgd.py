"""Gradient descent with momentum."""

from typing import Any

from nnkit import _kernels
from nnkit.optimizers._fused import FusedMethod, FusedRule
from nnkit.optimizers._settings import NOT_NEGATIVE, UP_TO_ONE


class MomentumSGDRule(FusedRule):
    state_names = ("v",)
    _ranges = {"lr": NOT_NEGATIVE, "momentum": UP_TO_ONE}

    def update_core(self, param: Any) -> None:
        hp, v = self.hyperparam, self.state["v"]
        _kernels.momentum_update(param.array, param._grad._array, v, hp.lr, hp.momentum)


class MomentumSGD(FusedMethod, rule=MomentumSGDRule):
    """Gradient descent with momentum::

        v = momentum * v - lr * grad
        param += v

    Unlike PyTorch's, the velocity includes ``lr``, so a change of ``lr`` takes hold gradually.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9, *, weight_decay: float = 0) -> None:
        super().__init__(lr=lr, momentum=momentum, weight_decay=weight_decay)


class CorrectedMomentumSGDRule(FusedRule):
    state_names = ("v",)
    _ranges = {"lr": NOT_NEGATIVE, "momentum": UP_TO_ONE}

    def update_core(self, param: Any) -> None:
        hp, v = self.hyperparam, self.state["v"]
        _kernels.corrected_momentum_update(param.array, param._grad._array, v, hp.lr, hp.momentum)


class CorrectedMomentumSGD(FusedMethod, rule=CorrectedMomentumSGDRule):
    """Momentum in PyTorch's form, where a change of ``lr`` takes hold at once::

        v = momentum * v - grad
        param += lr * v

    While ``lr`` stays the same, its steps are those of ``MomentumSGD``.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9, *, weight_decay: float = 0) -> None:
        super().__init__(lr=lr, momentum=momentum, weight_decay=weight_decay)


class NesterovAGRule(FusedRule):
    state_names = ("v",)
    _ranges = {"lr": NOT_NEGATIVE, "momentum": UP_TO_ONE}

    def update_core(self, param: Any) -> None:
        hp, v = self.hyperparam, self.state["v"]
        _kernels.nesterov_update(param.array, param._grad._array, v, hp.lr, hp.momentum)


class NesterovAG(FusedMethod, rule=NesterovAGRule):
    """Nesterov's accelerated gradient::

        v = momentum * v - lr * grad
        param += momentum**2 * v - (1 + momentum) * lr * grad

    The second line uses the new ``v``, so the steps differ from PyTorch's.
    """

    def __init__(self, lr: float = 0.01, momentum: float = 0.9, *, weight_decay: float = 0) -> None:
        super().__init__(lr=lr, momentum=momentum, weight_decay=weight_decay)
