"""Stochastic gradient descent."""

from nnkit import _kernels
from nnkit.core import Parameter
from nnkit.optimizer import (
    GradientMethod,
    Hyperparameter,
    HyperparameterProxy,
    UpdateRule,
    _set_hyperparams,
)


class SGDRule(UpdateRule):
    """The rule of ``SGD``."""

    def __init__(
        self, parent_hyperparam: Hyperparameter | None = None, lr: float | None = None
    ) -> None:
        super().__init__(parent_hyperparam or SGD().hyperparam)
        _set_hyperparams(self, lr=lr)

    def update_core(self, param: Parameter) -> None:
        _kernels.sgd_update(param._array, param.grad, self.hyperparam.lr)


class SGD(GradientMethod):
    """Stochastic gradient descent: ``param -= lr * grad``.

    >>> model = L.Linear(1, 1, initialW=1.0)
    >>> optimizer = nnkit.optimizers.SGD(lr=0.25).setup(model)
    >>> optimizer.update(lambda x: F.sum(model(x)), np.ones((1, 1), np.float32))
    >>> model.W.array
    array([[0.75]], dtype=float32)
    """

    lr = HyperparameterProxy("lr")

    def __init__(self, lr: float = 0.01) -> None:
        super().__init__()
        _set_hyperparams(self, lr=lr)

    def create_update_rule(self) -> UpdateRule:
        return SGDRule(self.hyperparam)
