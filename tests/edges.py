"""Edge cases that hold for a whole kind of op, as checks on any row of the case table.

``move`` puts an array on the device under test.
"""

import dataclasses

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from tests.cases import FUNCTION_CASES, ROWS, LinkCase
from tests.cases.checks import assert_dtype_kept, assert_same_results
from tests.cases.table import case, float_variables, normal


def rows(condition=lambda row: True, among=ROWS):
    chosen = [row for row in among if condition(row)]
    return pytest.mark.parametrize("row", chosen, ids=lambda row: row.id)


def to_host(value):
    array = value.array if isinstance(value, nnkit.Variable) else value
    return array if isinstance(array, np.ndarray) else array.get()


class Caller:
    """Calls a row's function, or one instance of its link, in float32 on the device of ``move``."""

    def __init__(self, row, move=np.asarray):
        self.row, self.move, self.target = row, move, F
        if isinstance(row, LinkCase):
            self.target = row.build(nnkit, np.float32)
            self.target.to_device(nnkit.Variable(move(np.zeros(1))).device)

    def __call__(self, arrays):
        """Returns the outputs, and the inputs and parameters that are differentiated."""
        values = self.row.wrap(nnkit.Variable, map(self.move, arrays))
        with nnkit.using_config("train", self.row.train):
            ys = self.row.call(self.target, values)
        params = [] if self.target is F else self.target.params()
        return ys, [*(x for x in values if isinstance(x, nnkit.Variable)), *params]

    def results(self, ys, xs):
        """Returns the outputs and the gradients as host arrays, by name."""
        results = {f"y{i}": to_host(y) for i, y in enumerate(ys)}
        if getattr(self.row, "differentiable", True):
            ys = float_variables(nnkit, ys)
            gys = [self.row.output_gradient(i, y.shape, y.dtype) for i, y in enumerate(ys)]
            gxs = nnkit.grad(ys, xs, [nnkit.Variable(self.move(gy)) for gy in gys])
            results |= {f"gx{i}": to_host(gx) for i, gx in enumerate(gxs) if gx is not None}
        return results

    def run(self, arrays):
        return self.results(*self(arrays))


def arrays_of(row):
    return row.arrays(np.float32)


def label_positions(row):
    return [i for i, array in enumerate(arrays_of(row)) if array.dtype.kind == "i"]


def check_label_dtypes(row, dtypes, move=np.asarray):
    expected = Caller(row).run(arrays_of(row))
    for dtype in dtypes:
        arrays = arrays_of(row)
        for i in label_positions(row):
            if np.array_equal(arrays[i].astype(dtype), arrays[i]):  # -1 and 255 do not always fit
                arrays[i] = arrays[i].astype(dtype)
        assert_same_results(Caller(row, move).run(arrays), expected, np.float32)


def has_bounded_labels(row):
    """``bernoulli_nll`` takes any number as a target, and any integer is a position."""
    return label_positions(row) and row.name not in ("bernoulli_nll", "rotary_embedding")


def check_stray_labels_are_named(row, strays, move=np.asarray):
    for i in label_positions(row):
        for stray in strays:
            arrays = arrays_of(row)
            arrays[i] = arrays[i].astype(np.int64)
            arrays[i].flat[0] = stray
            with pytest.raises((ValueError, IndexError), match=rf"(?<![-\d]){stray}\b"):
                to_host(Caller(row, move)(arrays)[0][0])  # a GPU raises at the read


def can_show_nan(row):
    """Positions cannot be NaN, and the accuracies count one as wrong."""
    is_exempt = row.name in ("argmax", "argmin", "argsort", "accuracy", "binary_accuracy")
    return not is_exempt and arrays_of(row)[0].dtype.kind == "f"


def check_nan_is_not_swallowed(row, move=np.asarray):
    arrays = arrays_of(row)
    arrays[0][...] = np.nan
    with np.errstate(invalid="ignore"):  # LAPACK raises this flag for a NaN
        assert np.isnan(Caller(row, move).run(arrays)["y0"]).any()


def check_a_second_call_leaves_the_first_alone(row, move=np.asarray):
    expected = Caller(row).run(arrays_of(row))
    call = Caller(row, move)
    first = call(arrays_of(row))
    others = [
        np.array(np.flip(array)) if spec.role == "variable" else array
        for spec, array in zip(row.inputs, arrays_of(row))
    ]
    call(others)
    assert_same_results(call.results(*first), expected, np.float32)


