"""Choosing the next token from a language model's scores."""

import numpy as np

from nnkit._base.numbers import integer, real


class Sampler:
    """Takes the settings of ``LanguageModel.generate``."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, penalty: float
    ) -> None:
        op = "generate"
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        self.temperature = real(op, "temperature", temperature, minimum=0, finite=True)
        self.top_k = None if top_k is None else integer(op, "top_k", top_k, minimum=1)
        self.top_p = 1.0 if top_p is None else real(op, "top_p", top_p, above=0, maximum=1)
        self.penalty = real(op, "repetition_penalty", penalty, above=0, finite=True)

    def __call__(self, logits: np.ndarray, earlier: list[int]) -> int:
        """Picks an index of ``logits`` (vocabulary,), after the ids ``earlier``."""
        logits = logits.astype(np.float64)
        if not np.isfinite(logits.max()):
            raise FloatingPointError(
                "generate: the model's scores are not finite. It has diverged."
            )
        if self.penalty != 1:
            seen = logits[earlier]
            logits[earlier] = np.where(seen > 0, seen / self.penalty, seen * self.penalty)
        if self.temperature == 0:
            return int(logits.argmax())
        ids = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(ids):
            ids = np.argpartition(logits, -self.top_k)[-self.top_k :]
        weights = np.exp((logits[ids] - logits.max()) / self.temperature)
        if self.top_p < 1:
            order = np.argsort(-weights)
            count = np.searchsorted(np.cumsum(weights[order]), self.top_p * weights.sum()) + 1
            ids, weights = ids[order[:count]], weights[order[:count]]
        return int(np.random.choice(ids, p=weights / weights.sum()))
