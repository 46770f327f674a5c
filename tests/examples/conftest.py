import sys

from tests.kernels.process import ROOT

sys.path.append(str(ROOT / "examples"))  # as `python examples/NAME.py` does, for `import common`
