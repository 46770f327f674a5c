"""Runs exported files in ONNX Runtime."""

import inspect
import re

import numpy as np
import onnxruntime

import nnkit


def session_of(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def flattened(outputs):
    if isinstance(outputs, dict):
        outputs = list(outputs.values())
    if isinstance(outputs, tuple | list):
        return [y for part in outputs for y in flattened(part)]
    return [] if outputs is None else [nnkit.as_array(outputs)]


def evaluated(model, arrays):
    with nnkit.using_config("train", False), nnkit.no_backprop_mode():
        return flattened(model(*[nnkit.as_variable(x.copy()) for x in arrays]))


def assert_agrees(session, model, arrays, tolerance=2e-5):
    feed = {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)}
    for got, expected in zip(session.run(None, feed), evaluated(model, arrays), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, expected)


def line_of(model):
    lines, first = inspect.getsourcelines(model)
    line = first + next((i for i, text in enumerate(lines) if "# here" in text), 0)
    return re.escape(f"{inspect.getfile(model)}:{line}") + r"\b"
