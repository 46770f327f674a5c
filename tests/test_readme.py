import re

from tests.kernels.process import ROOT, output_of

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_example_learns():
    program = re.search(r"```python\n(.*?)```", README, re.DOTALL)[1]
    output = output_of("-W", "error", "-c", program)
    assert float(output.removeprefix("accuracy:")) > 0.95


def test_links_lead_to_files_and_every_docs_page_is_listed():
    links = {ROOT / link for link in re.findall(r"\]\((?!https?:)([^)#]+)", README)}
    assert [link for link in links if not link.exists()] == []
    assert set((ROOT / "docs").glob("*.md")) <= links
