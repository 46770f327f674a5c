"""More extensions, the snapshot writers, and the arguments that v1's extensions took."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nnkit import training
from nnkit._base.devices import HOST
from nnkit.compat._registry import patches, provides
from nnkit.core import Variable
from nnkit.core.reporter import DictSummary, report
from nnkit.serializers import save_hdf5, save_npz
from nnkit.serializers._saving import Gathered
from nnkit.training import Extension, Trainer, extensions, get_trigger
from nnkit.training.extensions.snapshots import save_by

_SIGMAS = (0.13, 2.28, 15.87, 50, 84.13, 97.72, 99.87)  # of a normal distribution, in percent


@provides("training.extensions.ParameterStatistics")
class ParameterStatistics(Extension):
    """Reports statistics of each parameter and gradient, averaged until ``trigger`` fires."""

    default_name = "parameter_statistics"
    priority = training.PRIORITY_WRITER
    report_key_template = "{prefix}{link_name}{param_name}/{attr_name}/{function_name}"
    default_statistics: dict[str, Callable[[Any], Any]] = {
        "mean": lambda x: x.mean(),
        "std": lambda x: x.std(),
        "min": lambda x: x.min(),
        "max": lambda x: x.max(),
        "zeros": lambda x: (x == 0).sum(),
        "percentile": lambda x: np.percentile(HOST.send(x), _SIGMAS),
    }

    def __init__(
        self,
        links: Any,
        statistics: Any = "default",
        report_params: bool = True,
        report_grads: bool = True,
        prefix: str | None = None,
        trigger: Any = (1, "epoch"),
        skip_nan_params: bool = False,
    ) -> None:
        self._links = links if isinstance(links, list | tuple) else (links,)
        chosen = self.default_statistics if statistics == "default" else statistics
        self._statistics = dict(chosen or {})
        self._attrs = ["data"] * bool(report_params) + ["grad"] * bool(report_grads)
        self._prefix, self._skip_nan_params = prefix, skip_nan_params
        self._trigger, self._summary = get_trigger(trigger), DictSummary()

    def register_statistics(self, name: str, function: Callable[[Any], Any]) -> None:
        self._statistics[name] = function

    def __call__(self, trainer: Trainer) -> None:
        for link in self._links:
            for path, param in link.namedparams():
                for attr in self._attrs:
                    if (array := getattr(param, attr)) is not None:
                        self._measure(array, link_name=link.name, param_name=path, attr_name=attr)
        if self._trigger(trainer):
            report(self._summary.compute_mean())
            self._summary = DictSummary()

    def _measure(self, array: Any, **names: str) -> None:
        prefix, flat = f"{self._prefix}/" if self._prefix else "", array.ravel()
        skip = self._skip_nan_params and bool((flat != flat).any())
        for name, function in self._statistics.items():
            key = self.report_key_template.format(prefix=prefix, function_name=name, **names)
            value: Any = np.nan if skip else function(flat)
            if getattr(value, "size", 1) > 1:
                self._summary.add({f"{key}/{i}": each for i, each in enumerate(value)})
            else:
                self._summary.add({key: value})


@provides("training.extensions.unchain_variables")
class unchain_variables(Extension):
    """Cuts the graphs of the reported variables, to free their memory."""

    priority = 0

    def __call__(self, trainer: Trainer) -> None:
        for value in trainer.observation.values():
            if isinstance(value, Variable):
                value.unchain_backward()


_WRITERS = "training.extensions.snapshot_writers"


@provides(f"{_WRITERS}.Writer")
class Writer:
    """The base of callables ``(filename, outdir, target)`` that write a dict of arrays."""

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")

    def finalize(self) -> None:
        """Is called when the run ends."""

    def save(self, filename: str, outdir: str, target: Any, savefun: Any, **kwds: Any) -> None:
        path = Path(outdir, filename)
        path.parent.mkdir(parents=True, exist_ok=True)
        if savefun in (save_npz, save_hdf5) and type(target) is dict:
            target = Gathered(target)
        save_by(functools.partial(savefun, **kwds), path, target)


@provides(*(f"{_WRITERS}.{kind}Writer" for kind in ("Simple", "Thread", "Process")))
class SimpleWriter(Writer):
    """Calls ``savefun(path, target, **kwds)``, and returns once the file is whole."""

    def __init__(self, savefun: Any = save_npz, **kwds: Any) -> None:
        self._savefun, self._kwds = savefun, kwds

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self.save(filename, outdir, target, self._savefun, **self._kwds)


@provides(f"{_WRITERS}.ThreadQueueWriter", f"{_WRITERS}.ProcessQueueWriter")
class _TaskWriter(Writer):
    """Hands each snapshot to ``task``, which is another writer."""

    def __init__(self, savefun: Any = save_npz, task: Any = None) -> None:
        self._task = SimpleWriter(savefun) if task is None else task

    def __call__(self, filename: str, outdir: str, target: Any) -> None:
        self._task(filename, outdir, target)


def _with_trigger(make: Callable[..., Extension]) -> Callable[..., Extension]:
    @functools.wraps(make)
    def wrapper(*args: Any, trigger: Any = None, **kwargs: Any) -> Extension:
        extension = make(*args, **kwargs)
        if trigger is not None:
            extension.trigger = trigger
        return extension

    return wrapper


provides("training.extensions.snapshot")(_with_trigger(extensions.snapshot))
provides("training.extensions.snapshot_object")(_with_trigger(extensions.snapshot_object))


@provides("training.make_extension")
def make_extension(*args: Any, invoke_before_training: bool = False, **kwargs: Any) -> Any:
    decorate = training.make_extension(*args, **kwargs)

    def decorate_and_mark(function: Any) -> Any:
        if invoke_before_training:
            function.invoke_before_training = True
        return decorate(function)

    return decorate_and_mark


@patches(Trainer, "extend")
def _extend(extend: Any) -> Any:
    @functools.wraps(extend)
    def wrapper(
        self: Trainer, extension: Any, *args: Any, invoke_before_training: Any = None, **kwargs: Any
    ) -> None:
        extend(self, extension, *args, **kwargs)
        if invoke_before_training is None:
            # Where ``initialize``, its successor, is written too, the attribute is a leftover.
            initialize = getattr(extension, "initialize", None)
            is_v1 = getattr(initialize, "__func__", initialize) in (None, Extension.initialize)
            invoke_before_training = is_v1 and getattr(extension, "invoke_before_training", False)
        entry: Any = next(reversed(self._extensions.values()))
        entry.invoke_before_training = invoke_before_training

    return wrapper


@patches(Trainer, "_initialize")
def _initialize(initialize: Any) -> Any:
    def wrapper(self: Trainer, entries: list[Any]) -> None:
        initialize(self, entries)
        with self.reporter.scope(self.observation):
            for entry in entries:  # unlike call_before_training, in a resumed run too
                if getattr(entry, "invoke_before_training", False):
                    entry.extension(self)

    return wrapper
