"""Running the Python blocks of a page, which is named by its path in the repository."""

import re

from tests.kernels.process import ROOT, output_of


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks_of(page):
    blocks = re.findall(r"```python\n(.*?)```", text_of(page), re.DOTALL)
    assert blocks, f"{page} has no Python blocks."
    return blocks


def run(blocks, **names):
    """Runs blocks in this process, after defining ``names``. Returns all that is then defined."""
    exec("\n".join(blocks), names)
    return names


def python_arguments(blocks, folder):
    """What makes a new Python run the blocks in ``folder``, with warnings as errors."""
    return "-W", "error", "-c", "\n".join([f"import os; os.chdir({str(folder)!r})", *blocks])


def printed_by(blocks, folder):
    """Runs blocks in a process of their own, and returns what they print."""
    return output_of(*python_arguments(blocks, folder))
