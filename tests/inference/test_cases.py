"""Every row of the case table is compiled, and then called on other values."""

import numpy as np
import pytest

import nnkit
from tests.cases import ROWS
from tests.cases.table import Case
from tests.inference.comparing import assert_close, assert_planned, evaluated, plans_of

# The starts of the ids of the rows that run without a plan.
UNPLANNED = (
    "gaussian(normal(2, 3), normal(2, 3))",
    # Those that keep state
    *("Classifier(", "GRU(2, 3, ", "LSTM(2, ", "StatefulGRU("),
    # Those that read labels, boxes or positions outside any op
    *("accuracy(", "binary_accuracy(", "contrastive(", "hinge(", "sigmoid_cross_entropy("),
    *("dice_loss(", "smoothed_cross_entropy("),
    *("connectionist_temporal_classification(", "roi_", "upsampling_2d("),
    "softmax_cross_entropy(normal(2, 3, 2), constant:probabilities",
    "softmax_cross_entropy(normal(4, 3), constant:probabilities",
    "max_pooling_1d(distinct(1, 2, 7), 3, 2, 1, return_indices=True)",
    "max_pooling_2d(distinct(1, 2, 5, 4), (3, 2), (2, 1), (1, 0), return_indices=True)",
)


def model_of(row, dtype):
    """Unlike ``Case.call``, it does not seed NumPy, which would count as a draw."""
    if not isinstance(row, Case):
        layer = row.build(nnkit, dtype)
        with nnkit.using_config("dtype", dtype):
            row.call(layer, row.wrap(nnkit.Variable, row.arrays(dtype)))  # shapes and statistics
        body, options = row.body, row.call_kwargs
        return lambda *xs: body(layer, *xs, **options) if body else layer(*xs, **options)
    body, function = row.body, getattr(nnkit.functions, row.name, None)
    given, inputs = [*row.args, *row.kwargs.values()], list(map(id, row.inputs))
    places = [i for i, value in enumerate(given) if id(value) in inputs]
    fixed = [None if i in places else value for i, value in enumerate(given)]
    count, keys = len(row.args), tuple(row.kwargs)

    def model(*xs):
        values = [xs[places.index(i)] if i in places else x for i, x in enumerate(fixed)]
        args, kwargs = values[:count], dict(zip(keys, values[count:]))
        return body(nnkit.functions, *args, **kwargs) if body else function(*args, **kwargs)

    return model


def drawn(row, seed, dtype, prepare):
    rng = np.random.RandomState(row.seed ^ seed)
    arrays = [np.asarray(spec.draw(rng)) for spec in row.inputs]
    arrays = [prepare(x.astype(dtype) if x.dtype.kind == "f" else x) for x in arrays]
    return row.wrap(nnkit.Variable, arrays)


def reversed_in_memory(x):
    return np.flip(np.flip(x).copy("F")) if x.ndim else x


def check_row(row, dtype):
    model = model_of(row, dtype)
    predict = nnkit.compile_inference(model)
    for seed, prepare in enumerate([np.asarray, np.asarray, reversed_in_memory]):
        np.random.seed(seed)
        result = predict(*drawn(row, seed, dtype, prepare))
        np.random.seed(seed)
        assert_close(result, evaluated(model, *drawn(row, seed, dtype, prepare)))
    return predict


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_row(row, dtype):
    if any(spec.role == "state" for spec in row.inputs) and row.name == "batch_normalization":
        with pytest.raises(ValueError, match="writes into an input"):
            check_row(row, dtype)
        return
    predict = check_row(row, dtype)
    if row.id.startswith(UNPLANNED):
        assert not plans_of(predict) and "another result" not in str(predict)
    else:
        assert_planned(predict)


def test_the_list_names_only_rows_that_exist():
    for start in UNPLANNED:
        assert any(row.id.startswith(start) for row in ROWS), start
