"""BERT (Devlin et al., 2019) and RoBERTa (Liu et al., 2019): blocks that normalize last."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit._base.configuration import config
from nnkit.core import Chain, ChainList, Parameter, Variable
from nnkit.functions._op import Operand
from nnkit.models._checkpoint import Checkpoint, unsupported
from nnkit.models._layers import ACTIVATIONS, dense
from nnkit.models._text_encoder import Needed, TextEncoder
from nnkit.models._transformer import MLP, attention, dropout, embedding

_DENSE = 0.9  # with more real tokens than this share, picking them out does not pay


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json."""

    vocab_size: int = 30522
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    hidden_size: int = 768
    intermediate_size: int = 3072
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    classifier_dropout: float | None = None  # hidden_dropout_prob
    pad_token_id: int = -1  # 0 for BERT, and 1 for RoBERTa
    tie_word_embeddings: bool = True

    def norm(self) -> L.LayerNormalization:
        return L.LayerNormalization(self.hidden_size, self.layer_norm_eps)


class Block(Chain):
    def __init__(self, c: Config) -> None:
        super().__init__()
        width, self.dropout = c.hidden_size, c.hidden_dropout_prob
        with self.init_scope():
            self.attention = attention(width, c.num_attention_heads, c.attention_probs_dropout_prob)
            self.mlp = MLP(width, c.intermediate_size, c.hidden_act)
            self.norm1, self.norm2 = c.norm(), c.norm()

    def forward(
        self, x: Variable, mask: Variable | None, first_only: bool = False, real: Any = None
    ) -> Variable:
        """(N, T, width) -> the same, or with ``first_only`` (N, 1, width).

        If ``real`` indexes the tokens that are no padding, only they pass through the MLP.
        """
        query = x[:, :1] if first_only else x
        x = self.norm1(query + dropout(self.attention(query, x, mask=mask), self.dropout))
        if real is None or first_only:
            return self.norm2(x + dropout(self.mlp(x), self.dropout))
        return self.norm2(F.scatter_add(x, real, dropout(self.mlp(x[real]), self.dropout)))


class MaskedWordHead(Chain):
    """Scores each word of the vocabulary, by its embedding unless the head has its own ``W``."""

    def __init__(self, c: Config, activation: str, has_weights: bool) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[activation]
        with self.init_scope():
            self.dense, self.norm = dense(c.hidden_size, c.hidden_size), c.norm()
            self.W = Parameter(0.0, (c.vocab_size, c.hidden_size)) if has_weights else None
            self.b = Parameter(0.0, c.vocab_size)

    def forward(self, h: Variable, embeddings: Variable) -> Variable:
        h = self.norm(self.activation(self.dense(h)))
        return F.linear(h, embeddings if self.W is None else self.W, self.b, n_batch_axes=-1)


class Bert(TextEncoder):
    usual_pad_id = 0

    def __init__(self, c: Config) -> None:
        width = c.hidden_size
        super().__init__(width, self.usual_pad_id if c.pad_token_id < 0 else c.pad_token_id)
        self.dropout = self.head_dropout = c.hidden_dropout_prob
        if c.classifier_dropout is not None:
            self.head_dropout = c.classifier_dropout
        with self.init_scope():
            self.tokens = embedding(c.vocab_size, width)
            self.positions = embedding(c.max_position_embeddings, width)
            self.types, self.norm = embedding(c.type_vocab_size, width), c.norm()
            self.blocks = ChainList(*(Block(c) for _ in range(c.num_hidden_layers)))
        self.max_length = self._most_steps()

    def _most_steps(self) -> int:
        return len(self.positions.W)

    def _positions(self, ids: Variable) -> Variable:
        return self.positions.W[: ids.shape[1]]

    def _states(
        self, ids: Operand, attention_mask: Operand | None, types: Operand | None, needed: Needed
    ) -> Variable:
        ids = self._checked_ids(ids)
        self._check_length(ids.shape[1], self._most_steps())
        mask = self._checked_mask(attention_mask, *ids.shape)
        types = self.types.W[0] if types is None else self.types(types)
        h = self.tokens(ids) + (self._positions(ids) + types)
        h = dropout(self.norm(h), self.dropout)
        sees = None if mask is None else mask[:, None, None]
        real = None
        # Reading the mask would stall a GPU, and keep a trace from holding for other masks.
        if needed != "all" and mask is not None and config.train and mask.xp is np:
            is_read = mask.array | (np.arange(ids.shape[1]) == 0)
            real = None if is_read.mean() > _DENSE else np.nonzero(is_read)
        for block in self.blocks:
            h = block(h, sees, needed == "first" and block is self.blocks[-1], real)
        return h


