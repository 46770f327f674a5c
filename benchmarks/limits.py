"""Measures what the machine can do at most: multiply-adds, and bytes moved. Needs a C compiler."""

import ctypes
import functools
import math
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import nnkit.functions as F
from nnkit import _kernels

# Twelve chains hide the latency of two units. It returns the operations that it did.
_MULTIPLY_ADDS = """
#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX2__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float Vec __attribute__((vector_size(BYTES)));
volatile float seed = 0.5f, sink;

double multiply_adds(long rounds) {
    Vec factor = (Vec){0} + seed, sums[12];
    for (int i = 0; i < 12; i++) sums[i] = (Vec){0} + seed;
    for (long n = 0; n < rounds; n++)
        _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
    _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++)
        sink = sums[i][0] + sums[i][BYTES / 4 - 1];
    return 24.0 * rounds * BYTES / sizeof(float);
}
"""
_TRIES = 7


def _least_seconds(work) -> float:
    times = []
    for _ in range(_TRIES):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _multiply_adds() -> Callable[[int], float]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC", "-xc", "-"
        subprocess.run(["cc", *flags, "-o", library], input=_MULTIPLY_ADDS, text=True, check=True)
        function = ctypes.CDLL(str(library)).multiply_adds
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_double
    return function


@functools.cache
def flops_per_second() -> float:
    """The float32 rate of all threads, on registers alone."""
    function = _multiply_adds()
    shares = [10**7] * _kernels.get_num_threads()
    with ThreadPoolExecutor(len(shares)) as pool:
        flops = sum(pool.map(function, shares))
        return flops / _least_seconds(lambda: list(pool.map(function, shares)))


@functools.cache
def _copying_rate(size: int) -> float:
    source, target = np.ones((2, size // 8), np.float32)
    return size / _least_seconds(lambda: _kernels.assign(target, source))


def bytes_per_second(size: float) -> float:
    """The rate at which a copy reads and writes so many bytes in all, from the caches if it can."""
    return _copying_rate(1 << max(20, int(math.log2(size + 1))))


def forget() -> None:
    """Has the rates measured again. They follow the CPU's clock, which can move by a third."""
    flops_per_second.cache_clear()
    _copying_rate.cache_clear()


def bytes_read_per_second() -> float:
    """The rate at which all threads read main memory, each summing its part of 512 MB."""
    array = np.ones(1 << 27, np.float32)
    return array.nbytes / _least_seconds(lambda: F.sum(array))
