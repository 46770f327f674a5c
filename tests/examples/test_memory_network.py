import random
import re

import numpy as np
import pytest

pytest.importorskip("matplotlib", reason="the example needs matplotlib")

from examples import memory_network


def test_it_beats_the_baseline(tmp_path, capsys):
    memory_network.main(["--stories", "4000", "--epochs", "5", "--out", str(tmp_path)])
    figures = re.findall(r"accuracy ([\d.]+)%, .* baseline ([\d.]+)%", capsys.readouterr().out)
    (one_fact, _), (two_facts, baseline) = np.array(figures, float)
    assert one_fact > 90
    assert two_facts > baseline + 10
    assert (tmp_path / "attention.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("facts", [1, 2])
def test_a_story_gives_its_answer(facts):
    random.seed(0)
    for _ in range(200):
        story = memory_network.make_story(facts)
        lines = [sentence.split() for sentence in story.sentences]
        subject, support = story.question.split()[-1], []
        if facts == 2:
            support.append(max(i for i, words in enumerate(lines) if words[-1] == subject))
            subject = lines[support[0]][0]
        support.append(max(i for i, words in enumerate(lines) if words[:2] == [subject, "went"]))
        assert (story.answer, story.support) == (lines[support[-1]][-1], support)
