"""Measures a model on data that it is not trained on."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import closing
from typing import Any

from nnkit._base.configuration import using_config
from nnkit.core import no_backprop_mode
from nnkit.core.reporter import DictSummary, Reporter, report, report_scope
from nnkit.core.statistics import is_number
from nnkit.datasets.convert import concat_examples
from nnkit.functions._means import joined, open_ledger
from nnkit.training._parts import (
    as_arguments,
    by_name,
    convert,
    device_or_none,
    finalize_all,
    observe,
)
from nnkit.training.extension import PRIORITY_WRITER, Extension
from nnkit.training.extensions.progress_bar import Bar
from nnkit.training.trainer import Trainer


class Evaluator(Extension):
    """Reports the mean, over all examples, of what a model reports, as ``validation/main/...``.

    It makes one pass with ``config.train`` off and no graph. A repeating iterator is cut off at
    the end of its first epoch. A subclass may override ``evaluate``. Calling it without a trainer
    returns the means.

    The losses and accuracies of ``nnkit.functions`` are averaged over all labels that count, as
    in a single batch, and so are their sums and multiples. A value that is reported as a pair,
    ``(value, weight)``, has that weight. Any other is weighted by the size of its batch.

    Args:
        iterator: An iterator, or a dict of them, of which ``main`` is used.
        target: A link, or a dict of them, of which ``main`` is called.
        converter: As for ``StandardUpdater``.
        device: Where the batches are sent.
        eval_hook: Is called with the evaluator before each pass.
        eval_func: Is called in place of the main link.
        progress_bar: Whether to count the batches, on a terminal.
    """

    trigger: Any = (1, "epoch")
    default_name = "validation"
    priority = PRIORITY_WRITER
    _progress_bar = False

    def __init__(
        self,
        iterator: Any,
        target: Any,
        converter: Callable[..., Any] = concat_examples,
        device: Any = None,
        eval_hook: Callable[["Evaluator"], None] | None = None,
        eval_func: Callable[..., Any] | None = None,
        *,
        progress_bar: bool = False,
    ) -> None:
        self._iterators, self._targets = by_name(iterator), by_name(target)
        self.converter, self.device = converter, device_or_none(device)
        self.eval_hook, self.eval_func = eval_hook, eval_func
        self._progress_bar = progress_bar

    def get_iterator(self, name: str) -> Any:
        """Returns the iterator called ``name``."""
        return self._iterators[name]

    def get_all_iterators(self) -> dict[str, Any]:
        """Returns the iterators by name."""
        return dict(self._iterators)

    def get_target(self, name: str) -> Any:
        """Returns the link called ``name``."""
        return self._targets[name]

    def get_all_targets(self) -> dict[str, Any]:
        """Returns the links by name."""
        return dict(self._targets)

    def __call__(self, trainer: Trainer | None = None) -> dict[str, Any]:
        reporter, prefix = Reporter(), "" if self.name is None else f"{self.name}/"
        for name, target in self._targets.items():
            observe(reporter, prefix + name, target)
        with reporter, using_config("train", False):
            result = self.evaluate()
        report(result)
        return result

    def evaluate(self) -> dict[str, Any]:
        """Makes one pass, and returns the mean of each reported number."""
        if self.eval_hook is not None:
            self.eval_hook(self)
        batches: Any = _one_epoch(self._iterators["main"])
        if self._progress_bar:
            batches = Bar(iterable=batches, desc=self.name, unit=" batches")
        with closing(batches):
            return joined(self._summarize(map(self._observe, batches)).compute_mean())

    def _observe(self, batch: Any) -> dict[Any, Any]:
        """Returns what one batch reports, as pairs of a value and its weight."""
        function = self._targets["main"] if self.eval_func is None else self.eval_func
        size = len(batch) if isinstance(batch, Sized) else 1
        observation: dict[str, Any] = {}
        with report_scope(observation), no_backprop_mode(), open_ledger() as ledger:
            args, kwargs = as_arguments(convert(self.converter, batch, self.device))
            function(*args, **kwargs)
        pairs: dict[Any, Any] = {}
        for key, value in observation.items():
            pairs[key] = value if isinstance(value, tuple) else (value, size)
            if is_number(value):
                pairs |= ledger.parts(key, value, size)
        return pairs

    def _summarize(self, observations: Iterable[dict[str, Any]]) -> DictSummary:
        """Sums the values and the weights. Several processes merge theirs here."""
        summary = DictSummary()
        for observation in observations:
            summary.add(observation)
        return summary

    def finalize(self) -> None:
        """Stops the iterators' workers."""
        finalize_all(self._iterators.values())


def _one_epoch(iterator: Any) -> Iterator[Any]:
    """Yields batches from the start, in which each example comes once."""
    if hasattr(iterator, "reset"):
        iterator.reset()
    elif isinstance(iterator, Sized) or hasattr(iterator, "finalize") or hasattr(iterator, "epoch"):
        iterator = copy.copy(iterator)
    else:
        raise TypeError(
            f"Evaluator: a {type(iterator).__name__} cannot be started again, and may never end. "
            f"Pass an iterator that has reset(), such as SerialIterator, or a list of batches."
        )
    repeats, seen = getattr(iterator, "repeat", getattr(iterator, "_repeat", True)), 0
    for batch in iterator:
        if repeats and getattr(iterator, "is_new_epoch", False):
            if hasattr(iterator, "current_position"):
                # The batch runs on into the next epoch, or even through several.
                size = (seen + len(batch) - iterator.current_position) // max(iterator.epoch, 1)
                batch = batch[: size - seen] if size > seen else batch
            yield batch
            return
        seen += len(batch) if isinstance(batch, Sized) else 1
        yield batch
