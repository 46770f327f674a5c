"""The published models of benchmarks.pretrained, and their inputs."""

import numpy as np

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS = 16, 64


def token_ids(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, (batch, length))


def padded_texts(batch: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids and their mask. The texts fill from half of ``length`` to all of it."""
    mask = np.arange(length) < np.linspace(length, length // 2, batch)[:, None]
    return token_ids(batch, length) * mask, mask.astype(np.int64)
