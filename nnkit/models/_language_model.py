"""What GPT-2 and Llama share: causal blocks, a score for each next token, and generation."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import nnkit.functions as F
from nnkit._base.configuration import using_config
from nnkit._base.devices import HOST, is_array
from nnkit._base.numbers import integer, integers
from nnkit.core import ChainList, Link, Variable
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.variable import as_variable
from nnkit.functions._op import Operand
from nnkit.links import EmbedID, KeyValueCache, Linear
from nnkit.models._checkpoint import Checkpoint, unsupported
from nnkit.models._layers import dense
from nnkit.models._sampling import Sampler
from nnkit.models._text import TextModel
from nnkit.models._transformer import Block

__all__ = ["LanguageModel"]

Caches = Sequence[KeyValueCache]


class LanguageModel(TextModel):
    """A transformer in which each token sees those before it. ``from_pretrained`` makes one.

    Attributes:
        tokens: The ``L.EmbedID`` of the vocabulary.
        blocks: A ``ChainList``.
        norm: The normalization after the last block.
        stop_ids: The ids that end a generated text.
    """

    lm_head: Linear | None = None  # without one, the embeddings score the tokens too
    stop_ids: tuple[int, ...] = ()
    _predicts_tokens = True
    _most_steps: int | None = None

    def __init__(self, tokens: EmbedID, blocks: Iterable[Block], norm: Link) -> None:
        super().__init__(tokens.W.shape[1])
        with self.init_scope():
            self.tokens, self.blocks, self.norm = tokens, ChainList(*blocks), norm

    def _embed(self, ids: Variable, mask: Variable | None, earlier: int) -> Variable:
        return self.tokens(ids)

    def features(
        self, ids: Operand, attention_mask: Operand | None = None, caches: Caches | None = None
    ) -> Variable:
        """Returns the last hidden state (N, T, width).

        Args:
            ids: (N, T).
            attention_mask: (N, earlier steps + T), with 0 for padding, which may be at either end.
            caches: An ``L.KeyValueCache`` for each block, which holds the earlier steps.
        """
        ids, earlier = self._checked_ids(ids), caches[0].steps if caches else 0
        mask = self._checked_mask(attention_mask, ids.shape[0], earlier + ids.shape[1])
        if self._most_steps is not None:
            self._check_length(earlier + ids.shape[1], self._most_steps)
        h = self._embed(ids, mask, earlier)
        sees = None if mask is None else mask[:, None, None]
        for i, block in enumerate(self.blocks):
            h = block(h, mask=sees, causal=True, cache=caches[i] if caches else None)
        return self.norm(h)

    def forward(
        self, ids: Operand, attention_mask: Operand | None = None, caches: Caches | None = None
    ) -> Variable:
        """Returns the scores of each next token, (N, T, vocabulary). See ``features``.

        A classifier returns (N, classes), from each text's last token. Weights without a head
        return the last hidden state.
        """
        h = self.features(ids, attention_mask, caches)
        if self.head is None:
            return self._scores(h) if self._predicts_tokens else h
        if attention_mask is None:
            attention_mask = self._checked_ids(ids) != self._padding
        is_token = (as_variable(attention_mask) != 0)[:, -h.shape[1] :]
        counts = F.cumsum(F.cast(is_token, np.float32), axis=1)
        is_last = is_token & (counts == counts[:, -1:])
        return self.head(F.sum(h * is_last[:, :, None], axis=1))

    _padding = -1  # the id that marks padding where there is no mask

    def _scores(self, h: Variable) -> Variable:
        if self.lm_head is None:
            return F.linear(h, self.tokens.W, n_batch_axes=-1)
        return self.lm_head(h)

    def replace_head(self, num_classes: int) -> None:
        """Makes the model a classifier of texts, with a new head, on the model's device."""
        super().replace_head(num_classes)
        self._predicts_tokens = False
        if self.lm_head is not None:
            del self.lm_head

    def generate(
        self,
        prompt: Any,
        max_new_tokens: int = 64,
        *,
        attention_mask: Operand | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        repetition_penalty: float = 1.0,
        stop_ids: int | Collection[int] | None = None,
    ) -> Any:
        """Continues prompts, a token at a time, in evaluation mode.

        It takes the likeliest token, unless ``temperature``, ``top_k`` or ``top_p`` is given.
        ``np.random.seed`` fixes the draws.

        Args:
            prompt: A string, a list of strings, or ids (N, T).
            max_new_tokens: The most tokens to add.
            attention_mask: For ids, (N, T) with 0 for padding.
            temperature: Divides the scores. 0 takes the likeliest token.
            top_k: Draws only from so many of the likeliest tokens.
            top_p: Draws only from the fewest of the likeliest that have this probability in all.
            repetition_penalty: Above 1, it lowers the scores of the tokens so far.
            stop_ids: The ids that end a text. The default is ``self.stop_ids``.

        Returns:
            For a string, the text that follows it, and for a list, a list of those. For ids, a
            NumPy array of them and the new ones, in which ``pad_id`` fills rows that ended early.
        """
        sampler = Sampler(temperature, top_k, top_p, repetition_penalty)
        hint = "A mask goes by its name, attention_mask=."
        count = integer("generate", "max_new_tokens", max_new_tokens, minimum=0, hint=hint)
        stops = self.stop_ids if stop_ids is None else integers("generate", "stop_ids", stop_ids)
        is_text = not (is_array(prompt) or isinstance(prompt, Variable))
        ids, mask = self.tokenize(prompt) if is_text else (prompt, attention_mask)
        ids = HOST.send(self._checked_ids(ids).array)
        mask = self._checked_mask(mask, *ids.shape)
        is_token = np.ones(ids.shape, bool) if mask is None else HOST.send(mask.array)
        rows = [row[keep].tolist() for row, keep in zip(ids, is_token)]
        with using_config("train", False), no_backprop_mode():
            new = self._continued(rows, count, sampler, stops)
        if is_text:
            texts = [self._text_after(row, added, stops) for row, added in zip(rows, new)]
            return texts[0] if isinstance(prompt, str) else texts
        longest = max(map(len, new), default=0)
        padded = [added + [self.pad_id] * (longest - len(added)) for added in new]
        return np.hstack([ids, np.array(padded, ids.dtype).reshape(len(ids), longest)])

    def _continued(
        self, rows: list[list[int]], count: int, sampler: Sampler, stops: Collection[int]
    ) -> list[list[int]]:
        """Returns the new ids of each row."""
        if not self._predicts_tokens:
            raise TypeError("generate: this model has no head that predicts tokens.")
        if not (rows and all(rows)):
            raise ValueError("generate: a prompt is empty. Give each at least one token.")
        steps = max(map(len, rows))
        if self._most_steps is not None and steps + count - 1 > self._most_steps:
            raise ValueError(
                f"generate: {steps} tokens and {count} new ones do not fit the model's "
                f"{self._most_steps} positions. Shorten the prompt, or lower max_new_tokens."
            )
        # With the padding in front, all rows grow at the same step.
        ids = np.array([[0] * (steps - len(row)) + row for row in rows])
        starts = np.array([steps - len(row) for row in rows])
        caches, send = [KeyValueCache() for _ in self.blocks], self.device.send
        new: list[list[int]] = [[] for _ in rows]
        active = list(range(len(rows)))
        for step in range(steps, steps + count):
            mask = send(np.arange(step) >= starts[active, None]) if starts.any() else None
            h = self.features(send(ids), mask, caches)
            for i, logits in zip(active, HOST.send(self._scores(h[:, -1]).array)):
                new[i].append(sampler(logits, rows[i] + new[i]))
            going = [k for k, i in enumerate(active) if new[i][-1] not in stops]
            if not going:
                break
            if len(going) < len(active):
                active = [active[k] for k in going]
                for cache in caches:
                    cache.select(going)
            ids = np.array([new[i][-1:] for i in active])
        return new

    def _text_after(self, prompt: list[int], new: list[int], stops: Collection[int]) -> str:
        """Decoded alone, the new ids would lose the space before their first word."""
        decode = self.tokenizer.decode
        return decode(prompt + [i for i in new if i not in stops])[len(decode(prompt)) :]

    def _load(self, checkpoint: Checkpoint, is_tied: bool) -> None:
        """Adds the head that the weights have, and loads them and the settings for text."""
        task, config = checkpoint.task, checkpoint.config
        if "For" in task and not task.endswith(("CausalLM", "SequenceClassification")):
            raise unsupported(f"the head of a {task}")
        classes = checkpoint.outputs("head")
        has_own = checkpoint.untie("lm_head.weight", "tokens.weight", is_tied)
        is_bare = task.endswith("Model") and "Head" not in task
        self._predicts_tokens = has_own or not (is_bare or classes)
        with self.init_scope():
            if has_own or not (is_tied or is_bare or classes):
                self.lm_head = dense(self.width, len(self.tokens.W), bias=False)
            if classes:
                self.head = dense(self.width, classes, bias=False)
        checkpoint.fill(self)
        self._find_tokenizer(checkpoint.folder)
        stops = config.get("eos_token_id")
        with suppress(ConnectionError):
            generation = checkpoint.folder.json("generation_config.json") or {}
            stops = generation.get("eos_token_id", stops)
        self.stop_ids = () if stops is None else integers("config", "eos_token_id", stops)
        if (padding := config.get("pad_token_id")) is not None:
            self._padding = integer("config", "pad_token_id", padding)
        known = range(len(self.tokens.W))
        self.pad_id = next(i for i in (self._padding, *self.stop_ids, 0) if i in known)
