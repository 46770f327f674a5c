"""What programs see when they use the serializer classes themselves."""

import copy
from typing import Any

import numpy as np

from nnkit.compat._members import add
from nnkit.compat._registry import patches, provides
from nnkit.serializers import (
    DictionarySerializer,
    HDF5Deserializer,
    HDF5Serializer,
    NpzDeserializer,
    npz,
)
from nnkit.serializers._loading import Loader
from nnkit.serializers._saving import Gathered


@provides("serializers.npz.serialize")
def serialize(obj: Any) -> dict[str, np.ndarray]:
    (saver := DictionarySerializer()).save(obj)
    return saver.target


@patches(npz, "npz_arrays_of")
def _also_of_arrays(arrays_of: Any) -> Any:
    """``save_npz`` takes what ``serialize`` returns."""

    def wrapper(obj: Any) -> dict[str, np.ndarray]:
        is_flat = isinstance(obj, dict) and not any(
            hasattr(value, "serialize") or isinstance(value, dict) for value in obj.values()
        )
        return arrays_of(Gathered(obj) if is_flat else obj)

    return wrapper


class _FileDeserializer(NpzDeserializer):
    """What ``load_npz`` hands to ``serialize``, which may ask for its class or its arrays."""

    def __init__(self, *args: Any) -> None:
        Loader.__init__(self, *args)

    @property
    def npz(self) -> dict[str, Any]:  # type: ignore[override]
        return {key: stored and stored.read() for key, stored in self._contents.items()}


add(npz, Loader=_FileDeserializer)


@patches(HDF5Serializer, "__getitem__")
def _saving_into_a_group(original: Any) -> Any:
    def __getitem__(self: HDF5Serializer, key: str) -> HDF5Serializer:
        branch = copy.copy(self)
        branch.group = self.group.require_group(key.strip("/") or ".")
        return branch

    return __getitem__


@patches(HDF5Deserializer, "__getitem__")
def _loading_from_a_group(original: Any) -> Any:
    def __getitem__(self: HDF5Deserializer, key: str) -> HDF5Deserializer:
        branch = original(self, key)
        branch.group = None if self.group is None else self.group.get(key.strip("/") or ".")
        return branch

    return __getitem__
