"""The gradient of a batch that is too large for one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sized
from contextlib import nullcontext, suppress
from typing import Any

from nnkit._base.arrays import array_module
from nnkit._base.devices import on_device_of
from nnkit.core import Variable
from nnkit.core.reporter import get_current_reporter
from nnkit.core.statistics import as_float64, is_number
from nnkit.core.variable import wrap
from nnkit.functions._means import Ledger, open_ledger
from nnkit.optimizers.hooks import scale_gradients
from nnkit.training._parts import as_arguments


def accumulate_gradients(
    optimizer: Any, lossfun: Callable[..., Variable], batches: Iterable[Any]
) -> Variable:
    """Gives the model the gradients of one large batch, from its parts. Then call ``update()``.

    It clears the old gradients, applies the optimizer's loss scale, and holds one part's graph at a
    time. A part counts by its labels, without the ignored ones, if its loss is made of those of
    ``nnkit.functions``; and else by its examples. What the model reports is averaged likewise.

    Args:
        optimizer: The optimizer, after its ``setup``.
        lossfun: Returns a part's mean loss.
        batches: The arguments of ``lossfun`` for each part: an array, a tuple or a dict.

    Returns:
        The whole batch's loss, without a graph.

    >>> model = L.Classifier(L.Linear(3, 2))
    >>> optimizer = nnkit.optimizers.SGD().setup(model)
    >>> x, t = np.ones((10, 3), np.float32), np.zeros(10, np.int32)
    >>> parts = [(x[:8], t[:8]), (x[8:], t[8:])]
    >>> loss = nnkit.training.accumulate_gradients(optimizer, model, parts)
    >>> optimizer.update()
    """
    if getattr(optimizer, "target", None) is None:
        raise ValueError(
            f"accumulate_gradients: needs an optimizer whose setup(model) was called first, got "
            f"{type(optimizer).__name__}."
        )
    parts = list(batches)
    if not parts:
        raise ValueError("accumulate_gradients: there is no batch. Pass one or more.")
    return accumulate(optimizer, lossfun, parts, list(map(_size_of, parts)))


def _size_of(part: Any) -> int:
    args, kwargs = as_arguments(part)
    for value in *args, *kwargs.values():
        if isinstance(value, Sized) and getattr(value, "ndim", 1) > 0:
            return len(value)
    raise TypeError(
        f"accumulate_gradients: a batch must be an array, or a tuple or dict with one, whose "
        f"length counts its examples, got {type(part).__name__}."
    )


def accumulate(
    optimizer: Any, lossfun: Callable[..., Variable], parts: Iterable[Any], sizes: list[int]
) -> Variable:
    """``accumulate_gradients``, for parts that are made as they are needed."""
    reporter, mean_loss, reports, expected = None, _Mean(), _Reports(), None
    with suppress(IndexError):
        reporter = get_current_reporter()
    optimizer.target.cleargrads()
    for part, size in zip(parts, sizes, strict=True):
        args, kwargs = as_arguments(part)
        observation: dict[str, Any] = {}
        loss: Any = None  # frees the last graph before the next is made
        with reporter.scope(observation) if reporter else nullcontext(), open_ledger() as ledger:
            loss = lossfun(*args, **kwargs)
        optimizer._check_loss(loss)
        if loss.size != 1:
            raise ValueError(
                f"accumulate_gradients: the loss must be one number, got shape {loss.shape}. "
                f"Reduce it with F.mean."
            )
        reports.add(observation, ledger, size)
        with on_device_of(loss._array):  # the counts stay there: reading one would wait for a GPU
            xp = array_module(loss._array)
            mean_loss.add(loss.reshape(()), weight := _weight_of(loss, ledger, size))
            if expected is None:  # the total is known only at the end, but float16 needs its scale
                expected = xp.maximum(weight, max(size, 1)) * (sum(sizes) / max(size, 1))
            optimizer._add_gradients(loss * xp.asarray(weight / expected, loss.dtype))
    params = optimizer._take_params()
    if not hasattr(optimizer, "communicator"):  # one rank alone may have nothing to learn from
        optimizer._check_trained_by(loss, params)
    with on_device_of(loss._array):
        factor = xp.asarray(expected / xp.maximum(mean_loss.weight, 1))
    scale_gradients([param for param in params if param._grad is not None], factor)
    if reporter is not None:
        reporter.observation.update(reports.joined())
    return mean_loss.result()


def _weight_of(value: Any, ledger: Ledger, size: int) -> Any:
    terms = ledger.terms(value)
    return sum(as_float64("weight", term.labels) for term in terms) if terms else size


class _Mean:
    """A weighted mean that stays on its device. Of Variables it is a Variable, of their dtype."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.weight: Any = 0.0
        self.dtype: Any = None

    def add(self, value: Any, weight: Any) -> None:
        self.dtype = value.dtype if isinstance(value, Variable) else None
        value = as_float64("value", value)
        with on_device_of(value):
            self.total, self.weight = self.total + weight * value, self.weight + weight

    def result(self) -> Any:
        with on_device_of(self.total):
            mean = self.total / (self.weight + (self.weight == 0))
            if self.dtype is None:
                return mean
            return wrap(array_module(mean).asarray(mean, self.dtype), None, False)


class _Reports:
    """What the parts have reported: the means of numbers, and the latest of anything else."""

    def __init__(self) -> None:
        self.latest: dict[str, Any] = {}
        self.means: dict[str, _Mean] = defaultdict(_Mean)

    def add(self, observation: dict[str, Any], ledger: Ledger, size: int) -> None:
        self.latest |= observation
        for key, value in observation.items():
            if isinstance(value, tuple) and len(value) == 2 and all(map(is_number, value)):
                self.means[key].add(value[0], as_float64("weight", value[1]))
            elif is_number(value) and getattr(value, "creator", None) is None:
                with on_device_of(getattr(value, "_array", value)):
                    self.means[key].add(value, _weight_of(value, ledger, size))

    def joined(self) -> dict[str, Any]:
        return self.latest | {
            key: (mean.result(), mean.weight) if type(self.latest[key]) is tuple else mean.result()
            for key, mean in self.means.items()
        }
