"""What updaters and evaluators do alike with their models, iterators and batches."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from nnkit._base.devices import Device, GpuDevice, get_device
from nnkit.core.reporter import Reporter
from nnkit.datasets.convert import Converter


def by_name(things: Any) -> dict[str, Any]:
    """One iterator, optimizer or model is called ``main``."""
    return things if isinstance(things, dict) else {"main": things}


def observe(reporter: Reporter, name: str, model: Any) -> None:
    """Lets a model report under ``name``, and each link in it under its path."""
    reporter.add_observer(name, model)
    reporter.add_observers(name, model.namedlinks(skipself=True))


def finalize_all(iterators: Iterable[Any]) -> None:
    with ExitStack() as stack:  # goes on after a failure
        for iterator in iterators:
            if hasattr(iterator, "finalize"):
                stack.callback(iterator.finalize)


def device_or_none(device: Any) -> Device | None:
    return None if device is None else get_device(device)


def convert(converter: Callable[..., Any], batch: Any, device: Any) -> Any:
    """A plain function gets the device as a number, which is -1 for the CPU."""
    if isinstance(device, Device) and not isinstance(converter, Converter):
        device = device.device.id if isinstance(device, GpuDevice) else -1
    return converter(batch, device)


def as_arguments(arrays: Any) -> tuple[tuple, dict[str, Any]]:
    if isinstance(arrays, dict):
        return (), arrays
    return arrays if isinstance(arrays, tuple) else (arrays,), {}
