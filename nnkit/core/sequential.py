"""A model that is a straight line of layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

from nnkit.core.containers import ChainList
from nnkit.core.link import Link
from nnkit.core.serializer import AbstractSerializer


class Sequential(ChainList):
    """A list of links and plain functions, each called on the result of the one before.

    A result that is a tuple is unpacked into arguments. Indexes count all layers; the paths of
    parameters count only the links.

    >>> model = nnkit.Sequential(L.Linear(3, 8), F.relu, L.Linear(8, 2))
    >>> [path for path, _ in model.namedparams()]
    ['/0/W', '/0/b', '/1/W', '/1/b']
    """

    _was_rearranged = False  # Chainer's files may then hold the links in any order

    def __init__(self, *layers: Callable[..., Any]) -> None:
        super().__init__(*layers)

    def _items(self) -> list[Any]:
        return self._layers

    def _check_item(self, item: Any) -> None:
        if not callable(item):
            raise TypeError(
                f"Sequential: a layer must be a link or a function, got {type(item).__name__}. "
                f"Unpack a list with *."
            )

    def _append(self, item: Any) -> None:
        if isinstance(item, Link):
            super()._append(item)
        else:
            self._check_item(item)
        self._layers.append(item)

    def _replace(self, items: list[Any]) -> None:
        for layer in items:
            self._check_item(layer)
        before = self.__dict__.get("_layers", [])
        self._was_rearranged |= any(old is not new for old, new in zip(before, items))
        self._layers = items
        super()._replace([layer for layer in items if isinstance(layer, Link)])

    def _sharing_copy(self) -> Self:
        twin = super()._sharing_copy()
        twin._was_rearranged = self._was_rearranged
        return twin

    def _saved_children(self, serializer: AbstractSerializer) -> list[tuple[str, Link]]:
        """Files of other origins number the links in other orders, which their readers know."""
        if not isinstance(serializer, AbstractSerializer):
            return self._named_children()
        return list(zip(map(str, serializer._numbers_of(self)), self._children))

    def forward(self, *x: Any) -> Any:
        """Calls the layers in turn."""
        if not self._layers:
            raise RuntimeError("Sequential has no layers to call.")
        result: Any = x
        for layer in self._layers:
            result = layer(*result) if isinstance(result, tuple) else layer(result)
        return result

    def __add__(self, other: Sequential) -> Sequential:
        if not isinstance(other, Sequential):
            return NotImplemented
        return Sequential(*self, *other)

    def count_by_layer_type(self, type_name: str) -> int:
        """Counts the links of the class, or the functions, named ``type_name``."""
        return sum(_type_name(layer) == type_name for layer in self)

    def remove_by_layer_type(self, type_name: str) -> None:
        """Removes the layers that ``count_by_layer_type`` counts."""
        self._replace([layer for layer in self if _type_name(layer) != type_name])

    def flatten(self) -> Sequential:
        """Returns the same layers with nested Sequentials spliced in."""
        flat = Sequential()
        for layer in self:
            flat.extend(layer.flatten() if isinstance(layer, Sequential) else [layer])
        return flat

    def _printed_parts(self) -> Sequence[tuple[Any, Any]]:
        return [
            (i, layer if isinstance(layer, Link) else _type_name(layer))
            for i, layer in enumerate(self)
        ]


def _type_name(layer: Any) -> str:
    return getattr(layer, "__name__", type(layer).__name__)
