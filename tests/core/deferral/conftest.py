import sys

import pytest

from nnkit._kernels import fusion


@pytest.fixture(autouse=True)
def small_results_are_deferred(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("nnkit.") and "LEAST_TO_DEFER" in vars(module):
            monkeypatch.setattr(module, "LEAST_TO_DEFER", 1 << 15)


@pytest.fixture
def passes(monkeypatch):
    """Lists the names of the calls in each pass. A last word in capitals tells of a pass that
    writes SEVERAL results, a SUM, or a PART of a larger array."""
    found = []

    def note(name, last_words):
        def noted(chain, *rest):
            if (outcome := function(chain, *rest)) is not None:
                formulas = [call.formula for call in chain.calls] if name != "one_call" else [chain]
                names = [getattr(formula, "__name__", "layer") for formula in formulas]
                found.append(names + last_words(*rest))
            return outcome

        function = getattr(fusion, name)
        monkeypatch.setattr(fusion, name, noted)

    note("one_call", lambda operands: [])
    note("one_pass", lambda operands: [])
    note("one_pass_for_several", lambda ends, total: ["SUM" if total else "SEVERAL"])
    note("part_of", lambda operands: ["PART"])
    return found
