"""Inference in ONNX Runtime, with all its graph optimizations (the default)."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

THREADS = int(os.environ["OMP_NUM_THREADS"])  # set for every peer; ONNX Runtime does not read it


def load(path: Path) -> Callable[..., np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs)))[0]


def describe(gpu: None) -> dict:
    return {"version": onnxruntime.__version__, "threads": THREADS}
