"""Links that are made of other links."""

from __future__ import annotations

from collections.abc import Iterator, MutableSequence
from typing import Any, Self

from nnkit.core.link import Link
from nnkit.core.sharing import note_change


class Chain(Link):
    """A link whose children are attributes, assigned inside ``init_scope``.

    Args:
        **links: Children to add.

    >>> class MLP(nnkit.Chain):
    ...     def __init__(self):
    ...         super().__init__()
    ...         with self.init_scope():
    ...             self.hidden = L.Linear(None, 16)
    ...             self.out = L.Linear(16, 2)
    ...
    ...     def forward(self, x):
    ...         return self.out(F.relu(self.hidden(x)))
    >>> MLP()(np.zeros((5, 3), np.float32)).shape
    (5, 2)
    """

    def __init__(self, **links: Link) -> None:
        super().__init__()
        self._children: set[str] = set()
        for name, link in links.items():
            self.add_link(name, link)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_child = self._within_init_scope and isinstance(value, Link)
        if is_child:
            self._check_unused(name)
        super().__setattr__(name, value)
        if is_child:
            value.name = name
            self._children.add(name)
            note_change()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._children.discard(name)
        note_change()

    def add_link(self, name: str, link: Link) -> None:
        """Registers a child, as assigning it inside ``init_scope`` does."""
        if not isinstance(link, Link):
            raise TypeError(
                f"{type(self).__name__}: {name} must be a Link, got {type(link).__name__}."
            )
        with self.init_scope():
            setattr(self, name, link)

    def children(self) -> Iterator[Link]:
        found = []
        for name in sorted(self._children):
            child = getattr(self, name)
            if isinstance(child, Link):  # it may have been replaced by a plain function
                found.append(child)
        return iter(found)

    def _named_children(self) -> list[tuple[str, Link]]:
        named = ((name, getattr(self, name)) for name in sorted(self._children))
        return [(name, child) for name, child in named if isinstance(child, Link)]

    def _sharing_copy(self) -> Self:
        twin = super()._sharing_copy()
        twin._children = set(self._children)
        return twin


class ChainList(Link, MutableSequence):
    """A link whose children form a list, and are named by their position.

    Args:
        *links: The first children.
    """

    def __init__(self, *links: Any) -> None:
        super().__init__()
        self._children: list[Link] = []
        self._replace(list(links))

    def _items(self) -> list[Any]:
        """The list that indexing and iteration see."""
        return self._children

    def _replace(self, items: list[Any]) -> None:
        """Makes ``items`` the content. Every change but ``_append`` comes through here."""
        for item in items:
            self._check_item(item)
        note_change()
        self._children = items
        for name, child in self._named_children():
            child.name = name

    def _append(self, item: Any) -> None:
        self._check_item(item)
        note_change()
        item.name = str(len(self._children))
        self._children.append(item)

    def _check_item(self, item: Any) -> None:
        if not isinstance(item, Link):
            raise TypeError(
                f"{type(self).__name__}: needs Links, got {type(item).__name__}. Unpack a list "
                f"with *, and use Sequential for plain functions."
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if self._within_init_scope and isinstance(value, Link):
            raise TypeError(
                f"{type(self).__name__}: a child cannot be the attribute {name}. Use append, or "
                f"derive from Chain."
            )
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self._items())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items())

    def __getitem__(self, index: int | slice) -> Any:
        return self._items()[index]

    def __setitem__(self, index: int | slice, value: Any) -> None:
        items = list(self)
        items[index] = value
        self._replace(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._replace(items)

    def insert(self, index: int, link: Any) -> None:
        """Inserts a child before ``index``."""
        if index >= len(self):
            self._append(link)
        else:
            self[index:index] = [link]

    def add_link(self, link: Link) -> None:
        """Appends a child."""
        self.append(link)

    def children(self) -> Iterator[Link]:
        return iter(self._children)

    def _named_children(self) -> list[tuple[str, Link]]:
        return [(str(i), child) for i, child in enumerate(self._children)]

    def _sharing_copy(self) -> Self:
        twin = super()._sharing_copy()
        twin._replace(list(self))
        return twin
