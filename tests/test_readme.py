import re

from tests import pages
from tests.kernels.process import ROOT


def test_the_example_learns(tmp_path):
    output = pages.printed_by(pages.blocks_of("README.md"), tmp_path)
    assert float(output.removeprefix("accuracy:")) > 0.95


def test_links_lead_to_files_and_every_docs_page_is_listed():
    text = pages.text_of("README.md")
    links = {ROOT / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", text)}
    assert [link for link in links if not link.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) <= links
