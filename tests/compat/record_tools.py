"""Records the results of the modules of cases below. Run this file with Chainer 7.8.1."""

import importlib
import json
import tempfile
import warnings
from pathlib import Path

MODULES = ["suite_cases", "protocol_cases"]
RESULTS = Path(__file__).with_name("tools_recorded.json")


def result_of(case, chainer, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return json.loads(json.dumps(case(chainer, str(folder))))


if __name__ == "__main__":
    import chainer.gradient_check
    import chainer.testing

    results = {}
    for module in MODULES:
        for case in importlib.import_module(module).CASES:
            with tempfile.TemporaryDirectory() as folder:
                results[case.__name__] = result_of(case, chainer, folder)
    RESULTS.write_text(json.dumps(results) + "\n")
