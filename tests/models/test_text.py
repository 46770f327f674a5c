"""Tokenizing, sentence embeddings and generation."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnkit.links as L
from nnkit import models
from nnkit.models._sampling import Sampler
from tests import pages
from tests.models.families import TRANSFORMERS, inputs_for, publish, recorded
from tests.models.words import with_tokenizer

GENERATORS = [case for case in TRANSFORMERS if "LMHead" in case or "CausalLM" in case]
IDS, MASK = inputs_for("BertModel")


@pytest.fixture(params=["GPT2LMHeadModel", "LlamaForCausalLM"])
def generator(request, tmp_path):
    return models.from_pretrained(with_tokenizer(publish(tmp_path, request.param)))


@pytest.fixture
def folder(tmp_path):
    return with_tokenizer(publish(tmp_path, "BertModel"))


@pytest.mark.parametrize("case", GENERATORS)
def test_generation_matches_transformers(tmp_path, case):
    model = models.from_pretrained(publish(tmp_path, case)).train()
    for name, penalty in ("greedy", 1), ("penalized", 3):
        ids = model.generate(IDS[:1, :4], 8, repetition_penalty=penalty)
        np.testing.assert_array_equal(ids, recorded(case, name))


def test_a_cache_gives_the_same_scores(generator):
    caches = [L.KeyValueCache() for _ in generator.blocks]
    parts = [generator(IDS[:, steps], caches=caches).array for steps in np.s_[:5, 5:6, 6:]]
    np.testing.assert_allclose(np.hstack(parts), generator(IDS).array, atol=1e-5)


def test_a_batch_goes_on_as_each_prompt_does_alone(generator):
    alone = [generator.generate(row[None, :n], 6)[0, n:].tolist() for row, n in zip(IDS, (9, 5))]
    assert generator.generate(IDS, 6, attention_mask=MASK)[:, 9:].tolist() == alone
    for stop in {*alone[0], *alone[1]}:
        cut = [row[: row.index(stop) + 1] if stop in row else row for row in alone]
        longest = max(map(len, cut))
        expected = [row + [generator.pad_id] * (longest - len(row)) for row in cut]
        ids = generator.generate(IDS, 6, attention_mask=MASK, stop_ids=stop)
        assert ids[:, 9:].tolist() == expected


def test_text_in_and_text_out(generator):
    new = generator.generate(np.array([[5, 6]]), 3, repetition_penalty=9)[0, 2:]
    text = "".join(f" {generator.tokenizer.id_to_token(i)}" for i in new)
    assert generator.generate("w5 w6", 3, repetition_penalty=9) == text
    assert generator.generate(["w7 w8 w9", "w5 w6"], 3, repetition_penalty=9)[1] == text
    assert generator.generate("w5 w6", 3, repetition_penalty=9, stop_ids=new[0]) == ""
    assert generator.generate("w5", 0) == ""


def test_the_seed_fixes_the_draws(generator):
    texts = []
    for seed in 1, 1, 2:
        np.random.seed(seed)
        texts.append(generator.generate("w5", 10, temperature=1.5))
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((None, None, None), [0, 1, 0, 0]),
        ((1, None, None), [0.1, 0.5, 0.25, 0.15]),
        ((0.5, None, None), np.array([0.01, 0.25, 0.0625, 0.0225]) / 0.345),
        ((None, 2, None), [0, 2 / 3, 1 / 3, 0]),
        ((None, 9, 0.8), [0, 5 / 9, 2.5 / 9, 1.5 / 9]),
        ((None, 2, 0.6), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_odds(settings, expected):
    sampler, logits = Sampler(*settings, penalty=1), np.log([0.1, 0.5, 0.25, 0.15])
    shares = np.bincount([sampler(logits, []) for _ in range(3000)], minlength=4) / 3000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


def test_tokenize_pads_cuts_and_marks_pairs(folder):
    model = models.from_pretrained(folder)
    ids, mask = model.tokenize(["w5 w6 w7", "w9"])
    assert ids.tolist() == [[5, 6, 7], [9, 0, 0]] and mask.tolist() == [[1, 1, 1], [1, 0, 0]]
    assert model.tokenize("w5 " * 30)[0].shape == (1, 20)
    assert model.tokenize("w5 " * 30, max_length=3)[0].shape == (1, 3)
    ids, mask, types = model.tokenize([("w5 w6", "w7")])
    assert types.tolist() == [[0, 0, 1]]
    assert (model(ids, mask, types).array != model(ids, mask).array).any()


def test_threads_keep_their_own_limits(folder):
    model, limits = models.from_pretrained(folder), [3, 7, 11, 15] * 100
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda limit: model.tokenize(["w5 " * 200] * 4, limit), limits)
    assert [ids.shape[1] for ids, _ in results] == limits


def add_modules(folder, pooling, *others):
    kinds = "Transformer", "Pooling", *others
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling))
    return folder


@pytest.mark.parametrize(
    ("pooling", "others", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, [], lambda h: h.mean(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, [], lambda h: h[0]),
        ({"pooling_mode": "max"}, ["Normalize"], lambda h: h.max(0) / np.linalg.norm(h.max(0))),
    ],
)
def test_sentence_embeddings(folder, pooling, others, pool):
    model = models.from_pretrained(add_modules(folder, pooling, *others))
    texts = ["w5 w6 w7 w8 w9", "w9", "w4 w3"]
    expected = [pool(model(np.array([ids])).array[0]) for ids in ([5, 6, 7, 8], [9], [4, 3])]
    np.testing.assert_allclose(model.train().encode(texts, batch_size=2), expected, atol=1e-5)
    np.testing.assert_allclose(model.encode(texts[1]), expected[1], atol=1e-5)
    assert model.encode([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("pooling", "others", "message"),
    [({"pooling_mode": "mean"}, ["Dense"], "Dense"), ({"pooling_mode_lasttoken": 1}, [], "lastt")],
)
def test_embeddings_that_cannot_be_made_are_refused(folder, pooling, others, message):
    with pytest.raises(ValueError, match=message):
        models.from_pretrained(add_modules(folder, pooling, *others))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model("w5"), r"model.tokenize\(texts\)"),
        (lambda model: model(IDS[0]), r"ids\[None\]"),
        (lambda model: model(IDS, MASK[:, 1:]), r"attention_mask must have shape \(2, 9\)"),
        (lambda model: model(np.zeros((1, 21), int)), "positions for only 20"),
        (lambda model: model(IDS, (1.0 - MASK) * -1e4), "has negative values"),
        (lambda model: model(IDS + 50), "In the layer /tokens"),
        (lambda model: model.generate(IDS, 13), "lower max_new_tokens"),
        (lambda model: model.generate(["w5", ""]), "a prompt is empty"),
        (lambda model: model.generate(["w5", None]), "texts must be a string"),
        (lambda model: model.generate("w5", 1, top_p=0), "top_p must be"),
        (lambda model: model.replace_head(2) or model.generate("w5", 1), "no head that predicts"),
    ],
)
def test_bad_input_is_explained(tmp_path, call, message):
    model = models.from_pretrained(with_tokenizer(publish(tmp_path, "GPT2LMHeadModel")))
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        call(model)


def test_text_needs_a_tokenizer(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no tokenizer\.json"):
        models.from_pretrained(publish(tmp_path, "BertModel")).encode("w5")


def test_the_page_runs(tmp_path, monkeypatch):
    names = {
        "sentence-transformers/all-MiniLM-L6-v2": "BertModel",
        "HuggingFaceTB/SmolLM2-135M-Instruct": "LlamaForCausalLM",
    }
    monkeypatch.chdir(tmp_path)
    for name, case in names.items():
        (folder := tmp_path / name).mkdir(parents=True)
        with_tokenizer(publish(folder, case))
    page = pages.run(pages.blocks_of("docs/pretrained.md"))
    tuned, fresh = (page[name].eval()(IDS).array for name in ("writer", "fresh"))
    np.testing.assert_allclose(fresh, tuned, atol=1e-4)
