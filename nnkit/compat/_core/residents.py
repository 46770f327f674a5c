"""``DeviceResident``: an object that shows its arrays to a visitor, and so can be moved."""

import abc
from typing import Any, Self

from nnkit._base.arrays import Array
from nnkit._base.devices import HOST, Device, get_device, get_gpu, is_numeric_array
from nnkit.compat._core.backends import OTHER_BACK_ENDS
from nnkit.compat._deprecation import deprecated
from nnkit.compat._legacy import links
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Link, Variable


@provides("device_resident.DeviceResidentsVisitor")
class DeviceResidentsVisitor:
    """Is shown each resident, each variable, and each array, which it may replace."""

    def visit_device_resident(self, device_resident: Any) -> None:
        raise NotImplementedError

    def visit_variable(self, param: Variable) -> None:
        raise NotImplementedError

    def visit_array(self, arr: Array) -> Array:
        raise NotImplementedError


class _Mover(DeviceResidentsVisitor):
    def __init__(self, device: Device) -> None:
        self.device = device

    def visit_device_resident(self, device_resident: Any) -> None:
        if not isinstance(device_resident, Link):
            device_resident._device = self.device
        elif device_resident.device != self.device:
            device_resident.to_device(self.device)

    def visit_variable(self, param: Variable) -> None:
        param.to_device(self.device)

    def visit_array(self, arr: Array) -> Array:
        return self.device.send(arr)


@provides("DeviceResident", "device_resident.DeviceResident")
class DeviceResident(abc.ABC):  # noqa: B024 (only so that links can count as residents)
    """A subclass extends ``device_resident_accept`` to show what it holds."""

    _device: Device = HOST

    @property
    def device(self) -> Device:
        return self._device

    @property
    def xp(self) -> Any:
        return self.device.xp

    def device_resident_accept(self, visitor: DeviceResidentsVisitor) -> None:
        visitor.visit_device_resident(self)

    def to_device(self, device: Any) -> Self:
        self.device_resident_accept(_Mover(get_device(device)))
        return self

    @deprecated("to_device")
    def to_cpu(self) -> Self:
        return self.to_device(HOST)

    @deprecated("to_device")
    def to_gpu(self, device: Any = None) -> Self:
        return self.to_device(get_gpu("to_gpu", device))


DeviceResident.register(Link)
for _class in DeviceResident, Link:
    add(_class, **OTHER_BACK_ENDS, from_chx=lambda self: self)
patches(Link, "to_cpu")(deprecated("to_device"))
patches(Link, "to_gpu")(deprecated("to_device"))


@method_of(Link)
def device_resident_accept(self: Link, visitor: DeviceResidentsVisitor) -> None:
    visitor.visit_device_resident(self)
    for _, param in self._own_params():
        visitor.visit_variable(param)
    for name in sorted(self._persistent):
        if is_numeric_array(value := getattr(self, name)):
            setattr(self, name, visitor.visit_array(value))
    for child in self.children():
        child.device_resident_accept(visitor)  # type: ignore[attr-defined]


@patches(links, "_move")
def _visiting_what_links_hide(original: Any) -> Any:
    def _move(link: Any, device: Device) -> Link:
        original(link, device)
        if any(type(x).device_resident_accept is not device_resident_accept for x in link.links()):
            link.device_resident_accept(_Mover(device))
        return link

    return _move
