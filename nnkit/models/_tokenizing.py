"""Calls the tokenizers package. Version 1 has a new interface; transformers needs the old."""

from collections.abc import Sequence
from typing import Any

from nnkit._base.optional import require
from nnkit._base.threads import Lock

_limiting = Lock()  # before version 1 the limit on the length is a setting, which threads share


def _library() -> Any:
    return require("tokenizers", "Turning text into ids")


def ready(tokenizer: Any) -> Any:
    """Returns what encodes and decodes."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def from_json(text: str) -> Any:
    """Reads a tokenizer.json, without the padding and the limit that it was saved with."""
    kind = _library().Tokenizer
    try:
        tokenizer = kind.from_str(text)
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        return ready(tokenizer)
    except Exception as error:  # before version 1 it has one class for all faults
        raise ValueError(f"Cannot read the checkpoint's tokenizer.json: {error}") from error


def encode(tokenizer: Any, texts: Sequence[Any], limit: int | None) -> list:
    if not hasattr(tokenizer, "enable_truncation"):
        cut = {} if limit is None else {"truncation": _library().Truncation(limit)}
        return tokenizer.encode_batch(texts, **cut)
    with _limiting.held:
        before = tokenizer.truncation
        if limit is not None:
            tokenizer.enable_truncation(limit)
        try:
            return tokenizer.encode_batch(texts)
        finally:
            tokenizer.enable_truncation(**before) if before else tokenizer.no_truncation()
