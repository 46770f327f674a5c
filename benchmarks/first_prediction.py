"""Loads ResNet-50 in one runner and predicts once. Prints the time then, and the peak MB."""

import importlib
import sys
import time
from pathlib import Path

from benchmarks.inference_workloads import images, onnx_file, weights_file
from benchmarks.memory import peak_memory_mb


def main(runner: str, folder: str) -> None:
    (x,) = images(1)
    if runner == "nnkit":
        import nnkit

        model = nnkit.models.resnet50(weights_file(Path(folder), "resnet50"))
        nnkit.compile_inference(model)(x)
    else:
        side = importlib.import_module(f"benchmarks.{runner}_side")
        side.load(onnx_file(Path(folder), "resnet50", 1))(x)
    print(time.time(), peak_memory_mb())


if __name__ == "__main__":
    main(*sys.argv[1:])
