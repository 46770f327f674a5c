"""The jobs of benchmarks.pretrained, in transformers on PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
import transformers

from benchmarks.torch_side import describe

__all__ = ["decoding_step", "describe", "tuning_step"]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def tuning_step(name: str, ids: np.ndarray, mask: np.ndarray, dtype: str) -> Callable:
    kind = transformers.AutoModelForSequenceClassification
    model = kind.from_pretrained(name, num_labels=2, dtype=dtype).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, weight_decay=0.01, fused=True)
    inputs = {"input_ids": torch.tensor(ids), "attention_mask": torch.tensor(mask)}

    def step(labels: np.ndarray) -> float:
        optimizer.zero_grad()
        loss = model(**inputs, labels=torch.tensor(labels)).loss
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def decoding_step(name: str, ids: np.ndarray, count: int, dtype: str) -> Callable:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    model.generation_config.eos_token_id = None
    return torch.inference_mode()(lambda: model.generate(torch.tensor(ids), max_new_tokens=count))
