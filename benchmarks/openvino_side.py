"""Inference in OpenVINO, tuned for latency and held to float32."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openvino

THREADS = int(os.environ["OMP_NUM_THREADS"])  # set for every peer; OpenVINO does not read it
SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": THREADS,
}


def load(path: Path) -> Callable[..., np.ndarray]:
    request = openvino.Core().compile_model(str(path), "CPU", SETTINGS).create_infer_request()
    return lambda *inputs: request.infer(list(inputs), share_inputs=True)[0]


def describe(gpu: None) -> dict:
    return {"version": openvino.__version__.partition("-")[0], "threads": THREADS}
