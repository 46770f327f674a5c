"""Published models on a GPU: the same results, text and adapters."""

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import models
from tests.models.families import inputs_for, publish, recorded


@pytest.mark.parametrize(
    "case", ["RobertaForSequenceClassification", "Dinov2Model", "ConvNextV2ForImageClassification"]
)
def test_results(cupy, tmp_path, case):
    model = models.from_pretrained(publish(tmp_path, case)).to_gpu()
    y = model(*map(cupy.asarray, inputs_for(case)))
    np.testing.assert_allclose(y.array.get(), recorded(case, "y"), atol=1e-4)


@pytest.mark.parametrize("case", ["GPT2LMHeadModel", "LlamaForCausalLM/3"])
def test_adapters_and_generation(cupy, tmp_path, case):
    model = models.from_pretrained(publish(tmp_path, case)).to_gpu()
    ids, mask = map(cupy.asarray, inputs_for(case))
    models.add_lora(model, layers="query")
    optimizer = nnkit.optimizers.SGD(0.5).setup(model)
    optimizer.update(lambda: F.softmax_cross_entropy(model(ids, mask).mT, ids))
    models.save_lora(tmp_path / "a", model)
    models.merge_lora(model)
    models.load_lora(tmp_path / "a", on_host := models.from_pretrained(tmp_path))
    expected = on_host.generate(ids.get(), 3, attention_mask=mask.get())
    np.testing.assert_array_equal(model.generate(ids, 3, attention_mask=mask), expected)
