"""The protocol by which an object saves and loads itself. ``nnkit.serializers`` has the formats.

One method serves both directions::

    def serialize(self, serializer):
        self.count = serializer("count", self.count)
        self.model.serialize(serializer["model"])
"""

from typing import Any, Self

__all__ = ["AbstractSerializer", "Deserializer", "Serializer"]


class AbstractSerializer:
    """A place in a tree of named values."""

    def __getitem__(self, key: str) -> Self:
        """Returns the serializer of the branch ``key``."""
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__.")

    def __call__(self, key: str, value: Any) -> Any:
        """Saves ``value`` and returns it, or returns the one that was saved under ``key``.

        A value is an array, a number, a string or None. An array is loaded in place. A number or
        a string comes back with the type of ``value``. For None, whatever was saved comes back.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define __call__.")


class Serializer(AbstractSerializer):
    """The base of the serializers that save."""

    def save(self, obj: Any) -> None:
        """Saves ``obj``, which has a ``serialize`` method."""
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    """The base of the serializers that load."""

    def load(self, obj: Any) -> None:
        """Loads into ``obj``, which has a ``serialize`` method."""
        obj.serialize(self)

    def __contains__(self, key: str) -> bool:
        """Tells whether a value was saved under ``key``, which older files may lack."""
        return True
