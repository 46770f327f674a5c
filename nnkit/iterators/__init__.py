"""Iterators, which cut a data set into batches, epoch after epoch."""

from nnkit.iterators.order_samplers import OrderSampler, ShuffleOrderSampler
from nnkit.iterators.serial import SerialIterator

__all__ = ["OrderSampler", "SerialIterator", "ShuffleOrderSampler"]
