"""Llama (Touvron et al., 2023): rotary positions, RMS norms, gated MLPs and shared key heads."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import nnkit.links as L
from nnkit._base.numbers import real
from nnkit.models._checkpoint import Checkpoint, unsupported
from nnkit.models._language_model import LanguageModel
from nnkit.models._transformer import Block, GatedMLP, attention, embedding


@dataclass
class Config:
    """The names and defaults are those of transformers' config.json."""

    vocab_size: int = 32000
    hidden_size: int = 4096
    intermediate_size: int = 11008
    num_hidden_layers: int = 32
    num_attention_heads: int = 32
    num_key_value_heads: int = 0  # as many as there are heads
    head_dim: int = 0  # hidden_size / num_attention_heads
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000.0
    attention_dropout: float = 0.0
    attention_bias: bool = False
    mlp_bias: bool = False
    tie_word_embeddings: bool = False


class Llama(LanguageModel):
    def __init__(self, c: Config, rope: dict[str, Any]) -> None:
        width, heads = c.hidden_size, c.num_attention_heads
        size = c.head_dim or width // heads
        norm = partial(L.RMSNormalization, width, c.rms_norm_eps)
        options = {
            "nobias": not c.attention_bias,
            "n_key_heads": c.num_key_value_heads or heads,
            "head_size": size,
            "rotary_base": frequencies(size, {"rope_theta": c.rope_theta} | rope),
        }
        blocks = [
            Block(
                attention(width, heads, c.attention_dropout, **options),
                GatedMLP(width, c.intermediate_size, c.hidden_act, c.mlp_bias),
                norm,
            )
            for _ in range(c.num_hidden_layers)
        ]
        super().__init__(embedding(c.vocab_size, width), blocks, norm())


def frequencies(size: int, rope: dict[str, Any]) -> np.ndarray:
    """Returns each pair's angle per step. Models for long texts slow some or all of them."""

    def setting(name: str) -> float:
        return real("config.json", name, rope[name], above=0, finite=True)

    rates = setting("rope_theta") ** -(np.arange(0, size, 2) / size)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if rope.get("partial_rotary_factor", 1) != 1:
        raise unsupported("a partial_rotary_factor")
    if kind == "default":
        return rates
    if kind == "linear":
        return rates / setting("factor")
    if kind != "llama3":
        raise unsupported(f"rope_type={kind!r}")
    # Pairs that came round often within the original context stay, and the slowest are stretched.
    turns = rates * setting("original_max_position_embeddings") / (2 * math.pi)
    kept = np.interp(turns, [setting("low_freq_factor"), setting("high_freq_factor")], [0, 1])
    return rates * (kept + (1 - kept) / setting("factor"))


_NAMES = {
    r"^model\.": "",
    r"^embed_tokens": "tokens",
    r"^layers": "blocks",
    r"input_layernorm": "norm1",
    r"self_attn\.q_proj": "attention.query",
    r"self_attn\.k_proj": "attention.key",
    r"self_attn\.v_proj": "attention.value",
    r"self_attn\.o_proj": "attention.output",
    r"post_attention_layernorm": "norm2",
    r"(gate|up|down)_proj": r"\1",
    r"^score": "head",
}


def load(checkpoint: Checkpoint) -> Llama:
    config = checkpoint.settings(
        Config, rope_interleaved=False, partial_rotary_factor=1, is_causal=True
    )
    given = checkpoint.config
    checkpoint.drop(r"rotary_emb\.inv_freq$")
    checkpoint.rename(_NAMES)
    model = Llama(config, given.get("rope_scaling") or given.get("rope_parameters") or {})
    model._load(checkpoint, config.tie_word_embeddings)
    return model
