"""The code in docs/saving.md runs."""

import re

from tests.kernels.process import ROOT


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "saving.md").read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["optimizer"].t == 20 and names["best"].loss == 0.25
    assert (names["trained"][0].W.array == names["model"][0].W.array).all()
