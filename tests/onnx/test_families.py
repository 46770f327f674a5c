"""A small model of each family of ``from_pretrained``, with its length or image size free."""

import numpy as np
import pytest

from nnkit import models
from nnkit.onnx import export
from tests.models.families import TEXT_CASES, inputs_for, publish
from tests.onnx.runtime import assert_agrees, session_of

CASES = ["BertModel", "RobertaForSequenceClassification", "GPT2ForSequenceClassification"]
CASES += ["LlamaForCausalLM/3", "Dinov2ForImageClassification", "ConvNextV2ForImageClassification"]
CASES += ["ResNetModel", "tf_mobilenetv3_small_minimal_100"]


def texts(n, length):
    mask = np.arange(length) <= np.random.randint(length, size=(n, 1))
    return np.random.randint(2, 50, (n, length)), mask


@pytest.mark.parametrize("case", CASES)
def test_a_family_runs_at_sizes_that_were_never_traced(case, tmp_path):
    model, path = models.from_pretrained(publish(tmp_path, case)), tmp_path / "model.onnx"
    example = inputs_for(case)
    if case in TEXT_CASES:
        axes = {1: "length"}
        others = [texts(*size) for size in [(1, 1), (3, 7), (2, 17)]]
    else:
        axes = {2: "height", 3: "width"}
        others = [[np.random.randn(*shape)] for shape in [(1, 3, 33, 35), (3, 3, 45, 83)]]
    names = [f"x{i}" for i in range(len(example))]
    export(model, example, path, names, dynamic_axes=dict.fromkeys(names, axes))
    session = session_of(path)
    for arrays in others:
        assert_agrees(session, model, [x.astype(y.dtype) for x, y in zip(arrays, example)], 1e-4)
