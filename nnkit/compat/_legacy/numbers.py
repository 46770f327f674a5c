"""Results that Chainer gives where nnkit gives another, or refuses."""

import functools
import warnings
from typing import Any

from nnkit import functions, links
from nnkit.compat._legacy import function_classes  # noqa: F401 (it provides F.Accuracy)
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import ADDED, patches, provides
from nnkit.core import Variable
from nnkit.functions import ctc, normalization, regression_loss, sample_normalization
from nnkit.functions._op import Operand
from nnkit.functions.loss import accuracy_of_valid_labels


@provides("functions.accuracy")
def accuracy(y: Operand, t: Operand, ignore_label: int | None = None) -> Variable:
    """``F.accuracy`` in which any label that is no class counts as wrong, unless it is ignored."""
    return accuracy_of_valid_labels(y, t, ignore_label)


accuracy.__module__ = "chainer.functions"  # where pickle finds this very object
add(ADDED["functions.Accuracy"], _function=staticmethod(accuracy))


@method_of(links.Classifier)
def _accuracy(self: links.Classifier, y: Any, t: Any) -> Variable:
    return (accuracy if self.accfun is functions.accuracy else self.accfun)(y, t)


def _only_warning(check: Any) -> Any:
    @functools.wraps(check)
    def warn(*args: Any) -> None:
        try:
            check(*args)
        except ValueError as error:
            warnings.warn(str(error), stacklevel=1)  # so that it shows once

    return warn


# Programs train on a last batch of one example, or compare data with every part of a mixture.
patches(normalization, "check_count")(_only_warning)
patches(sample_normalization, "check_group_size")(_only_warning)
patches(regression_loss, "check_no_pairing")(_only_warning)
patches(ctc, "check_no_blank")(_only_warning)
