import re

from tests.kernels.process import ROOT


def test_the_code_of_the_loading_page_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/loading.md").read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
