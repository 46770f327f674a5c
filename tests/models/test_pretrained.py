"""from_pretrained: each family against its own library, and the forms that checkpoints come in."""

import copy
import json
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import nnkit
import nnkit.functions as F
from nnkit import models, serializers
from tests.models.families import (
    TEXT_CASES,
    TIMM,
    TRANSFORMERS,
    inputs_for,
    publish,
    recorded,
    tensors_of,
)
from tests.models.published import RECORDED, write_checkpoint
from tests.models.weights import images_for

BERT, GPT2, LLAMA = "BertModel", "GPT2LMHeadModel", "LlamaForCausalLM"
VIT, RESNET = "ViTForImageClassification", "ResNetForImageClassification"
FAMILIES = [BERT, "RobertaModel", GPT2, LLAMA, "Dinov2Model", "convnextv2_atto"]
FAMILIES += ["mobilenetv3_small_050", RESNET]


def assert_matches(model, case, atol=1e-4):
    y = model(*inputs_for(case)).array
    np.testing.assert_allclose(y, recorded(case, "y"), rtol=0, atol=atol, strict=True)


@pytest.mark.parametrize("case", [*TRANSFORMERS, *TIMM])
def test_results_match_the_library_that_saved_it(tmp_path, case):
    expected = recorded(case, "y")
    assert abs(expected[0] - expected[1]).max() > 0.05, "the input hardly matters"
    assert_matches(models.from_pretrained(publish(tmp_path, case)), case)
    assert np.random.rand() == np.random.RandomState(0).rand(), "weights were drawn in vain"


@pytest.mark.parametrize("case", FAMILIES)
def test_a_new_head_trains_and_the_model_can_be_saved_and_copied(tmp_path, case):
    x, labels = inputs_for(case), np.array([0, 4])
    model = models.from_pretrained(publish(tmp_path, case), num_classes=5).train()
    F.softmax_cross_entropy(model(*x), labels).backward()
    assert [name for name, param in model.namedparams() if param.grad is None] == []
    y = model.eval()(*x).array
    assert y.shape == (2, 5) and model.num_classes == 5
    serializers.save_safetensors(tmp_path / "tuned.safetensors", model)
    other = models.from_pretrained(tmp_path, num_classes=5)
    serializers.load_safetensors(tmp_path / "tuned.safetensors", other)
    for twin in other, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(twin(*x).array, y)
    predict = nnkit.compile_inference(model)
    np.testing.assert_allclose(predict(*x), y, atol=1e-4)
    assert "without a plan" not in str(predict)


def test_a_head_of_the_right_size_stays_with_its_names(tmp_path):
    publish(tmp_path, VIT, id2label={"2": "c", "0": "a", "1": "b"})
    model = models.from_pretrained(tmp_path, num_classes=3)
    assert_matches(model, VIT)
    assert model.classes == ["a", "b", "c"]
    assert models.from_pretrained(tmp_path, num_classes=2).classes is None


def test_a_tagger_stays_one(tmp_path):
    model = models.from_pretrained(publish(tmp_path, "BertForTokenClassification"), num_classes=5)
    assert model(*inputs_for(BERT)).shape == (2, 9, 5)


def test_it_comes_in_evaluation_mode(tmp_path):
    model, x = models.from_pretrained(publish(tmp_path, BERT)), inputs_for(BERT)
    assert (model(*x).array == model(*x).array).all()
    assert (model.train()(*x).array != model(*x).array).any()


@pytest.mark.parametrize("case", [c for c in TEXT_CASES if "Sequence" in c or c in (GPT2, LLAMA)])
def test_padding_changes_nothing(tmp_path, case):
    model, (ids, mask) = models.from_pretrained(publish(tmp_path, case)), inputs_for(case)
    alone = model(ids[1:, :5]).array[0]
    for shift in (0, 4) if case.startswith(("GPT2", "Llama")) else (0,):
        y = model(np.roll(ids, shift, 1), np.roll(mask, shift, 1)).array[1]
        np.testing.assert_allclose(y if y.ndim == 1 else y[shift : shift + 5], alone, atol=1e-5)


def test_a_float16_classifier_finds_the_last_of_many_tokens(tmp_path):
    with nnkit.using_config("dtype", np.float16):
        model = models.from_pretrained(publish(tmp_path, "LlamaForSequenceClassification"))
    ids = np.random.randint(2, 50, (1, 2100))
    np.testing.assert_array_equal(model(ids).array, model.head(model.features(ids)[:, -1]).array)


