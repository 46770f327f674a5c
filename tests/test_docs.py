"""Pages that need no set-up run, and the API reference is complete and up to date."""

import doctest
import importlib
import re
import sys
from pathlib import Path

import pytest

import nnkit
from docs import make_api
from tests import pages
from tests.functions.test_docstrings import MODULES
from tests.kernels.process import ROOT

DOCS = ROOT / "docs"


def test_the_guide_runs(tmp_path):
    blocks = ["import numpy; numpy.random.seed(0)", *pages.blocks_of("docs/guide.md")]
    assert pages.printed_by([*blocks, "print('done')"], tmp_path) == "done"


def test_the_loading_page_runs():
    pages.run(pages.blocks_of("docs/loading.md"))


def test_the_saving_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = pages.run(pages.blocks_of("docs/saving.md"))
    assert names["optimizer"].t == 20 and names["best"].loss == 0.25
    assert (names["trained"][0].W.array == names["model"][0].W.array).all()


def test_the_chainer_page_runs(tmp_path):
    pages.printed_by(pages.blocks_of("docs/chainer.md"), tmp_path)


def test_every_public_name_has_a_docstring():
    assert make_api.undocumented() == []


def test_the_reference_is_up_to_date():
    written = {path.name: path.read_text("utf-8") for path in make_api.FOLDER.glob("*.md")}
    fresh = make_api.pages()
    stale = sorted(name for name in written | fresh if written.get(name) != fresh.get(name))
    assert not stale, "run `make docs`"


def test_links_between_pages_lead_to_files():
    for page in DOCS.rglob("*.md"):
        links = re.findall(r"\]\(([\w./]+\.md)[)#]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == [], page


@pytest.mark.parametrize("name", MODULES)
def test_doctest_finds_every_example(name):
    """It overlooks a docstring that is nested, or whose owner claims another module."""
    module = importlib.import_module(name)
    source = Path(module.__file__).read_text("utf-8")
    found = "\n".join(test.docstring for test in doctest.DocTestFinder().find(module))
    assert [line for line in re.findall(r">>> [^\\{\n]*", source) if line not in found] == []


NEW_MODULE = '''"""Some news."""
__all__ = ["LIMIT", "Thing", "bare", "halve"]
LIMIT = 3
"""The most."""
def bare(): ...
def halve(x: float, *, times: int = 1):
    """Halves ``x``::

        y = x / 2

    Args:
        x: A number.

    >>> halve(1)
    0.5
    """
class Thing:
    """A thing."""
    def method(self): ...
    def _private(self): ...
'''


def test_a_new_module_joins_and_its_gaps_are_found(tmp_path, monkeypatch):
    (tmp_path / "news.py").write_text(NEW_MODULE)
    monkeypatch.setattr(nnkit, "__path__", [*nnkit.__path__, str(tmp_path)])
    try:
        missing, page = make_api.undocumented(), make_api.pages()["nnkit.news.md"]
    finally:
        sys.modules.pop("nnkit.news", None)
        vars(nnkit).pop("news", None)
    assert [name for name in missing if "news" in name] == [
        "nnkit.news.Thing.method",
        "nnkit.news.bare",
    ]
    assert "## LIMIT\n\nThe most." in page
    assert page.endswith(
        "## halve\n\n```python\nhalve(x, *, times=1)\n```\n\nHalves `x`:\n\n"
        "```text\ny = x / 2\n```\n\n**Args:**\n\n- `x`: A number.\n\n"
        "```pycon\n>>> halve(1)\n0.5\n```\n"
    )
