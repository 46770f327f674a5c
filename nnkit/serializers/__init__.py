"""Saves and loads links, optimizers, iterators and whole trainers, and reads Chainer's files."""

from nnkit.serializers._random_state import GlobalRandomState
from nnkit.serializers._saving import DictionarySerializer
from nnkit.serializers.hdf5 import HDF5Deserializer, HDF5Serializer, load_hdf5, save_hdf5
from nnkit.serializers.npz import NpzDeserializer, load_npz, save_npz
from nnkit.serializers.safetensors import LoadReport, load_safetensors, save_safetensors

__all__ = [
    "DictionarySerializer",
    "GlobalRandomState",
    "HDF5Deserializer",
    "HDF5Serializer",
    "LoadReport",
    "NpzDeserializer",
    "load_hdf5",
    "load_npz",
    "load_safetensors",
    "save_hdf5",
    "save_npz",
    "save_safetensors",
]
