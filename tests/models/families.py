"""Small checkpoints of each family, with seeded weights, and what their own library computed."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from tests.models.weights import POOL

RECORDING = Path(__file__).with_name("families.npz")

TEXT = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4}
BERT = TEXT | {"intermediate_size": 24, "max_position_embeddings": 20, "layer_norm_eps": 0.01}
GPT2 = {"vocab_size": 50, "n_embd": 16, "n_layer": 2, "n_head": 4, "n_positions": 20}
GPT2 |= {"bos_token_id": None, "eos_token_id": None}
LLAMA = TEXT | {"intermediate_size": 24, "num_key_value_heads": 2, "rms_norm_eps": 0.01}
LLAMA |= {"eos_token_id": None}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
VIT = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "image_size": 32}
VIT |= {"patch_size": 8, "intermediate_size": 20}
CONVNEXT = {"depths": [1, 2], "hidden_sizes": [8, 12], "num_stages": 2}
RESNET = {"depths": [1, 2], "hidden_sizes": [16, 24], "embedding_size": 8}
THREE, UNTIED = {"num_labels": 3}, {"tie_word_embeddings": False}

# A class of transformers, before any slash, and its config.
TRANSFORMERS = {
    "BertModel": BERT,
    "BertForMaskedLM": BERT,
    "BertForMaskedLM/untied": BERT | UNTIED | {"hidden_act": "relu"},
    "BertForSequenceClassification": BERT | THREE,
    "BertForTokenClassification": BERT | THREE,
    "RobertaModel": BERT,
    "RobertaForMaskedLM": BERT,
    "RobertaForSequenceClassification": BERT | THREE,
    "XLMRobertaModel": BERT,
    "GPT2Model": GPT2,
    "GPT2LMHeadModel": GPT2,
    "GPT2LMHeadModel/untied": GPT2 | UNTIED | {"n_inner": 20, "activation_function": "gelu"},
    "GPT2ForSequenceClassification": GPT2 | THREE | {"pad_token_id": 1},
    "LlamaModel": LLAMA,
    "LlamaForCausalLM": LLAMA,
    "LlamaForCausalLM/tied": LLAMA | {"tie_word_embeddings": True, "attention_bias": True},
    "LlamaForCausalLM/3": LLAMA | {"head_dim": 8, "rope_parameters": LLAMA3, "mlp_bias": True},
    "LlamaForCausalLM/linear": LLAMA | {"rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "LlamaForSequenceClassification": LLAMA | THREE | {"pad_token_id": 1},
    "ViTModel": VIT | {"qkv_bias": False},
    "ViTForImageClassification": VIT | THREE,
    "Dinov2Model": VIT,
    "Dinov2ForImageClassification": VIT | THREE | {"use_swiglu_ffn": True},
    "ConvNextModel": CONVNEXT,
    "ConvNextForImageClassification": CONVNEXT | THREE,
    "ConvNextV2ForImageClassification": CONVNEXT | THREE,
    "ResNetModel": RESNET | {"layer_type": "basic"},
    "ResNetForImageClassification": RESNET | THREE,
}
SMALL_CONVNEXT = {"depths": [1, 1, 2, 1], "dims": [16, 24, 32, 40]}
# An architecture of timm, and its model_args.
TIMM = {
    "vit_tiny_patch16_224": {"img_size": 32},
    "convnext_atto": SMALL_CONVNEXT,
    "convnext_atto_ols": SMALL_CONVNEXT,
    "convnext_tiny_hnf": SMALL_CONVNEXT,
    "convnext_large_mlp": SMALL_CONVNEXT,
    "convnextv2_atto": SMALL_CONVNEXT,
    "efficientnet_b0": {},
    "efficientnet_es": {},
    "tf_efficientnet_lite0": {},
    "tf_efficientnetv2_b0": {},
    "mobilenetv2_050": {},
    "mobilenetv3_small_050": {},
    "mobilenetv3_large_100": {"global_pool": "max"},
    "tf_mobilenetv3_small_minimal_100": {},
    "resnet26": {},
}
TEXT_CASES = [name for name, config in TRANSFORMERS.items() if "vocab_size" in config]


def inputs_for(case):
    rng = np.random.RandomState(0)
    if case not in TEXT_CASES:
        size = (
            (32, 32) if case.startswith("vit") else (48, 40) if case in TRANSFORMERS else (64, 49)
        )
        return (rng.randn(2, 3, *size).astype(np.float32) * np.float32([[[[0.5]]], [[[2]]]]),)
    mask = np.arange(9) < np.array([[9], [5]])
    return np.where(mask, rng.randint(2, 50, mask.shape), 1), mask.astype(np.int64)


def tensor_for(name, shape):
    if name.endswith("num_batches_tracked"):
        return np.array(7)
    noise = np.resize(np.roll(POOL, zlib.crc32(name.encode()) % len(POOL)), shape)
    if len(shape) > 1:
        return noise * np.float32(math.sqrt(4 / math.prod(shape[1:])))
    if name.endswith("conv_expand.bias"):  # gates that are mostly open, or the image would fade
        return 3 + 2 * noise
    return 1 + 0.4 * noise if name.endswith(("weight", "running_var")) else 0.3 * noise


def recorded(case, what):
    with np.load(RECORDING) as file:
        value = file[f"{case}/{what}"]
    return json.loads(value.item()) if what in ("config", "shapes") else value


def tensors_of(case):
    return {name: tensor_for(name, shape) for name, shape in recorded(case, "shapes").items()}


def publish(folder, case, tensors=None, **changes):
    """Writes the checkpoint into ``folder``, with ``changes`` to its config."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(recorded(case, "config") | changes))
    save_file(tensors_of(case) if tensors is None else tensors, folder / "model.safetensors")
    return folder
