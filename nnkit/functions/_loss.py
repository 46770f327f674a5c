"""What the losses share: checks on their arguments, and the last step to one number."""

import numpy as np

from nnkit.core.variable import Variable
from nnkit.functions._arguments import alike
from nnkit.functions._means import note_mean
from nnkit.functions._op import Operand, Variables
from nnkit.functions.array import with_dtype
from nnkit.functions.reduction import mean, sum


def same_shaped(op: str, **named: Operand) -> Variables:
    """``alike``, for arguments of one shape: (N, 1) against (N,) would compare all pairs."""
    variables = alike(op, **named)
    (first_name, first), *others = zip(named, variables)
    for name, x in others:
        check_shape(op, name, x, first_name, first)
    return variables


def check_shape(op: str, name: str, x: Variable, other_name: str, other: Variable) -> None:
    if x.shape != other.shape:
        advice = "They are compared elementwise, without broadcasting."
        if x.size == other.size:
            advice = f"Use {name}.reshape({other.shape})."
        raise ValueError(
            f"{op}: {name} has shape {x.shape}, but {other_name} has shape {other.shape}. {advice}"
        )


def reduced(losses: Variable, reduce: str, dtype: np.dtype) -> Variable:
    """Applies "sum", "mean" or "no", then gives the result ``dtype``. The mean of none is 0."""
    if reduce != "mean":
        return with_dtype(losses if reduce == "no" else sum(losses), dtype)
    y = with_dtype(mean(losses) if losses.size else sum(losses), dtype)
    return note_mean(y, losses._array.size, losses._array.shape)
