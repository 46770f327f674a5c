"""What ``run`` puts back into NumPy and Python. It cannot be undone, so a new process tries it."""

import json

import pytest

from tests.compat.test_run import python

# Each is true under ``run``. ``a`` is an array of one element, and ``rows`` has unequal rows.
CLAIMS = """
(float(a), int(a), complex(a), float(a[None, None])) == (2.5, 2, 2.5, 2.5)
(math.floor(a), math.pow(a, 2), "%.1f %d" % (a, a)) == (2, 6.25, "2.5 2")
assigned(np.zeros(2), 0, a).tolist() == [2.5, 0]
float(np.matrix([[2.5]])) == float(np.ma.array([2.5])) == 2.5
type(float(a)) is float is type(1.0) and isinstance(1.0, float) and np.ones(1, float).dtype == "d"
pickle.loads(pickle.dumps((float, np.ndarray, np.array))) == (float, np.ndarray, np.array)
fails("float(np.ones(2))") and fails("int(np.ones(0))") and fails("[1, 2][np.array([1])]")
fails("setattr(np.ndarray, 'mine', 1)")
not np.ones(0) and np.ones(1) and not np.zeros(1) and fails("bool(np.ones(2))")
(a.tostring(), np.int8(1).tostring(), np.arange(3).ptp()) == (a.tobytes(), b"\\x01", 2)
np.ones(1, "<i2").newbyteorder()[0] == 256
(b := np.zeros((2, 2))).itemset(3, 1) or b.itemset((0, 1), 2) or b.tolist() == [[0, 2], [0, 1]]
(b := np.zeros(1)).itemset(4) or b[0] == 4 and fails("np.zeros(2).itemset(4)")
np.bool8 is np.bool_ and np.dtype("float_") == np.float_ == np.float64 and np.Inf > 0
np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.trapz([1, 1]) == 1
np.asfarray([1]).dtype == float and np.cast[np.int32](2.5) == 2 and np.msort([2, 1])[0] == 1
np.find_common_type(["f"], ["d"]) == "f" and np.find_common_type(["i"], ["f"]) == "d"
np.array(rows).tolist() == rows and np.asarray(rows).dtype == object and np.shape(rows) == (2,)
np.array([a, 1.0], "f").tolist() == [2.5, 1] and fails("np.array(rows, 'f')")
np.array([1], copy=False)[0] == 1 and np.array(a, "f", copy=False).dtype == "f"
np.array(a, copy=False) is a and np.array([-1], np.uint8)[0] == 255
np.random.choice(rows) in rows and sorted(np.random.permutation(rows).tolist()) == rows
np.save("rows", rows) or np.load("rows.npy", allow_pickle=True).tolist() == rows
np.savez("rows", x=rows) or np.load("rows.npz", allow_pickle=True)["x"].tolist() == rows
np.stack(x for x in [a, a]).shape == (2, 1) and np.sum(x for x in [1, 2]) == 3
np.reshape(a, newshape=()).shape == () and np.percentile([1, 2], 50, interpolation="lower") == 1
np.histogram([1, 1], 1, (0, 4), normed=True)[0] == 0.25 and fails("np.reshape(a, 2)")
np.fromstring(b"ab", np.uint8).tolist() == [97, 98] and np.fromstring("1 2", sep=" ")[1] == 2
fails("np.array(rows)", module="scipy.stats") and type("A", (), {"f": np.array})().f(1) == 1
np.stack in {np.stack.__wrapped__}
module("numpy.lib.function_base").average([1, 3]) == 2
random.sample({1}, 1) == [1] and random.randint(1.0, 1.0) == 1 and fails("random.randint(1.5, 2)")
(random.seed(np.int32(3)), random.random()) == (random.seed(3), random.random())
random.shuffle(b := [1, 2, 3], lambda: 0.0) or b == [2, 3, 1]
inspect.getargspec(lambda x, y=1: 0) == (["x", "y"], None, None, (1,)) and time.clock() > 0
fractions.gcd(4, 6) == 2 and json.loads("1", encoding="utf-8") == 1
module("pkg_resources").get_distribution("numpy").version == np.__version__
"""

PROGRAM = """
import fractions, inspect, json, math, pickle, random, sys, time, warnings
from importlib import import_module as module
import numpy as np

warnings.simplefilter("ignore")
a, rows = np.array([2.5]), [[1], [2, 3]]

def assigned(array, index, value):
    array[index] = value
    return array

def fails(code, module="program"):
    try:
        eval(code, globals() | {"__name__": module})
    except (TypeError, ValueError):
        return True

def outcome(claim):
    try:
        return bool(eval(claim, globals()))
    except Exception as error:
        return repr(error)

print(json.dumps({claim: outcome(claim) for claim in sys.argv[1:]}))
"""


def test_what_was_removed_works_again(tmp_path):
    (tmp_path / "old.py").write_text(PROGRAM)
    claims = CLAIMS.strip().splitlines()
    code, output, error = python(tmp_path, "-m", "nnkit", "run", "old.py", *claims)
    assert code == 0, error
    assert json.loads(output) == dict.fromkeys(claims, True)


@pytest.mark.parametrize("versions", ["1.9 1.10", "1.0rc1 1.0", "1.0a2 1.0b1", "1.0 1.0.1"])
def test_the_stand_in_for_distutils_orders_versions(versions):
    from nnkit.compat._removed.modules import Version

    older, newer = versions.split()
    assert Version(older) < Version(newer) and Version(newer) > older
    assert Version("1.0") == "1.0.0"
