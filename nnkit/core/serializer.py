"""The protocol by which an object saves and loads itself. ``nnkit.serializers`` has the formats."""

from typing import Any, Self

import numpy as np

__all__ = ["AbstractSerializer", "Deserializer", "Serializer"]

# Says under which keys a Sequential's links are, where no format version does.
NUMBERS_KEY = "_numbers"
NOTE_KEY = "_note"  # text that a link need not save, and that is no tensor in a safetensors file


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

    def _numbers_of(self, sequential: Any) -> list[int]:
        """Returns the key of each link of a Sequential that is saved or loaded here."""
        return list(range(len(sequential._children)))


class Serializer(AbstractSerializer):
    """The base of the serializers that save."""

    _has_version = False  # whether what it saves is marked as being in nnkit's format

    def save(self, obj: Any) -> None:
        """Saves ``obj``, which has a ``serialize`` method."""
        obj.serialize(self)

    def _numbers_of(self, sequential: Any) -> list[int]:
        numbers = super()._numbers_of(sequential)
        if not self._has_version:
            self(NUMBERS_KEY, np.array(numbers, np.int32))
        return numbers


class Deserializer(AbstractSerializer):
    """The base of the serializers that load."""

    _is_undoing = False  # whether it hands an object its own values back, after a failed load

    def load(self, obj: Any) -> None:
        """Loads into ``obj``, which has a ``serialize`` method."""
        obj.serialize(self)

    def __contains__(self, key: str) -> bool:
        """Tells whether a value was saved under ``key``, which older files may lack."""
        return True

    def _refuse(self, key: str, reason: str) -> None:
        """Fails the load, now or once all faults are known. ``reason`` follows the key."""
        raise ValueError(f"{key} {reason}.")

    def _note_place(self, key: str, array: Any) -> None:
        """Learns that ``array`` holds the value of ``key``, which no later key may change."""

    def _numbers_of(self, sequential: Any) -> list[int]:
        numbers = super()._numbers_of(sequential)
        saved = np.ravel(self(NUMBERS_KEY, None)).tolist() if NUMBERS_KEY in self else []
        if not is_numbering(saved):
            raise ValueError(f"Sequential: the file is damaged. It numbers the links {saved}.")
        return [*map(int, saved), *numbers[len(saved) :]]


def is_numbering(numbers: list) -> bool:
    return set(numbers) == set(range(len(numbers)))


def parsed_json(key: str, text: str) -> Any:
    """Returns the value that a loaded string holds."""
    import json  # here, to keep `import nnkit` quick

    try:
        return json.loads(text)
    except ValueError as error:  # not only JSONDecodeError: an integer may be too long
        raise ValueError(f"The file is damaged: {key} does not hold JSON.") from error


def converted_to(dtype: np.dtype, array: np.ndarray) -> np.ndarray | None:
    """Returns a loaded array as ``dtype``, or None if more than rounding would be lost."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind != "c":
        return None
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
    kept = np.isfinite(result) == np.isfinite(array) if dtype.kind in "fc" else result == array
    return result if np.all(kept) else None
