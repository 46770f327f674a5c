"""``FunctionSet``, and what old programs expect of every link."""

import inspect
import warnings
from typing import Any, Self

from nnkit._base.arrays import Array
from nnkit._base.devices import HOST, Device, copyto, get_device, get_gpu
from nnkit.compat._members import Computed, add, method_of
from nnkit.compat._registry import provides
from nnkit.core import Chain, Link, Variable
from nnkit.core.transfer import move_to


@provides("FunctionSet")
class FunctionSet(Chain):
    """Chainer's first container: any link that is assigned to it becomes a child."""

    def __init__(self, **members: Any) -> None:
        super().__init__()
        for name, member in members.items():
            setattr(self, name, member)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Link) and not self.within_init_scope:
            self.__dict__.pop(name, None)
            self.add_link(name, value)
        else:
            super().__setattr__(name, value)

    def collect_parameters(self) -> Self:
        """Returns what an optimizer's ``setup`` takes."""
        return self

    def copy_parameters_from(self, arrays: Any) -> None:
        """Copies values that are in the order of ``parameters``."""
        for param, array in self._paired_with(arrays):
            copyto(param.array, array)

    @property
    def parameters(self) -> tuple[Array, ...]:
        """The arrays of all parameters."""
        return tuple(param.array for param in self.params())

    @parameters.setter
    def parameters(self, arrays: Any) -> None:
        for param, array in self._paired_with(arrays):
            param.array = array

    @property
    def gradients(self) -> tuple[Array, ...]:
        """Their gradients."""
        return tuple(param.grad for param in self.params())

    @gradients.setter
    def gradients(self, arrays: Any) -> None:
        for param, array in self._paired_with(arrays):
            param.grad = array

    def _paired_with(self, arrays: Any) -> list[tuple[Any, Array]]:
        params, arrays = list(self.params()), list(arrays)
        needed, given = [param.shape for param in params], [array.shape for array in arrays]
        if needed != given:
            raise ValueError(f"FunctionSet: needs arrays of shapes {needed}, got {given}.")
        return list(zip(params, arrays))


def _gpu_number(device: Any) -> int | None:
    return None if device == HOST else device.device.id


def _has_uninitialized_params(link: Any) -> bool:
    promised = any(name not in vars(link) for name in link._promised_params)
    return promised or any(param.array is None for _, param in link._own_params())


add(
    Link,
    _cpu=Computed(lambda link: link.device == HOST),
    _device_id=Computed(lambda link: _gpu_number(link.device)),
    _promised_params=(),
    _is_moving=False,
    has_uninitialized_params=Computed(_has_uninitialized_params),
)


@method_of(Link)
def add_uninitialized_param(self: Any, name: str) -> None:
    """Announces a parameter that ``add_param`` will make once its shape is known."""
    self._check_unused(name)
    self._promised_params = (*self._promised_params, name)


@method_of(Link)
def _may_stand_in(self: Link, name: str, value: Any) -> bool:
    if type(value) is Variable and value._is_handmade:
        warnings.warn(
            f"{type(self).__name__}.{name} is now a plain Variable, which Chainer 1 trained but "
            f"nnkit does not. For that, assign to .{name}.data.",
            stacklevel=3,
        )
    return isinstance(value, Variable)


# A link with arrays of its own overrides these three, and counts on its parent to call them.


@method_of(Link)
def to_cpu(self: Link) -> Link:
    return _move(self, HOST)


@method_of(Link)
def to_gpu(self: Link, device: Any = None) -> Link:
    return _move(self, get_gpu("to_gpu", device))


@method_of(Link)
def to_device(self: Link, device: Any) -> Link:
    device = get_device(device)
    return self if _call_override(self, device) else _move(self, device)


def _move(link: Link, device: Device) -> Link:
    move_to(device, link)
    _call_overrides_under(link, device)
    return link


def _call_overrides_under(link: Link, device: Device) -> None:
    for child in link.children():
        if type(child).to_device is not Link.to_device:
            child.to_device(device)
        elif not _call_override(child, device):
            _call_overrides_under(child, device)


def _call_override(link: Any, device: Device) -> bool:
    """Calls the link's own ``to_cpu`` or ``to_gpu``, and tells whether it has one."""
    name = "to_cpu" if device == HOST else "to_gpu"
    if link._is_moving or getattr(type(link), name) is getattr(Link, name):
        return False
    method = getattr(link, name)
    takes_number = device != HOST and inspect.signature(method).parameters
    link._is_moving = True  # the override may itself call to_device
    try:
        with device.create_context():
            method(*([_gpu_number(device)] if takes_number else []))
    finally:
        link._is_moving = False
    return True
