"""GPT-2 (Radford et al., 2019): learned positions, and blocks that normalize first."""

from dataclasses import dataclass
from functools import partial

import numpy as np

import nnkit.functions as F
import nnkit.links as L
from nnkit.core import Variable
from nnkit.models._checkpoint import Checkpoint
from nnkit.models._language_model import LanguageModel
from nnkit.models._transformer import MLP, Block, attention, dropout, embedding


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    n_inner: int = 0  # 4 * n_embd
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    embd_pdrop: float = 0.1
    attn_pdrop: float = 0.1
    resid_pdrop: float = 0.1
    tie_word_embeddings: bool = True


class GPT2(LanguageModel):
    def __init__(self, c: Config) -> None:
        norm = partial(L.LayerNormalization, c.n_embd, c.layer_norm_epsilon)
        blocks = [
            Block(
                attention(c.n_embd, c.n_head, c.attn_pdrop),
                MLP(c.n_embd, c.n_inner or 4 * c.n_embd, c.activation_function),
                norm,
                c.resid_pdrop,
            )
            for _ in range(c.n_layer)
        ]
        super().__init__(embedding(c.vocab_size, c.n_embd), blocks, norm())
        self.dropout, self._most_steps = c.embd_pdrop, c.n_positions
        with self.init_scope():
            self.positions = embedding(c.n_positions, c.n_embd)

    def _embed(self, ids: Variable, mask: Variable | None, earlier: int) -> Variable:
        if mask is None:
            positions = self.positions.W[earlier : earlier + ids.shape[1]]
        else:  # they count from the first real token, so that padding changes nothing
            has_begun = F.cumsum(F.cast(mask, np.float32), axis=1) > 0
            counts = F.cumsum(F.cast(has_begun, np.float32), axis=1)[:, earlier:]
            positions = self.positions(F.cast(F.relu(counts - 1), np.int32))
        return dropout(self.tokens(ids) + positions, self.dropout)


_NAMES = {
    r"^transformer\.": "",
    r"^wte": "tokens",
    r"^wpe": "positions",
    r"^h\.": "blocks.",
    r"ln_(\d)": r"norm\1",
    r"\.attn\.c_proj": ".attn.output",
    r"\.attn\.": ".attention.",
    r"mlp\.c_fc": "mlp.up",
    r"mlp\.c_proj": "mlp.down",
    r"^ln_f": "norm",
    r"^score": "head",
}


def load(checkpoint: Checkpoint) -> GPT2:
    config = checkpoint.settings(
        Config,
        scale_attn_weights=True,
        scale_attn_by_inverse_layer_idx=False,
        add_cross_attention=False,
        is_causal=True,
    )
    checkpoint.drop(r"\.attn\.(masked_)?bias$")  # the causal mask
    checkpoint.transpose(r"\.c_\w+\.weight$")  # GPT-2 keeps them as (inputs, outputs)
    checkpoint.rename(_NAMES)
    checkpoint.split("c_attn", ["query", "key", "value"])
    model = GPT2(config)
    model._load(checkpoint, config.tie_word_embeddings)
    return model
