"""Losses that avoid a softmax over a large vocabulary."""

import heapq
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import Array
from nnkit._base.configuration import config
from nnkit._base.devices import device_of, get_device, using_device
from nnkit._base.numbers import choice
from nnkit.compat._functions.losses import black_out
from nnkit.compat._registry import provides
from nnkit.core import Link, Parameter, Variable, initializers
from nnkit.core.cuda import get_array_module, to_cpu, to_gpu
from nnkit.functions._arguments import matching, variable
from nnkit.functions._op import Operand


@provides("utils.WalkerAlias")
class WalkerAlias:
    """Draws integers in proportion to ``probs``, in constant time each (Walker, 1977).

    Slot i holds ``values[2 * i]`` with the share ``threshold[i]``, and else ``values[2 * i + 1]``.
    """

    use_gpu = False

    def __init__(self, probs: Any) -> None:
        probs = np.array(probs, np.float32)
        if probs.ndim != 1 or not 0 < probs.sum() < np.inf or probs.min() < 0:
            raise ValueError("WalkerAlias: give a list of finite weights >= 0, not all of them 0.")
        shares = (probs / probs.sum()).astype(np.float64) * len(probs)
        self.threshold = np.empty(len(probs), np.float32)
        self.values = np.zeros(2 * len(probs), np.int32)
        full = 0
        for slot, value in enumerate(np.argsort(shares, kind="stable")):
            share = shares[value]
            while share > 1 and full < slot:  # the excess tops up the slots of rarer values
                self.values[2 * full + 1] = value
                share -= 1 - float(self.threshold[full])
                full += 1
            self.values[2 * slot], self.threshold[slot] = value, share

    def to_gpu(self, device: Any = None) -> Self:
        self.use_gpu, self._gpu = True, device
        return self

    def to_cpu(self) -> Self:
        self.use_gpu = False
        return self

    def to_device(self, device: Any) -> Self:
        device = get_device(device)
        return self.to_cpu() if device.xp is np else self.to_gpu(device.device)

    @property
    def device(self) -> Any:
        return device_of(to_gpu(self.values, self._gpu) if self.use_gpu else self.values)

    @property
    def xp(self) -> Any:
        return self.device.xp

    def sample_xp(self, xp: Any, shape: Any) -> Array:
        return self.sample(shape)

    def sample(self, shape: Any) -> Array:
        """Returns int32 draws, made with ``numpy.random``."""
        position = np.random.uniform(0, 1, shape) * len(self.threshold)
        slot = position.astype(np.int32)
        draws = self.values[2 * slot + (self.threshold[slot] < position - slot)]
        return to_gpu(draws, self._gpu) if self.use_gpu else draws


def _labels(op: str, x: Variable, t: Operand) -> Array:
    t = variable(op, "t", t)
    if x.ndim != 2 or t.shape != x.shape[:1] or t.dtype.kind != "i":
        raise ValueError(
            f"{op}: x must be (N, features) and t must be N integers, "
            f"got x of shape {x.shape} and {t.dtype} t of shape {t.shape}."
        )
    return t.array


def _logistic_loss(x: Variable, W: Variable, rows: Array, signs: Array) -> Variable:
    """(N,): the loss of ``x[n]`` against each of ``W[rows[n]]``. A sign of 0 leaves a row out."""
    scores = F.sum(F.embed_id(rows, W) * x[:, None], axis=2)
    signs = signs.astype(x.dtype)
    return F.sum(F.softplus(scores * -signs) * abs(signs), axis=1)


@provides("functions.negative_sampling")
def negative_sampling(
    x: Operand,
    t: Operand,
    W: Operand,
    sampler: Callable[[tuple[int, int]], Array],
    sample_size: int,
    reduce: str = "sum",
    *,
    return_samples: bool = False,
) -> Any:
    """The loss of telling row ``t`` of ``W`` from ``sample_size`` drawn rows. Ignores t = -1."""
    choice("negative_sampling", "reduce", reduce, ("sum", "no"))
    x, W = matching("negative_sampling", x, W, None)
    labels = _labels("negative_sampling", x, t)
    xp = get_array_module(labels)
    with using_device(x.device):
        samples = xp.array(sampler((len(labels), sample_size + 1)))
        samples[:, 0] = labels
        kept = (labels != -1)[:, None]
        signs = xp.where(xp.arange(sample_size + 1) == 0, 1, -1)
        losses = _logistic_loss(x, W, samples * kept, signs * kept)
    loss = F.sum(losses) if reduce == "sum" else losses
    return (loss, samples) if return_samples else loss


