"""Inputs like the example, with other values and batch sizes, that show what a model depends on."""

import numpy as np

# Padding is often marked by one of these. A model may reject them, so each set is tried in turn.
MARKERS = [(-1, 0, 1), (0, 1), ()]


def large_batch(examples: list[np.ndarray]) -> int:
    """The largest batch to try: beyond the usual sizes of chunks, where that is cheap."""
    cells = sum(example[0].size for example in examples)
    return max(5, len(examples[0]), min(257, 2**14 // max(cells, 1)))


def resized(example: np.ndarray, batch: int | None) -> np.ndarray:
    """Returns a copy of the example, with its samples repeated or cut to ``batch``."""
    return example.copy() if batch is None else example[np.arange(batch) % len(example)]


def varied(like: np.ndarray, run: int, markers: tuple, rng: np.random.Generator) -> np.ndarray:
    """Returns other values for runs 1 to 4. Without markers, all come from ``like`` itself."""
    kind = like.dtype.kind
    if not like.size:
        return like
    if not markers:
        return np.asarray(rng.choice(like.ravel(), like.shape))
    if kind == "b":
        values = ~like if run == 1 else rng.random(like.shape) < 0.5
    elif kind == "f":
        # Each run has its own scale and sign, to cross the thresholds that a model may test for.
        scale = max(float(abs(like[np.isfinite(like)]).max(initial=0)), 1)
        noise = rng.standard_normal(like.shape)
        values = np.array(scale * [noise, 4 * abs(noise), -abs(noise), noise][run - 1])
        if run == 1 and values.size > 1:
            values[0 if len(values) > 1 else (..., 0)] = 0
        if run == 4 and markers == MARKERS[0]:
            values.flat[:3] = [np.nan, np.inf, -np.inf]
    else:
        markers = tuple(marker for marker in markers if marker >= 0 or kind == "i")
        values = np.array(rng.choice(np.union1d(like, np.array(markers, like.dtype)), like.shape))
        if run == 1:
            values.flat[: len(markers)] = markers
    return np.array(values, like.dtype)
