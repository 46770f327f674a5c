"""Records what Chainer 7.8.1 gives for ``cases.py``. From the repository's root:

python -m tests.optimizers.record
"""

import inspect
import json

import chainer
import numpy as np

from tests.optimizers.cases import CASES, OPTIONS, RECORDING


def main():
    arrays = {
        f"{name}:{key}": array
        for name, case in CASES.items()
        for key, array in case.run(chainer, np.float64).items()
    }
    signatures = {name: inspect.signature(getattr(chainer.optimizers, name)) for name in OPTIONS}
    defaults = {
        name: [[p.name, p.default] for p in signature.parameters.values()]
        for name, signature in signatures.items()
    }
    np.savez_compressed(RECORDING, signatures=json.dumps(defaults), **arrays)


if __name__ == "__main__":
    main()