@provides("links.NegativeSampling", "functions.NegativeSampling")
class NegativeSampling(Link):
    """``negative_sampling`` with W (len(counts), in_size), drawing by ``counts ** power``."""

    W: Parameter

    def __init__(
        self, in_size: int, counts: Any, sample_size: int, power: float = 0.75, dtype: Any = None
    ) -> None:
        super().__init__()
        self.sample_size = sample_size
        self.sampler = WalkerAlias(np.array(counts, np.float32) ** np.float32(power))
        self.add_param("W", (len(counts), in_size), dtype or config.dtype, 0)

    def forward(
        self, x: Operand, t: Operand, reduce: str = "sum", *, return_samples: bool = False
    ) -> Any:
        return negative_sampling(
            x,
            t,
            self.W,
            self.sampler.sample,
            self.sample_size,
            reduce,
            return_samples=return_samples,
        )


@provides("links.BlackOut")
class BlackOut(Link):
    """``black_out`` with W (len(counts), in_size), drawing by ``counts``.

    As in Chainer, ``W`` is NaN until the program fills it.
    """

    W: Parameter
    sample_data: Array = None  # (N, sample_size) ids to use in place of drawn ones

    def __init__(self, in_size: int, counts: Any, sample_size: int) -> None:
        super().__init__()
        self.sample_size, self.sampler = sample_size, WalkerAlias(counts)
        self.add_param("W", (len(counts), in_size), config.dtype)

    def forward(self, x: Operand, t: Operand) -> Variable:
        samples = self.sample_data
        if samples is None:
            samples = self.device.send(self.sampler.sample((len(x), self.sample_size)))
        return black_out(x, t, self.W, samples)


@provides("links.BinaryHierarchicalSoftmax", "functions.BinaryHierarchicalSoftmax")
class BinaryHierarchicalSoftmax(Link):
    """The loss of the turns that lead to a word in ``tree``, which is made of nested pairs."""

    W: Parameter

    def __init__(self, in_size: int, tree: Any, dtype: Any = None) -> None:
        super().__init__()
        routes: dict[int, list[tuple[int, int]]] = {}
        forks = 0
        pending: list[tuple[Any, list[tuple[int, int]]]] = [(tree, [])]
        while pending:
            node, route = pending.pop()
            if not isinstance(node, tuple):
                routes[node] = route
            elif len(node) == 2:
                pending += [(node[1], [*route, (forks, -1)]), (node[0], [*route, (forks, 1)])]
                forks += 1
            else:
                raise ValueError(f"{type(self).__name__}: a fork must be a pair, got {node!r}.")
        # For each word, its (row of W, sign) pairs, padded with zeros.
        self._routes = np.zeros((max(routes) + 1, max(map(len, routes.values())), 2), np.int32)
        for word, route in routes.items():
            self._routes[word, : len(route)] = np.reshape(route, (-1, 2))
        self.add_param("W", (forks, in_size), dtype or config.dtype, initializers.Uniform(1))

    @staticmethod
    def create_huffman_tree(word_counts: Mapping[int, float]) -> Any:
        """Returns the tree in which frequent words have the shortest routes."""
        if not word_counts:
            raise ValueError("create_huffman_tree: word_counts is empty.")
        heap: list[Any] = [(n, age, word) for age, (word, n) in enumerate(word_counts.items())]
        heapq.heapify(heap)
        while len(heap) > 1:
            (n, age, left), (m, other_age, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (n + m, min(age, other_age), (left, right)))
        return heap[0][2]

    def forward(self, x: Operand, t: Operand) -> Variable:
        op = type(self).__name__
        x, W = matching(op, x, self.W, None)
        words = to_cpu(_labels(op, x, t))
        if ((words < 0) | (words >= len(self._routes))).any():
            raise ValueError(f"{op}: t must hold words from 0 to {len(self._routes) - 1}.")
        routes = x.device.send(self._routes[words])
        with using_device(x.device):
            return F.sum(_logistic_loss(x, W, routes[..., 0], routes[..., 1]))
