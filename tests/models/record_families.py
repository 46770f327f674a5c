"""Records the configs, shapes and results of families.py's cases in families.npz.

Run `python -m tests.models.record_families` with transformers and timm installed. The file is from
transformers 5.27.1 and timm 1.0.32. They run in float64, so that a test sees only our rounding.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.models.families import RECORDING, TIMM, TRANSFORMERS, inputs_for, tensor_for


def from_transformers(case, x):
    kind = getattr(transformers, case.partition("/")[0])
    with tempfile.TemporaryDirectory() as folder:
        kind(kind.config_class(**TRANSFORMERS[case])).save_pretrained(folder)
        path = Path(folder, "model.safetensors")
        shapes = {name: array.shape for name, array in load_file(path).items()}
        save_file({name: tensor_for(name, shape) for name, shape in shapes.items()}, path)
        config = json.loads(Path(folder, "config.json").read_text())
        model = kind.from_pretrained(folder).double()
    arguments = dict(zip(["input_ids", "attention_mask"] if len(x) > 1 else ["pixel_values"], x))
    resizing = {"interpolate_pos_encoding": True} if case.startswith("ViT") else {}
    results = {"y": model(**arguments, **resizing)[0]}
    if model.can_generate():
        results["greedy"] = model.generate(x[0][:1, :4], max_new_tokens=8)
        results["penalized"] = model.generate(
            x[0][:1, :4], max_new_tokens=8, repetition_penalty=3.0
        )
    return config, shapes, results


def from_timm(case, x):
    model = timm.create_model(case, num_classes=7, **TIMM[case])
    shapes = {name: tuple(tensor.shape) for name, tensor in model.state_dict().items()}
    model.load_state_dict({name: torch.tensor(tensor_for(name, s)) for name, s in shapes.items()})
    return (
        {"architecture": case, "model_args": TIMM[case]},
        shapes,
        {"y": model.double().eval()(*x)},
    )


recording = {}
torch.set_grad_enabled(False)
for case in *TRANSFORMERS, *TIMM:
    x = [torch.tensor(a.astype(float) if a.dtype.kind == "f" else a) for a in inputs_for(case)]
    config, shapes, results = (from_timm if case in TIMM else from_transformers)(case, x)
    recording |= {f"{case}/{name}": y.numpy() for name, y in results.items()}
    for name, value in ("config", config), ("shapes", shapes):
        recording[f"{case}/{name}"] = np.array(json.dumps(value).encode())
    y = recording[f"{case}/y"] = recording[f"{case}/y"].astype(np.float32)
    print(case, y.shape, "largest", abs(y).max(), "apart", abs(y[0] - y[1]).max())
np.savez_compressed(RECORDING, **recording)
