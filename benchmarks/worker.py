"""One runner of a benchmark, in a process that imports one framework only.

Each line of standard input is a request in JSON, and gets one line of JSON in answer.

    {"train": WORKLOAD, "gpu": ID, "batch": N}   a training step (the last two are optional)
    {"infer": NET, "batch": N, "folder": PATH}   a prediction, which is saved there as RUNNER.npy;
                                                 one for each length of text if "lengths" is true
    {"layer": FIELDS}                            forward and backward of a layers.Convolution
    {"call": TEXT, "channels_last": BOOL}        forward and backward of one of calls.CALLS,
                                                 between other ops if "inside_net" is true
    {"tune": [BATCH, SHORTEST, LONGEST]}         a step of fine-tuning a published model
    {"decode": BATCH}                            a token of one
    {"seconds": S}                               repeat the current job for so long
    {"predict": N}                               predict the current job's time on N threads

A new job replaces the current one, is warmed up ("warm_up" steps, if given) and answers with a
description of the runner. "seconds" answers with the steps' times, and with the memory in two
parts: the process's peak after its imports (0 for a GPU's memory), and the peak above that.
"""

import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import numpy as np
from numpy.random import default_rng  # NumPy would import it later, as part of a job

from benchmarks import pretrained_workloads as published
from benchmarks.calls import CALLS
from benchmarks.inference_workloads import INFERENCE, onnx_file, padded_text, weights_file
from benchmarks.layers import Convolution
from benchmarks.memory import peak_memory_mb
from benchmarks.modern import MODERN, sample_labels
from benchmarks.workloads import WORKLOADS

WARM_UP_STEPS = 3
# Each runner's module, and the options that its steps take.
SIDES = {
    "nnkit": ("nnkit_side", {}),
    "torch-nchw": ("torch_side", {"channels_last": False}),
    "torch-channels-last": ("torch_side", {"channels_last": True}),
    "nnkit-plain": ("nnkit_side", {"compiled": False}),
    "onnxruntime": ("onnxruntime_side", {}),
    "openvino": ("openvino_side", {}),
    "transformers": ("transformers_side", {"dtype": "float32"}),
    "transformers-bfloat16": ("transformers_side", {"dtype": "bfloat16"}),
}
TimedStep = Callable[[], float]  # takes a step and returns its seconds


def random_array(shape: tuple[int, ...]) -> np.ndarray:
    return default_rng(0).standard_normal(shape, np.float32)


def timed(step: Callable[[], object]) -> TimedStep:
    def timed_step() -> float:
        start = time.perf_counter()
        step()
        return time.perf_counter() - start

    return timed_step


def timed_training(
    train: Callable, draw_targets: Callable, side: ModuleType, gpu: int | None
) -> TimedStep:
    def timed_step() -> float:
        # New targets each time: a net that had learnt its one batch would have no gradients left.
        targets = draw_targets()
        start = time.perf_counter()
        loss = train(targets)
        if gpu is not None:
            side.synchronize(gpu)  # or the clock would stop while the GPU is still at work
        seconds = time.perf_counter() - start
        if not math.isfinite(loss):
            sys.exit(f"The loss is {loss}, so the times would mean nothing.")
        return seconds

    return timed_step


def timed_prediction(job: dict, side: ModuleType, options: dict) -> TimedStep:
    name, batch, folder = job["infer"], job["batch"], Path(job["folder"])
    if hasattr(side, "load"):
        predict = side.load(onnx_file(folder, name, batch))
    else:
        predict = side.predictor(INFERENCE[name], weights_file(folder, name), **options)
    if job.get("lengths"):
        texts = [padded_text(batch, length) for length in default_rng(0).permutation(113) + 16]
        predict_all = timed(lambda: [predict(*text) for text in texts])
        return lambda: predict_all() / len(texts)
    inputs = INFERENCE[name].inputs(batch)
    np.save(folder / f"{job['runner']}.npy", predict(*inputs))
    return timed(lambda: predict(*inputs))


def build(job: dict, side: ModuleType, options: dict) -> tuple[TimedStep, int]:
    """Returns the job's step and its batch size."""
    np.random.seed(0)
    if "layer" in job:
        layer = Convolution(**job["layer"])
        x, gy = random_array(layer.input_shape), random_array(layer.output_shape)
        return timed(side.layer_step(layer, x, gy, **options)), layer.batch
    if "call" in job:
        call = CALLS[job["call"]]
        arrays = call.arrays(job["channels_last"])
        return timed(side.call_step(call, *arrays, job.get("inside_net", False))), 1
    if "infer" in job:
        return timed_prediction(job, side, options), job["batch"]
    if "tune" in job:
        train = side.tuning_step(
            published.ENCODER, *published.padded_texts(*job["tune"]), **options
        )
        batch = job["tune"][0]
        return timed_training(train, lambda: np.random.randint(2, size=batch), side, None), batch
    if "decode" in job:
        ids, count = (
            published.token_ids(job["decode"], published.PROMPT_TOKENS),
            published.NEW_TOKENS,
        )
        decode = timed(side.decoding_step(published.DECODER, ids, count, **options))
        return lambda: decode() / count, len(ids)
    workload, gpu = (WORKLOADS | MODERN)[job["train"]], job.get("gpu")
    batch = job.get("batch", workload.input_shape[0] if gpu is None else workload.gpu_batch)
    shape = (batch, *workload.input_shape[1:])
    if job["train"] in MODERN:
        train = side.modern_step(workload, workload.inputs(shape), gpu=gpu, **options)
        targets = workload.targets
    else:
        train = side.training_step(workload, random_array(shape), gpu=gpu, **options)
        targets = sample_labels
    return timed_training(train, lambda: targets(shape), side, gpu), batch


def repeat(step: TimedStep, seconds: float) -> list[float]:
    deadline = time.perf_counter() + seconds
    times = [step()]
    while time.perf_counter() < deadline:
        times.append(step())
    return times


def main(runner: str) -> None:
    name, _, tuning = runner.partition("+")
    module, options = SIDES[name]
    options = options | ({"compiled": True} if tuning == "compiled" else {})
    side = importlib.import_module(f"benchmarks.{module}")
    import_mb = peak_memory_mb()
    step = gpu = None
    for request in map(json.loads, sys.stdin):
        if "seconds" in request:
            times = repeat(step, request["seconds"])
            if gpu is None:
                memory = {"import_mb": import_mb, "job_mb": peak_memory_mb() - import_mb}
            else:
                memory = {"import_mb": 0, "job_mb": side.peak_gpu_bytes(gpu) / 1e6}
            answer = {"times": times, "memory": memory}
        elif "predict" in request:
            answer = side.predicted(step, request["predict"])
        else:
            step, gpu = None, request.get("gpu")  # frees the last job's arrays first
            step, batch = build(request | {"runner": runner}, side, options)
            for _ in range(request.get("warm_up", WARM_UP_STEPS)):
                step()
            if gpu is not None and runner != "nnkit":
                side.forget_warm_up(gpu)
            answer = side.describe(gpu) | {"batch": batch}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
