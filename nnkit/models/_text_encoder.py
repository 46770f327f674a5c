"""What is done with an encoder's hidden states: classes, masked words and sentence embeddings."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

import nnkit.functions as F
from nnkit._base.configuration import using_config
from nnkit._base.devices import HOST
from nnkit._base.numbers import choice, integer
from nnkit.core import Link, Variable
from nnkit.core.function_node import no_backprop_mode
from nnkit.functions._op import Operand
from nnkit.links import EmbedID, Linear
from nnkit.models._checkpoint import check_inside, unsupported
from nnkit.models._finding import Folder
from nnkit.models._layers import new_linear
from nnkit.models._text import TextModel
from nnkit.models._transformer import dropout

__all__ = ["TextEncoder"]

Needed = Literal["all", "real", "first"]  # the tokens whose states the caller reads
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}


class TextEncoder(TextModel):
    """A transformer in which each token sees the whole text. ``from_pretrained`` makes one.

    Attributes:
        tokens: The ``L.EmbedID`` of the vocabulary.
        blocks: A ``ChainList``.
        per_token: Whether ``head`` classifies each token, rather than each text.
        pooling: How ``embed`` makes one vector of a text: "mean", "cls" or "max".
        normalize: Whether that vector is scaled to length 1.
    """

    tokens: EmbedID
    pooler: Linear | None = None
    lm_head: Link | None = None
    per_token, pooling, normalize = False, "mean", False
    head_dropout = 0.0
    _takes_types = True

    def features(
        self,
        ids: Operand,
        attention_mask: Operand | None = None,
        token_type_ids: Operand | None = None,
    ) -> Variable:
        """Returns the last hidden state (N, T, width).

        Args:
            ids: (N, T).
            attention_mask: (N, T), with 0 for padding.
            token_type_ids: (N, T), with 1 in the second text of a pair.
        """
        return self._states(ids, attention_mask, token_type_ids, "all")

    def _states(
        self, ids: Operand, attention_mask: Operand | None, types: Operand | None, needed: Needed
    ) -> Variable:
        raise NotImplementedError

    def forward(
        self,
        ids: Operand,
        attention_mask: Operand | None = None,
        token_type_ids: Operand | None = None,
    ) -> Variable:
        """Returns what the weights' head gives, or without one the last hidden state.

        That is (N, classes) for texts, (N, T, classes) for tokens, and (N, T, vocabulary) for
        masked words. The arguments are those of ``features``.
        """
        is_per_text = self.head is not None and not self.per_token
        h = self._states(ids, attention_mask, token_type_ids, "first" if is_per_text else "all")
        if self.head is None:
            return h if self.lm_head is None else self.lm_head(h, self.tokens.W)
        if self.pooler is not None and not self.per_token:
            h = F.tanh(self.pooler(self._first(h)))
        return self.head(dropout(h, self.head_dropout))

    def _first(self, h: Variable) -> Variable:
        return h[:, 0]

    def replace_head(self, num_classes: int) -> None:
        """Puts in a new, untrained head, for texts or, if ``per_token``, for tokens."""
        super().replace_head(num_classes)
        if self.lm_head is not None:
            del self.lm_head
        if self.pooler is None and not self.per_token:
            self.add_link("pooler", new_linear(self, self.width, self.width, scale=0.4))

    def embed(
        self,
        ids: Operand,
        attention_mask: Operand | None = None,
        token_type_ids: Operand | None = None,
    ) -> Variable:
        """Returns a vector for each text, (N, width), as ``pooling`` and ``normalize`` say."""
        hint = "Load the model once online, so that the cache can tell, or set it and normalize."
        choice(type(self).__name__, "pooling", self.pooling, _POOLINGS.values(), hint)
        is_first = self.pooling == "cls"
        h = self._states(ids, attention_mask, token_type_ids, "first" if is_first else "real")
        if is_first:
            y = h[:, 0]
        elif (mask := self._checked_mask(attention_mask, *h.shape[:2])) is None:
            y = F.mean(h, axis=1) if self.pooling == "mean" else F.max(h, axis=1)
        elif self.pooling == "max":
            y = F.max(F.where(mask[:, :, None], h, -np.inf), axis=1)
        else:
            weights = F.cast(mask, h.dtype)[:, :, None]
            y = F.sum(h * weights, axis=1) / F.clip(F.sum(weights, axis=1), 1.0, None)
        return F.normalize(y, eps=1e-12) if self.normalize else y

    def encode(self, texts: str | Iterable[str], batch_size: int = 32) -> np.ndarray:
        """Returns ``embed`` in evaluation mode, as NumPy's (N, width), or (width,) for a string."""
        if isinstance(texts, str):
            return self.encode([texts])[0]
        texts, size = list(texts), integer("encode", "batch_size", batch_size, minimum=1)
        vectors = np.empty((len(texts), self.width), self.tokens.W.dtype)
        order = np.argsort([len(str(text)) for text in texts])  # so that there is little padding
        with using_config("train", False), no_backprop_mode():
            for start in range(0, len(texts), size):
                batch = order[start : start + size]
                arguments = self.tokenize([texts[i] for i in batch])
                vectors[batch] = HOST.send(self.embed(*arguments).array)
        return vectors

    def _find_pooling(self, folder: Folder) -> None:
        """Follows the files that sentence-transformers publishes beside the weights."""
        try:
            modules = folder.json("modules.json", list) or []
        except ConnectionError:
            self.pooling, modules = "unknown", []
        for module in modules:
            kind = module["type"].rpartition(".")[2]
            if kind == "Pooling":
                check_inside(module["path"], "modules.json")
                self.pooling = _pooling_in(folder, f"{module['path']}/config.json")
            elif kind == "Normalize":
                self.normalize = True
            elif kind != "Transformer":
                raise unsupported(f"sentence-transformers' module {kind}")
        settings = (folder.json("sentence_bert_config.json") if modules else None) or {}
        if settings.get("do_lower_case"):
            raise unsupported("do_lower_case in sentence_bert_config.json")
        if (most := settings.get("max_seq_length")) is not None:
            most = integer("sentence_bert_config.json", "max_seq_length", most, minimum=1)
            self.max_length = min(most, self.max_length or most)


def _pooling_in(folder: Folder, name: str) -> str:
    if (settings := folder.json(name)) is None:
        raise FileNotFoundError(f"{folder.name} lacks {name}, which its modules.json lists.")
    flags = [key for key, on in settings.items() if on and key.startswith("pooling_mode_")]
    modes = [_POOLINGS.get(key.removeprefix("pooling_mode_"), key) for key in flags]
    mode = settings.get("pooling_mode") or " and ".join(modes)
    if mode not in _POOLINGS.values():
        raise unsupported(f"the pooling {mode!r}")
    return mode
