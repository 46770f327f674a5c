"""Iterators, which cut a data set into batches, epoch after epoch."""

from nnkit.iterators.multiprocess import MultiprocessIterator
from nnkit.iterators.multithread import MultithreadIterator
from nnkit.iterators.order_samplers import OrderSampler, ShuffleOrderSampler
from nnkit.iterators.serial import SerialIterator

__all__ = [
    "MultiprocessIterator",
    "MultithreadIterator",
    "OrderSampler",
    "SerialIterator",
    "ShuffleOrderSampler",
]
