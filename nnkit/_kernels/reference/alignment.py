"""The sum over all alignments of frames with a path, for connectionist temporal classification."""

import numpy as np

from nnkit._base.arrays import FLOAT64, Array, array_module
from nnkit._kernels.registry import kernel


def _log_sum(terms: Array) -> tuple[Array, Array]:
    """Returns the logsumexp over axis 0, and each term's share of it. -inf has no share."""
    xp = array_module(terms)
    peak = terms.max(axis=0)
    shares = xp.exp(terms - xp.where(peak == -np.inf, 0, peak))
    total = xp.maximum(shares.sum(axis=0), 1)  # the peak alone gives 1, if there is one
    return peak + xp.log(total), shares / total


@kernel
def alignments(log_p: Array, can_skip: Array, frames: Array, places: Array) -> tuple[Array, Array]:
    """Returns the log of the alignments' total probability, (N,), and its gradient, (T, N, S).

    ``log_p``, (T, N, S), has each frame's log probability at each place. An alignment starts at
    place 0. At each of its sample's ``frames`` it stays, moves one place on, or moves two to where
    ``can_skip``, (N, S). It ends on one of the last two of its sample's ``places``, which are
    at least 1. Without any alignment, the gradient is zero.
    """
    xp, (steps, batch, size) = array_module(log_p), log_p.shape
    is_frame = xp.arange(steps)[:, None, None] < frames[:, None]
    alpha, moves = xp.full((batch, 2 + size), -np.inf, FLOAT64), []  # two unreachable places first
    alpha[:, 2] = 0
    for t in range(steps):
        skipped = xp.where(can_skip, alpha[:, :-2], -np.inf)
        arrived, shares = _log_sum(xp.stack([alpha[:, 2:], alpha[:, 1:-1], skipped]))
        alpha[:, 2:] = xp.where(is_frame[t], arrived + log_p[t], alpha[:, 2:])
        moves.append(shares)
    ends = xp.arange(batch), places + xp.arange(2)[:, None]
    total, shares = _log_sum(alpha[ends])
    visits, gradient = xp.zeros_like(alpha), xp.empty(log_p.shape, log_p.dtype)
    visits[ends] = shares
    for t in reversed(range(steps)):
        gradient[t] = xp.where(is_frame[t], visits[:, 2:], 0)
        earlier = xp.zeros_like(visits)
        for move, share in enumerate(moves[t]):
            earlier[:, 2 - move : 2 - move + size] += share * visits[:, 2:]
        visits = xp.where(is_frame[t], earlier, visits)
    return total.astype(log_p.dtype), gradient
