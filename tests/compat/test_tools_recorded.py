import importlib
import json

import pytest

from tests.compat.record_tools import MODULES, RESULTS, result_of
from tests.compat.test_tools import assert_same

CASES = [case for name in MODULES for case in importlib.import_module(f"tests.compat.{name}").CASES]


@pytest.mark.parametrize("case", CASES)
def test_results_are_chainers(chainer, case, tmp_path, monkeypatch):
    monkeypatch.setenv("CHAINER_TEST_GPU_LIMIT", "0")
    assert_same(result_of(case, chainer, tmp_path), json.loads(RESULTS.read_text())[case.__name__])
