"""Every row of the case table is exported and compared in ONNX Runtime, or is refused."""

import numpy as np
import pytest

import nnkit
from nnkit.onnx import ExportError, export
from tests.cases import ROWS
from tests.cases.table import Case
from tests.onnx.runtime import assert_agrees, evaluated, session_of

# Each entry is the start of the ids of some rows.
UNEXPORTABLE = (
    # Losses and scores that read their labels outside any op, or have no rule
    "accuracy(",
    "binary_accuracy(",
    "connectionist_temporal_classification(",
    "dice_loss(",
    "hinge(",
    "smoothed_cross_entropy(",
    "sigmoid_cross_entropy(",
    "softmax_cross_entropy(normal(2, 3, 2), constant:probabilities",
    "softmax_cross_entropy(normal(4, 3), constant:probabilities",
    # Other ops without a rule
    "batch_inv(",
    "inv(",
    "deformable_convolution_2d_sampler(",
    "DeformableConvolution2D(",
    "roi_average_align_2d(",
    "roi_pooling_2d(",
    "sparse_matmul(",
    "spatial_transformer_sampler(",
    "upsampling_2d(",
    # Pooling that returns its indices, or has four axes
    "max_pooling_1d(distinct(1, 2, 7), 3, 2, 1, return_indices=True)",
    "max_pooling_2d(distinct(1, 2, 5, 4), (3, 2), (2, 1), (1, 0), return_indices=True)",
    "max_pooling_nd(distinct(1, 1, 3, 2, 3, 2),",
    # An input that is a boolean index
    "x[i](normal(4, 3), constant:booleans",
    "x[:, i](normal(2, 6), constant:booleans",
    # An input of another dtype, which needs F.cast once it is a Variable
    "bernoulli_nll(constant:labels",
)
# These run at other batch sizes in nnkit, but export with fixed shapes only.
FIXED_ONLY = (
    "diagonal(normal(3, 2, 4), -1, 2, 0)",
    "gaussian(normal(2, 3), normal(2, 3))",  # the row seeds its noise, which makes it a constant
    "lstm(normal(3, 2, 2), normal(2, 8, 2))",
    "LSTM(2, 3)(normal(3, 2), normal(2, 2))",
    "NStep",
    "pad_sequence(normal(1, 2), normal(3, 2))",
    "prod(positive(2, 3))",
    "prod(normal(2, 2, 2), axis=(2, 0)",
    "separate(normal(2,))",
    "squeeze(normal(1, 3, 1))",
    "transpose_sequence(",
)
# And these at other sizes of their last axis.
FIXED_LAST_AXIS = (
    "convolution_2d(normal(1, 3, 4, 3), normal(3, 1, 3, 3)",  # that of the filters too
    "convolution_nd(normal(1, 2, 4, 3), normal(2, 2, 2, 3)",
    "gaussian(normal(2, 3), normal(2, 3))",
    "separate(normal(2,))",
    "squeeze(normal(1, 3, 1))",
)


def model_of(row):
    if isinstance(row, Case):
        return lambda *xs: row.call(nnkit.functions, xs)
    layer = row.build(nnkit, np.float32)
    row.call(layer, row.wrap(nnkit.Variable, row.arrays(np.float32)))  # shapes and statistics

    def model(*xs):
        getattr(layer, "reset_state", lambda: None)()
        return row.call(layer, xs)

    return model


def fresh(row, batched=(), batch=None):
    rng = np.random.RandomState(row.seed ^ 1)
    arrays = []
    for i, spec in enumerate(row.inputs):
        x = np.asarray(spec.draw(rng))
        if i in batched:
            x = np.concatenate([spec.draw(rng) for _ in range(batch)])[:batch]
        arrays.append(x.astype(np.float32) if x.dtype.kind == "f" else x)
    return arrays


def batched_inputs(row, model):
    """Returns inputs whose axis 0 nnkit lets grow together, if there are any."""
    lengths = [x.shape[:1] for x in row.arrays()]
    alike = [i for i, length in enumerate(lengths) if length == lengths[0] and any(length)]
    for count in range(len(alike), 0, -1):
        try:
            for batch in 2, 7:
                evaluated(model, fresh(row, alike[:count], batch))
        except (ValueError, IndexError, TypeError):
            continue
        return alike[:count]
    return []


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.id)
def test_row(row, tmp_path):
    path, model, example = tmp_path / "model.onnx", model_of(row), row.arrays(np.float32)
    if row.id.startswith(UNEXPORTABLE):
        with pytest.raises(ExportError):
            export(model, example, path, fixed_shapes=True)
        assert not list(tmp_path.iterdir())
        return
    names = [f"x{i}" for i in range(len(example))]
    batched = batched_inputs(row, model)
    unbatched = [name for i, name in enumerate(names) if i not in batched]
    try:
        export(model, example, path, names, unbatched=unbatched)
    except ExportError:
        if not row.id.startswith(FIXED_ONLY):
            raise
        assert not list(tmp_path.iterdir())
        export(model, example, path, names, fixed_shapes=True)
        batched = []
    session = session_of(path)
    assert_agrees(session, model, fresh(row))
    if batched:
        assert_agrees(session, model, fresh(row, batched, 7))


def grown(arrays, axes, size):
    return [
        x.take(np.arange(size), axis, mode="wrap") if (axis := axes.get(i)) is not None else x
        for i, x in enumerate(arrays)
    ]


def runs(model, arrays):
    try:
        evaluated(model, arrays)
    except (ValueError, IndexError, TypeError):
        return False
    return True


@pytest.mark.parametrize(
    "row", [row for row in ROWS if not row.id.startswith(UNEXPORTABLE)], ids=lambda row: row.id
)
def test_row_with_its_last_axis_free(row, tmp_path):
    """The file agrees wherever nnkit runs, or the export is refused and the row is listed."""
    path, model, example = tmp_path / "model.onnx", model_of(row), row.arrays(np.float32)
    last = example[0].shape[-1:]
    axes = {i: x.ndim - 1 for i, x in enumerate(example) if any(last) and x.shape[-1:] == last}
    others = [grown(fresh(row), axes, size) for size in (1, 5, 12)] if axes else []
    others = [arrays for arrays in others if runs(model, arrays)]
    names = [f"x{i}" for i in range(len(example))]
    options = {"dynamic_axes": {names[i]: {axis: "n"} for i, axis in axes.items()}}
    try:
        export(model, example, path, names, fixed_shapes=True, **options)
    except ExportError:
        if len(others) > 1 and not row.id.startswith(FIXED_LAST_AXIS):
            raise
    else:
        session = session_of(path)
        for arrays in others:
            assert_agrees(session, model, arrays, 1e-4)


def test_the_lists_name_only_rows_that_exist():
    for start in UNEXPORTABLE + FIXED_ONLY + FIXED_LAST_AXIS:
        assert any(row.id.startswith(start) for row in ROWS), start
