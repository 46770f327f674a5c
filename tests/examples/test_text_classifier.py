import json

import numpy as np
import pytest

import nnkit
from examples import text_classifier
from nnkit import models
from tests.models.families import publish
from tests.models.words import with_tokenizer


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        (tmp_path / "texts.csv").write_bytes(content)
        model = with_tokenizer(publish(tmp_path / "bert", "BertModel"))
        paths = tmp_path / "texts.csv", "--model", model, "--out", tmp_path
        text_classifier.main([*map(str, paths), *options])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("lora", [False, True])
def test_it_learns_and_saves(run, tmp_path, lora):
    rows = [
        f'{label},"w{word} w{np.random.randint(10, 20)}"\r\n'
        for label, word in [("007", 5), ("NA", 6)] * 40
    ]
    content = "".join(["Label,Text\r\n", *rows, ",\r\n"]).encode("utf-8-sig")
    assert "accuracy 100.0%" in run(
        content, "--lr", "0.01", "--epochs", "12", *["--lora", "2"] * lora
    )
    assert json.loads((tmp_path / "classes.json").read_text()) == ["007", "NA"]
    model = models.from_pretrained(tmp_path / "bert", num_classes=2)
    if lora:
        models.load_lora(tmp_path / "adapters.safetensors", model)
    else:
        nnkit.serializers.load_safetensors(tmp_path / "weights.safetensors", model)
    assert model(*model.tokenize(["w6 w11", "w5 w12"])).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"text;label\na;b", "between commas"),
        (b"text,label\na,b\nc, d,e", "line 3"),
        (b"text,label\n" + b"a,b\n" * 9, "at least 2 labels"),
        (b"text,label\n\xe9,b", "not UTF-8"),
    ],
)
def test_a_bad_file_is_explained(run, capsys, content, message):
    with pytest.raises(SystemExit):
        run(content)
    assert message in capsys.readouterr().err


def test_the_default_texts_are_distinct_and_of_every_module():
    texts, modules = zip(*text_classifier.docstrings())
    assert len(set(texts)) == len(texts) > 300 and set(modules) == set(text_classifier.MODULES)
