"""Gradient descent with momentum."""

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


class MomentumSGDRule(UpdateRule):
    """The rule of ``MomentumSGD``. Its state is the velocity ``v``."""

    def __init__(
        self,
        parent_hyperparam: Hyperparameter | None = None,
        lr: float | None = None,
        momentum: float | None = None,
    ) -> None:
        super().__init__(parent_hyperparam or MomentumSGD().hyperparam)
        _set_hyperparams(self, lr=lr, momentum=momentum)

    def init_state(self, param: Parameter) -> None:
        self.state["v"] = _zero_state(param)

    def update_core(self, param: Parameter) -> None:
        hp = self.hyperparam
        _kernels.momentum_update(param._array, param.grad, self.state["v"], hp.lr, hp.momentum)


class MomentumSGD(GradientMethod):
    """Gradient descent with momentum::

        v = momentum * v - lr * grad
        param += v

    Unlike PyTorch's, the velocity includes ``lr``, so a change of ``lr`` takes hold gradually.
    """

    lr = HyperparameterProxy("lr")
    momentum = HyperparameterProxy("momentum")

    def __init__(self, lr: float = 0.01, momentum: float = 0.9) -> None:
        super().__init__()
        _set_hyperparams(self, lr=lr, momentum=momentum)

    def create_update_rule(self) -> UpdateRule:
        return MomentumSGDRule(self.hyperparam)
