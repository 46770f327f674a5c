import re

import numpy as np
import pytest

pytest.importorskip("matplotlib", reason="the example needs matplotlib")

from examples import char_lstm


@pytest.fixture
def run(tmp_path, capsys):
    def run(content, *options):
        (tmp_path / "text.txt").write_bytes(content)
        paths = ["--text", str(tmp_path / "text.txt"), "--out", str(tmp_path)]
        char_lstm.main([*paths, *options])
        return capsys.readouterr().out

    return run


def test_it_learns_what_needs_a_memory(run, tmp_path):
    # What follows "é-" depends on the letter before, so no model of one character gets to 0.4 bits.
    output = run("aé-bé-cé-".encode() * 1000, "--steps", "80", "--units", "32")
    bits, baseline = re.search(r"character ([\d.]+), unigram baseline ([\d.]+)", output).groups()
    assert float(baseline) == pytest.approx(np.log2(3) + np.log2(3) / 3, abs=0.02)
    assert float(bits) < 0.4
    assert "aé-bé-cé-" * 2 in output
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_evaluation_leaves_the_state_of_training_alone():
    model, ids = char_lstm.CharLSTM(5, 4), np.array([1, 2])
    first = model(ids).array
    state = model.lstm.h
    np.testing.assert_array_equal(char_lstm.fresh(model)(ids).array, first)
    assert model.lstm.h is state


def test_the_default_text_repeats_no_paragraph():
    paragraphs = char_lstm.common.python_reference().split("\n\n")
    assert len(set(paragraphs)) == len(paragraphs) > 1000


def test_the_shortest_text_works(run):
    output = run(b"ab" * (char_lstm.MIN_LENGTH // 2), "--steps", "2", "--units", "4")
    assert "unigram baseline 1.00" in output


@pytest.mark.parametrize(
    ("content", "message"), [(b"short", "has 5 characters"), (b"\xff", "not UTF-8")]
)
def test_a_bad_text_is_explained(run, capsys, content, message):
    with pytest.raises(SystemExit):
        run(content)
    assert message in capsys.readouterr().err
