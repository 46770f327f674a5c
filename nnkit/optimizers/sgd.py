"""Stochastic gradient descent."""

from typing import Any

from nnkit import _kernels
from nnkit.optimizers._fused import FusedMethod, FusedRule
from nnkit.optimizers._settings import NOT_NEGATIVE


class SGDRule(FusedRule):
    _ranges = {"lr": NOT_NEGATIVE}

    def update_core(self, param: Any) -> None:
        _kernels.sgd_update(param.array, param._grad._array, self.hyperparam.lr)


class SGD(FusedMethod, rule=SGDRule):
    """Stochastic gradient descent: ``param -= lr * grad``.

    >>> model = L.Linear(1, 1, initialW=1.0)
    >>> optimizer = nnkit.optimizers.SGD(lr=0.25).setup(model)
    >>> optimizer.update(lambda x: F.sum(model(x)), np.ones((1, 1), np.float32))
    >>> model.W.array
    array([[0.75]], dtype=float32)
    """

    def __init__(self, lr: float = 0.01, *, weight_decay: float = 0) -> None:
        super().__init__(lr=lr, weight_decay=weight_decay)
