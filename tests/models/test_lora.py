import numpy as np
import pytest
from safetensors.numpy import load_file

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import models
from tests.models.families import inputs_for, publish

X, LABELS = np.random.RandomState(0).randn(4, 2, 3).astype(np.float32), np.array([0, 1, 1, 0])


def net(hidden=5):
    np.random.seed(1)
    return nnkit.Sequential(L.Linear(6, hidden), L.BatchNormalization(hidden), L.Linear(hidden, 2))


def train(model, x, labels):
    optimizer = nnkit.optimizers.Adam(lr=0.05).setup(model)
    for _ in range(3):
        optimizer.update(lambda: F.softmax_cross_entropy(model(*x), labels))
    return model.eval()(*x).array


def test_the_adapter_adds_its_scaled_product():
    layer = L.Linear(3, 4, last_axis=True)
    before = layer(X).array
    models.add_lora(layer, rank=2, alpha=6)
    np.testing.assert_array_equal(layer(X).array, before)
    layer.lora_B.array[...] = np.random.randn(4, 2)
    change = 3 * X @ (layer.lora_B.array @ layer.lora_A.array).T
    np.testing.assert_allclose(layer(X).array, before + change, atol=1e-5)


@pytest.mark.parametrize("case", [None, "BertModel", "RobertaForMaskedLM", "LlamaForCausalLM"])
def test_train_save_load_and_merge(tmp_path, case):
    def make():
        return models.from_pretrained(publish(tmp_path, case), 2).train() if case else net()

    x, labels = (inputs_for(case), LABELS[:2]) if case else ((X,), LABELS)
    model, other, path = make(), make(), tmp_path / "adapters.safetensors"
    weights = {name: param.array.copy() for name, param in model.namedparams()}
    models.add_lora(model, rank=2, alpha=4, dropout=0.1)
    y = train(model, x, labels)
    params = dict(model.namedparams())
    changed = {name for name, array in weights.items() if (params[name].array != array).any()}
    assert all(name.startswith(("/head", "/pooler")) for name in changed)
    assert ("/head/W" in changed) == bool(case)
    assert all(params[name].grad is None for name in weights.keys() - changed)

    models.save_lora(path, model)
    assert {f"/{key}" for key in load_file(path)} & weights.keys() == changed
    models.load_lora(path, other)
    np.testing.assert_array_equal(other.eval()(*x).array, y)
    assert other.count_params(trainable=True) == model.count_params(trainable=True)

    models.merge_lora(model)
    assert dict(model.namedparams()).keys() == weights.keys()
    np.testing.assert_allclose(model(*x).array, y, atol=1e-4)


@pytest.mark.parametrize("merges", [False, True])
def test_all_that_changed_is_saved_whether_it_is_frozen_by_then_or_not(tmp_path, merges):
    models.add_lora(model := net(), layers="0", dropout=0.3)
    model[1].enable_update()
    if merges:
        train(model, (X,), LABELS)
        models.merge_lora(model)
        models.add_lora(model, layers="2", dropout=0.3)
    y = train(model, (X,), LABELS)
    model.disable_update()
    models.save_lora(tmp_path / "a", nnkit.training.WeightAverage(model).model)
    models.load_lora(tmp_path / "a", other := net())
    np.testing.assert_array_equal(other.eval()(X).array, y)
    assert other[2 * merges].lora_dropout == 0.3


def test_other_adapters_do_not_load_over_weights_that_these_changed(tmp_path):
    models.add_lora(model := net())
    models.save_lora(tmp_path / "a", model)
    model[1].gamma.array += 1
    with pytest.raises(ValueError, match="not in the file:\n  1/gamma"):
        models.load_lora(tmp_path / "a", model)


def test_a_new_head_learns_on_loaded_adapters(tmp_path):
    models.add_lora(model := models.from_pretrained(publish(tmp_path, "BertModel")))
    models.save_lora(tmp_path / "a", model)
    models.load_lora(tmp_path / "a", other := models.from_pretrained(tmp_path, num_classes=2))
    assert other.head.W.requires_grad and not other.tokens.W.requires_grad


def test_layers_are_chosen_by_the_ends_of_their_paths(tmp_path):
    model = models.from_pretrained(publish(tmp_path, "LlamaForCausalLM"))
    models.add_lora(model, layers=["query", "1/mlp/up", model.lm_head])
    adapted = [name.removesuffix("/lora_A") for name, _ in model.namedparams() if "_A" in name]
    queries = [f"/blocks/{i}/attention/query" for i in range(2)]
    assert adapted == [*queries, "/blocks/1/mlp/up", "/lm_head"]


def test_merging_leaves_a_tied_embedding_alone():
    model = nnkit.Sequential(L.EmbedID(5, 3), L.Linear(3, 5))
    model[1].W = model[0].W
    models.add_lora(model)
    y = train(model, (LABELS,), LABELS)
    models.merge_lora(model)
    np.testing.assert_allclose(model(LABELS).array, y, atol=1e-5)


@pytest.mark.parametrize("other", [lambda: net(hidden=4), lambda: net()[0]])
def test_adapters_that_do_not_fit_change_nothing(tmp_path, other):
    models.add_lora(model := net())
    models.save_lora(tmp_path / "a", model)
    count = (other := other()).count_params()
    with pytest.raises(ValueError, match="does not fit"):
        models.load_lora(tmp_path / "a", other)
    assert other.count_params() == other.count_params(trainable=True) == count


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.add_lora(net(), layers="q_proj"), r"'q_proj' is none.*\['0', '2'\]"),
        (lambda: models.add_lora(net(), rank=0), "rank must be"),
        (lambda: models.add_lora(L.Linear(3)), "no weights yet"),
        (lambda: models.add_lora(L.EmbedID(2, 2)), "no L.Linear"),
        (lambda: [models.add_lora(model) for model in [net()] * 2], "has an adapter already"),
        (lambda: models.merge_lora(net()), "has no adapters"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
