"""What the ``serialize`` methods of this package share."""

import json
from typing import Any

from nnkit.core.serializer import AbstractSerializer, Deserializer, parsed_json


def has(serializer: AbstractSerializer, key: str) -> bool:
    """False only while loading a file that lacks ``key``, as one of Chainer's may."""
    return not isinstance(serializer, Deserializer) or key in serializer


def serialize_part(serializer: AbstractSerializer, key: str, part: Any) -> None:
    """Saves or loads ``part``, unless it has no state, like a plain function."""
    if hasattr(part, "serialize"):
        part.serialize(serializer[key])


def serialize_float(serializer: AbstractSerializer, key: str, value: Any) -> float | None:
    """Saves or loads a number that may be None. An int would truncate the one that is loaded."""
    value = serializer(key, None if value is None else float(value))
    return None if value is None else float(value)


def serialize_json(serializer: AbstractSerializer, key: str, value: Any) -> Any:
    """Saves or loads lists and dicts. Floats come back with the same bits."""
    text = to_json(value)
    loaded = str(serializer(key, text))
    if loaded == text:
        return value
    if type(result := parsed_json(key, loaded)) is not type(expected := json.loads(text)):
        raise ValueError(f"The file is damaged: {key} does not hold a {type(expected).__name__}.")
    return result


def to_json(value: Any) -> str:
    return json.dumps(value, default=_as_plain)


def _as_plain(value: Any) -> Any:
    array = getattr(value, "array", value)
    if not hasattr(array, "tolist"):
        raise TypeError(f"A log holds numbers, strings, lists and dicts, got {value!r}.")
    return array.tolist()
