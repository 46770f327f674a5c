"""What the models of text share: a tokenizer, and a head that can be replaced."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.numbers import integer, must_be
from nnkit.core import Chain, Variable
from nnkit.core.observers import observers
from nnkit.functions._arguments import integral, variable
from nnkit.functions._op import Operand
from nnkit.links import Linear
from nnkit.models import _tokenizing
from nnkit.models._finding import Folder
from nnkit.models._layers import put_new_head

__all__ = ["TextModel"]

Texts = str | Sequence[str] | Sequence[tuple[str, str]]


class TextModel(Chain):
    """The base of ``TextEncoder`` and ``LanguageModel``.

    Attributes:
        width: The length of a hidden state.
        head: The ``L.Linear`` that gives a score for each class, or None.
        classes: The names of those classes, if the checkpoint gave them, or None.
        pad_id: The id that ``tokenize`` pads with.
        max_length: The number of tokens at which ``tokenize`` cuts a text off, or None.
    """

    head: Linear | None = None
    classes: list[str] | None = None
    max_length: int | None = None
    _tokenizer: Any = None  # the text of a tokenizer.json, until it is needed

    def __init__(self, width: int, pad_id: int = 0) -> None:
        super().__init__()
        self.width, self.pad_id = width, pad_id

    @property
    def num_classes(self) -> int | None:
        """The number of classes that ``head`` tells apart, or None."""
        return None if self.head is None else self.head.out_size

    def replace_head(self, num_classes: int) -> None:
        """Makes the model a classifier with a new, untrained head, on the model's device."""
        put_new_head(self, self.width, num_classes, last_axis=True)

    @property
    def tokenizer(self) -> Any:
        """The checkpoint's, from the package ``tokenizers``. Another one may be assigned."""
        if self._tokenizer is None:
            raise FileNotFoundError(
                f"{type(self).__name__}: the checkpoint has no tokenizer.json, or none in the "
                f"cache. Assign a tokenizers.Tokenizer to model.tokenizer, or pass ids."
            )
        if isinstance(text := self._tokenizer, str):
            self._tokenizer = _tokenizing.from_json(text)
        return self._tokenizer

    @tokenizer.setter
    def tokenizer(self, tokenizer: Any) -> None:
        self._tokenizer = _tokenizing.ready(tokenizer)

    def _find_tokenizer(self, folder: Folder) -> None:
        with suppress(ConnectionError):  # ids need none
            if path := folder.file("tokenizer.json"):
                self._tokenizer = path.read_text("utf-8-sig")

    def tokenize(self, texts: Texts, max_length: int | None = None) -> tuple[Array, ...]:
        """Returns the model's arguments, each (N, T) and on its device: ``model(*arguments)``.

        They are the ids, padded at the end, and the mask, which is true at real tokens. Pairs of
        texts for a ``TextEncoder`` also get their token types.

        Args:
            texts: One string, or a list of strings or of pairs.
            max_length: Longer texts are cut off. The default is ``self.max_length``.
        """
        op = f"{type(self).__name__}.tokenize"
        texts = [texts] if isinstance(texts, str) else list(texts)  # type: ignore[assignment]
        if (wrong := next((t for t in texts if not _is_text(t)), "")) != "" or not texts:
            allowed = "a string, or a list of strings or of pairs"
            raise TypeError(must_be(op, "texts", allowed, wrong if texts else texts))
        limit = self.max_length if max_length is None else integer(op, "max_length", max_length, 1)
        encodings = _tokenizing.encode(self.tokenizer, texts, limit)
        shape = len(encodings), max(map(len, encodings))
        ids, types = np.full(shape, self.pad_id, np.int32), np.zeros(shape, np.int32)
        mask = np.zeros(shape, bool)
        for i, each in enumerate(encodings):
            n = len(each)
            ids[i, :n], mask[i, :n], types[i, :n] = each.ids, each.attention_mask, each.type_ids
        has_types = self._takes_types and not all(isinstance(text, str) for text in texts)
        return tuple(map(self.device.send, (ids, mask, types) if has_types else (ids, mask)))

    _takes_types = False

    def _checked_ids(self, ids: Operand) -> Variable:
        op = type(self).__name__
        if isinstance(ids, str) or (isinstance(ids, list) and ids and isinstance(ids[0], str)):
            raise TypeError(f"{op} takes ids, not text. Write model(*model.tokenize(texts)).")
        ids = integral(op, "ids", ids)
        if ids.ndim != 2 or ids.shape[1] == 0:
            raise ValueError(
                f"{op}: ids must have shape (batch, tokens), with at least one token, got "
                f"{ids.shape}. For one text, pass ids[None]."
            )
        return ids

    def _checked_mask(self, mask: Operand | None, batch: int, steps: int) -> Variable | None:
        """Returns bools."""
        if mask is None:
            return None
        mask = variable(type(self).__name__, "attention_mask", mask)
        if mask.shape != (batch, steps):
            raise ValueError(
                f"{type(self).__name__}: attention_mask must have shape {batch, steps}, with 1 "
                f"for each token so far and 0 for padding, got {mask.shape}."
            )
        if mask.dtype.kind == "f" and not observers() and mask.array.min() < 0:  # not in a trace
            raise ValueError(
                f"{type(self).__name__}: attention_mask has negative values, as a mask that is "
                f"added to scores does. Give 1 for each token and 0 for padding: mask == 0."
            )
        return mask if mask.dtype == bool else mask != 0

    def _check_length(self, steps: int, most: int) -> None:
        if steps > most:
            raise ValueError(
                f"{type(self).__name__}: got {steps} tokens, but has positions for only {most}. "
                f"Shorten the text, as with tokenize(texts, max_length={most})."
            )


def _is_text(text: Any) -> bool:
    is_pair = isinstance(text, tuple | list) and len(text) == 2
    return all(isinstance(part, str) for part in (text if is_pair else [text]))
