"""Inference in ONNX Runtime, with all its graph optimizations (the default)."""

import os
from collections.abc import Callable

import numpy as np
import onnxruntime

THREADS = int(os.environ["OMP_NUM_THREADS"])  # set for every peer; ONNX Runtime does not read it


def inference_step(path: str, x: np.ndarray) -> Callable[[], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: x}
    return lambda: session.run(None, inputs)[0]


def describe(gpu: None) -> dict:
    return {"version": onnxruntime.__version__, "threads": THREADS}