def _resized(row, batch_inputs, copies):
    arrays = arrays_of(row)
    for i in batch_inputs:
        arrays[i] = np.concatenate([arrays[i][:0], *[arrays[i]] * copies])
    return arrays


def _batch_inputs(row):
    """Finds inputs that can be made twice as long, so that the outputs double or stay single."""
    arrays = arrays_of(row)
    if not arrays[0].ndim:
        return None
    once = [y.shape for y in Caller(row)(arrays)[0]]
    twice = [(2 * shape[0], *shape[1:]) if shape else () for shape in once]
    alike = [i for i, array in enumerate(arrays) if array.shape[:1] == arrays[0].shape[:1]]
    for count in range(1, len(alike) + 1):
        try:
            ys, _ = Caller(row)(_resized(row, alike[:count], 2))
        except (ValueError, IndexError, TypeError):
            continue
        if [y.shape for y in ys] == twice:
            return alike[:count]
    return None


# For the functions whose rows in the table all work across the first axis.
_ROWS_WITH_A_BATCH = [
    *(case(name, normal(2, 3), axis=1) for name in ("max", "argmin", "prod")),
    *(case(name, normal(2, 3, 2), 2, 1) for name in ("moveaxis", "rollaxis", "swapaxes")),
    case("transpose", normal(2, 3, 2), (0, 2, 1)),
    case("reshape", normal(2, 3, 2), (-1, 6)),
    case("diagonal", normal(2, 3, 2), 0, 1, 2),
    case("get_item", normal(2, 3), (slice(None), [1, 1])),
    case("scatter_add", normal(2, 3), (slice(None), [1, 1]), normal(2, 2)),
    case("squared_difference", normal(2, 3), normal(2, 3)),
    case("vstack", normal(2, 3)).but(body=lambda F, x: F.vstack([x, x])),
]
# Their first input has no batch on its first axis.
_WITHOUT_A_BATCH = {
    *("broadcast", "broadcast_to", "pad_sequence", "transpose_sequence", "det", "inv"),
    *("sparse_matmul", "connectionist_temporal_classification"),
    *(name for name in F.__all__ if name.startswith(("n_step", "roi"))),
}
BATCHED_FUNCTIONS = sorted(set(F.__all__) - _WITHOUT_A_BATCH)


def _needs_an_element(row):
    """Over no elements at all, these have no value."""
    if row.name in ("softmax", "log_softmax"):
        return row.kwargs.get("axis", 1) % arrays_of(row)[0].ndim == 0
    is_reduction = row.name in ("min", "argmax", "logsumexp", "mean", "average", "var")
    return is_reduction and row.kwargs.get("axis") is None and len(row.args) == 1


def check_empty_batch(name, move=np.asarray):
    checked = 0
    special = [row for row in _ROWS_WITH_A_BATCH if row.name == name]
    for row in special or [row for row in FUNCTION_CASES if row.name == name]:
        batch_inputs, full = _batch_inputs(row), Caller(row)(arrays_of(row))[0]
        if batch_inputs is None or _needs_an_element(row):
            continue
        arrays = _resized(row, batch_inputs, 0)
        ys, xs = Caller(row, move)(arrays)
        assert [y.shape for y in ys] == [(0, *y.shape[1:]) if y.shape else () for y in full], row.id
        for key, result in Caller(row, move).results(ys, xs).items():
            assert not result.any(), (row.id, key)
        for spec, array, original in zip(row.inputs, arrays, arrays_of(row)):
            assert spec.role != "state" or np.array_equal(array, original), row.id
        checked += 1
    assert checked


def with_arguments(row, convert):
    """Returns the row with each number among its arguments converted, and the same inputs."""

    def converted(value):
        is_sequence = type(value) in (tuple, list)
        return type(value)(map(converted, value)) if is_sequence else convert(value)

    fields = {field.name: getattr(row, field.name) for field in dataclasses.fields(row)}
    fields["args"] = converted(row.args)
    fields["kwargs"] = {key: converted(value) for key, value in row.kwargs.items()}
    return type("Converted", (type(row),), {"seed": row.seed})(**fields)


def check_numpy_scalars_as_arguments(row, move=np.asarray):
    def as_numpy(value):
        return np.array(value)[()] if type(value) in (bool, int, float) else value

    results = Caller(with_arguments(row, as_numpy), move).run(arrays_of(row))
    assert_dtype_kept(results, np.float32)
    assert_same_results(results, Caller(row).run(arrays_of(row)), np.float32)
