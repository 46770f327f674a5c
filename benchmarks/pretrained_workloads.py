"""The published models of benchmarks.pretrained, and their inputs."""

import numpy as np

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DECODER = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS, NEW_TOKENS = 16, 64


def token_ids(batch: int, length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1000, 30000, (batch, length))


def padded_texts(batch: int, shortest: int, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Ids and their mask."""
    mask = np.arange(longest) < np.linspace(longest, shortest, batch)[:, None]
    return token_ids(batch, longest) * mask, mask.astype(np.int64)
