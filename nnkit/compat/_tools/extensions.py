"""More extensions, and the arguments that v1's extensions took."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit import training
from nnkit._base.devices import HOST
from nnkit.compat._registry import patches, provides
from nnkit.core import Variable
from nnkit.core.reporter import DictSummary, report
from nnkit.training import Extension, Trainer, extensions, get_trigger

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


def _with_old_arguments(make: Callable[..., Extension]) -> Callable[..., Extension]:
    @functools.wraps(make)
    def wrapper(*args: Any, trigger: Any = None, **kwargs: Any) -> Extension:
        if "num_retain" in kwargs:
            warnings.warn("num_retain is now n_retains.", DeprecationWarning, stacklevel=2)
            kwargs.setdefault("n_retains", kwargs.pop("num_retain"))
        if kwargs.get("n_retains", 1) <= 0:  # all of these keep every file
            kwargs["n_retains"] = -1
        extension = make(*args, **kwargs)
        if trigger is not None:
            extension.trigger = trigger
        return extension

    return wrapper


provides("training.extensions.snapshot")(_with_old_arguments(extensions.snapshot))
provides("training.extensions.snapshot_object")(_with_old_arguments(extensions.snapshot_object))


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