class Roberta(Bert):
    """Its positions skip the padding, and start after the id of that."""

    usual_pad_id = 1
    _takes_types = False

    def _most_steps(self) -> int:
        return len(self.positions.W) - self.pad_id - 1

    def _positions(self, ids: Variable) -> Variable:
        is_token = F.cast(ids != self.pad_id, np.float32)
        return self.positions(F.cast(F.cumsum(is_token, axis=1) * is_token + self.pad_id, np.int32))

    def _first(self, h: Variable) -> Variable:
        return dropout(h[:, 0], self.head_dropout)


_NAMES = {
    r"^(ro)?berta?\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.word_embeddings": "tokens",
    r"^embeddings\.position_embeddings": "positions",
    r"^embeddings\.token_type_embeddings": "types",
    r"^encoder\.layer": "blocks",
    r"attention\.self": "attention",
    r"attention\.output\.dense": "attention.output",
    r"attention\.output\.LayerNorm": "norm1",
    r"intermediate\.dense": "mlp.up",
    r"output\.dense": "mlp.down",
    r"output\.LayerNorm": "norm2",
    r"(embeddings\.)?(LayerNorm|layer_norm)": "norm",
    r"^(pooler|classifier)\.dense": "pooler",
    r"^(classifier(\.out_proj)?|qa_outputs)": "head",
    r"^cls\.predictions(\.transform)?": "lm_head",
    r"^lm_head\.decoder\.weight": "lm_head.weight",
}


def load(checkpoint: Checkpoint) -> Bert:
    c = checkpoint.settings(
        Config,
        position_embedding_type="absolute",
        is_decoder=False,
        is_causal=False,
        add_cross_attention=False,
    )
    model = (Bert if checkpoint.config["model_type"] == "bert" else Roberta)(c)
    task = checkpoint.task
    model.per_token = task.endswith(("TokenClassification", "QuestionAnswering"))
    if task.endswith(("MultipleChoice", "NextSentencePrediction", "CausalLM", "LMHeadModel")):
        raise unsupported(f"the head of a {task}")
    checkpoint.drop(r"embeddings\.(position|token_type)_ids$|^cls\.seq_relationship")
    if checkpoint.has("classifier.dense"):  # RoBERTa's head has a pooler of its own
        checkpoint.drop(r"pooler\.")
    checkpoint.rename(_NAMES)
    if bias := checkpoint.tensors.pop("lm_head.decoder.bias", None):  # if both, this one is used
        checkpoint.tensors["lm_head.bias"] = bias
    if task.endswith("Model") or checkpoint.has("head"):
        checkpoint.drop(r"^lm_head\.")
    with model.init_scope():
        if classes := checkpoint.outputs("head"):
            model.head = dense(model.width, classes)
        if checkpoint.has("pooler") or (classes and not model.per_token):
            model.pooler = dense(model.width, model.width)
        if checkpoint.has("lm_head"):
            has_own = checkpoint.untie("lm_head.weight", "tokens.weight", c.tie_word_embeddings)
            activation = "gelu" if isinstance(model, Roberta) else c.hidden_act
            model.lm_head = MaskedWordHead(c, activation, has_own or not c.tie_word_embeddings)
    checkpoint.fill(model)
    model._find_tokenizer(checkpoint.folder)
    model._find_pooling(checkpoint.folder)
    return model