def shard(folder, tensors, count=3):
    (folder / "model.safetensors").unlink()
    places = {name: f"model-{i % count}.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: t for name, t in tensors.items() if places[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-4), (ml_dtypes.bfloat16, 0.1)])
@pytest.mark.parametrize("case", [GPT2, LLAMA])
def test_shards_of_any_float(tmp_path, case, dtype, atol):
    tensors = {name: t.astype(dtype) for name, t in tensors_of(case).items()}
    model = models.from_pretrained(shard(publish(tmp_path, case), tensors))
    assert_matches(model, case, atol)
    (embedding,) = (t for name, t in tensors.items() if "wte" in name or "embed" in name)
    np.testing.assert_array_equal(model.tokens.W.array, embedding.astype(np.float32), strict=True)


def test_loading_takes_little_more_memory_than_the_weights(tmp_path):
    publish(tmp_path, "vit_tiny_patch16_224")
    models.from_pretrained(tmp_path)  # which imports what it needs
    tracemalloc.start()
    model = models.from_pretrained(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1 < peak / (4 * model.count_params()) < 1.15


def renamed(case, change):
    return {change(name): tensor for name, tensor in tensors_of(case).items()}


def old_bert(name):
    return name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")


@pytest.mark.parametrize(
    ("case", "change", "extra"),
    [
        (BERT, lambda name: f"bert.{old_bert(name)}", "bert.embeddings.position_ids"),
        (GPT2, lambda name: name.removeprefix("transformer."), "h.0.attn.masked_bias"),
        (
            GPT2,
            lambda name: name.replace("transformer.wte", "lm_head"),
            "transformer.h.1.attn.bias",
        ),
        (LLAMA, str, "model.layers.0.self_attn.rotary_emb.inv_freq"),
    ],
)
def test_older_names_and_buffers(tmp_path, case, change, extra):
    publish(tmp_path, case, renamed(case, change) | {extra: np.ones(3, np.int64)})
    config = tmp_path / "config.json"
    config.write_text(config.read_text(), "utf-8-sig")
    assert_matches(models.from_pretrained(config), case)


def test_the_older_form_of_rotary_settings(tmp_path):
    case = "LlamaForCausalLM/3"
    scaling = recorded(case, "config")["rope_parameters"]
    base = scaling.pop("rope_theta")
    publish(tmp_path, case, rope_parameters=None, rope_theta=base, rope_scaling=scaling)
    assert_matches(models.from_pretrained(tmp_path), case)


def test_a_tied_head_that_differs_is_used(tmp_path):
    case = "GPT2LMHeadModel/untied"
    assert_matches(models.from_pretrained(publish(tmp_path, case, tie_word_embeddings=True)), case)


@pytest.mark.parametrize("name", ["resnet18", "vgg16"])
def test_the_named_architectures_load_by_their_config_too(tmp_path, name):
    write_checkpoint(tmp_path / "model.safetensors", name, "timm")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": name}))
    y = models.from_pretrained(tmp_path)(images_for(name)[0]).array
    np.testing.assert_allclose(y, RECORDED[f"{name}/timm/0"], atol=1e-4)


@pytest.mark.parametrize(
    ("case", "changes", "message"),
    [
        (BERT, {"model_type": "t5"}, "model_type is 't5'"),
        (BERT, {"position_embedding_type": "relative_key"}, "position_embedding_type='relative_k"),
        (BERT, {"is_decoder": True}, "is_decoder=True"),
        (BERT, {"hidden_act": "mish"}, "hidden_act must be"),
        (BERT, {"hidden_size": "16"}, "hidden_size must be an integer"),
        (BERT, {"hidden_dropout_prob": 1.5}, "hidden_dropout_prob must be"),
        (BERT, {"num_attention_heads": 5}, "multiple of n_heads"),
        (BERT, {"num_hidden_layers": 1}, "Of no layer:\n  encoder.layer.1."),
        (BERT, {"num_hidden_layers": 3}, "Missing:\n  blocks.2."),
        (BERT, {"vocab_size": 51}, r"word_embeddings.weight has shape \(50, 16\), not \(51, 16\)"),
        (BERT, {"architectures": ["BertForMultipleChoice"]}, "head of a BertForMultipleChoice"),
        (GPT2, {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        (GPT2, {"tie_word_embeddings": False}, "Missing:\n  lm_head.weight"),
        (LLAMA, {"rope_scaling": {"type": "yarn", "factor": 2}}, "rope_type='yarn'"),
        (LLAMA, {"rope_scaling": {"rope_type": "linear"}}, "lacks 'factor'"),
        (LLAMA, {"quantization_config": {"bits": 4}}, "quantized"),
        (LLAMA, {"is_causal": False}, "is_causal=False"),
        (VIT, {"image_size": [16, 64]}, "oblong images"),
        (VIT, {"num_hidden_layers": 3}, "num_hidden_layers=3, but its weights 2"),
        (RESNET, {"downsample_in_bottleneck": True}, "downsample_in_bottleneck=True"),
        ("convnext_atto", {"architecture": "convnext_zepto_rms"}, "convnext_zepto_rms"),
        ("convnext_atto", {"model_args": {"act_layer": "relu"}}, "act_layer='relu'"),
        ("resnet26", {"architecture": "efficientnet_b0"}, "no conv_stem.weight"),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, "global_pool='avg'"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_an_error(tmp_path, case, changes, message):
    with pytest.raises(ValueError, match=message) as error:
        models.from_pretrained(publish(tmp_path, case, **changes))
    assert str(tmp_path) in str(error.value)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "{", "not JSON"),
        ("config.json", "[]", "must hold a dict"),
        ("model-1.safetensors", None, "lacks model-1.safetensors"),
        ("model-1.safetensors", "version https://git-lfs", "cut short, damaged"),
        ("model.safetensors.index.json", None, "has no model.safetensors"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "../b"}}', "outside the model's"),
    ],
)
def test_a_broken_folder_is_explained(tmp_path, file, text, message):
    shard(publish(tmp_path, GPT2), tensors_of(GPT2))
    (tmp_path / file).unlink() if text is None else (tmp_path / file).write_text(text)
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        models.from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("given", "size", "crop", "mean"),
    [
        ({"size": 32, "image_mean": [0.4] * 3}, (32, 32), None, 0.4),
        ({"size": {"height": 32, "width": 48}, "do_normalize": False}, (32, 48), None, 0),
        ({"size": 32, "do_rescale": False, "image_mean": 51}, (32, 32), None, 0.2),
        ({"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": 32}, 40, 32, 0.5),
        ({"feature_extractor_type": "ConvNextFeatureExtractor", "size": 224}, 256, 224, 0.5),
        ({"image_processor_type": "ConvNextImageProcessor", "size": 384}, (384, 384), 384, 0.5),
    ],
)
def test_the_published_preprocessing(tmp_path, given, size, crop, mean):
    (publish(tmp_path, VIT) / "preprocessor_config.json").write_text(json.dumps(given))
    model = models.from_pretrained(tmp_path)
    resize, *crops, normalize = model.preprocess.transforms
    assert resize.size == size and [c.size for c in crops] == ([(crop, crop)] if crop else [])
    np.testing.assert_allclose(normalize.mean, mean)
    assert model.predict([np.zeros((3, 50, 60), np.float32)]).shape == (1, 3)


def test_a_named_resnet_reads_transformers_names(tmp_path):
    model = models.resnet18(num_classes=3)
    names = models._names.resnet(model)[1]
    path = tmp_path / "model.safetensors"
    serializers.save_safetensors(path, model, lambda key: models._names.translate(names, key))
    config = {"model_type": "resnet", "layer_type": "basic", "depths": [2] * 4}
    config["hidden_sizes"] = [64, 128, 256, 512]
    (tmp_path / "config.json").write_text(json.dumps(config))
    x = inputs_for(RESNET)[0]
    for other in models.resnet18(tmp_path), models.from_pretrained(tmp_path):
        np.testing.assert_array_equal(other.eval()(x).array, model.eval()(x).array)
    (tmp_path / "config.json").write_text(json.dumps(config | {"hidden_act": "silu"}))
    with pytest.raises(ValueError, match="not a resnet18"):
        models.resnet18(tmp_path)


@pytest.mark.parametrize("pooled", [False, True])
def test_training_skips_what_no_result_needs_and_gets_the_same_gradients(tmp_path, pooled):
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = models.from_pretrained(publish(tmp_path, BERT, **no_dropout), num_classes=3).train()
    ids, mask = inputs_for(BERT)

    def plain():
        h, weights = model.features(ids, mask), mask[:, :, None].astype(np.float32)
        if pooled:
            return (h * weights).sum(axis=1) / weights.sum(axis=1)
        return model.head(F.tanh(model.pooler(h[:, 0])))

    runs = []
    for call in plain, lambda: (model.embed if pooled else model)(ids, mask):
        with nnkit.profile() as profile:
            y = call()
        grads = nnkit.grad([(y**3).sum()], list(model.blocks.params()))
        runs.append((sum(row.flops for row in profile.rows), [y, *grads]))
    assert runs[1][0] < 0.95 * runs[0][0]
    for expected, actual in zip(runs[0][1], runs[1][1]):
        np.testing.assert_allclose(
            actual.array, expected.array, atol=1e-5 * max(1, abs(expected).max().item())
        )
