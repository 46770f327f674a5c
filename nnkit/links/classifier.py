"""A model together with its loss."""

from collections.abc import Callable
from typing import Any

from nnkit.core import Chain, Variable
from nnkit.core.reporter import report
from nnkit.functions.loss import (
    accuracy,
    accuracy_of_valid_labels,
    latest_loss,
    softmax_cross_entropy,
)

__all__ = ["Classifier"]


class Classifier(Chain):
    """Called on inputs and labels, it returns the loss, and reports that and the accuracy.

    Args:
        predictor: The link that turns the inputs into scores.
        lossfun: ``lossfun(y, t)`` gives the loss from the scores and the labels.
        accfun: ``accfun(y, t)`` gives the accuracy. ``F.accuracy`` leaves out the label that the
            loss ignored.
        label_key: The position, or the keyword, of the labels among the arguments of a call.

    Attributes:
        compute_accuracy: Set this to False if the labels are not classes.
        y: The scores of the last call.
        loss: Its loss.
        accuracy: Its accuracy, or None.

    >>> model = L.Classifier(L.Linear(3, 2, initialW=0))
    >>> loss = model(np.ones((2, 3), np.float32), np.array([0, 1]))
    >>> round(loss.item(), 3), model.accuracy.item()
    (0.693, 0.5)
    """

    compute_accuracy = True

    def __init__(
        self,
        predictor: Callable[..., Any],
        lossfun: Callable[..., Variable] = softmax_cross_entropy,
        accfun: Callable[..., Variable] = accuracy,
        label_key: int | str = -1,
    ) -> None:
        super().__init__()
        if not isinstance(label_key, int | str):
            raise TypeError(f"Classifier: label_key must be an int or a str, got {label_key!r}.")
        self.lossfun, self.accfun, self.label_key = lossfun, accfun, label_key
        self.y: Any = None
        self.loss: Variable | None = None
        self.accuracy: Variable | None = None
        with self.init_scope():
            self.predictor = predictor

    def forward(self, *args: Any, **kwargs: Any) -> Variable:
        """Returns the loss. All arguments but the labels go to the predictor."""
        inputs, key = list(args), self.label_key
        try:
            t = kwargs.pop(key) if isinstance(key, str) else inputs.pop(key)
        except LookupError:
            raise ValueError(
                f"Classifier: label_key is {key!r}, but the call has {len(args)} positional "
                f"arguments and the keywords {list(kwargs)}. Pass the labels too."
            ) from None
        self.y = self.loss = self.accuracy = None  # frees the last graph before the next is made
        self.y = self.predictor(*inputs, **kwargs)
        latest_loss.ignore_label, latest_loss.was_soft = -1, False
        self.loss = loss = self.lossfun(self.y, t)
        report({"loss": loss}, self)
        if self.compute_accuracy:
            self.accuracy = self._accuracy(self.y, t)
            report({"accuracy": self.accuracy}, self)
        return loss

    def _accuracy(self, y: Any, t: Any) -> Variable:
        if self.accfun is not accuracy or latest_loss.was_soft:
            return self.accfun(y, t)
        return accuracy_of_valid_labels(y, t, latest_loss.ignore_label)  # the loss checked them
