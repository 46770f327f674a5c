"""Bad input raises an error that names the op, what it got and the likely fix."""

import re

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from tests.cases import FUNCTION_CASES
from tests.cases.checks import read_only


def f(*shape):
    return np.ones(shape, np.float32)


def v(*shape, dtype=np.float32):
    return nnkit.Variable(np.ones(shape, dtype))


def i(*labels):
    return np.array(labels)


IMAGE, FILTERS = f(2, 3, 8, 9), f(4, 3, 3, 3)
C = f(3)

# Each row is a call, and pieces of its message in order, separated by " ~ ".
VALUE_ERRORS = [
    (lambda: F.softmax_cross_entropy(f(4, 1), f(4, 1)), "one class ~ sigmoid_cross_entropy"),
    (
        lambda: F.convolution_2d(f(2, 8, 9, 3), FILTERS),
        "convolution_2d ~ (2, 8, 9, 3) ~ (4, 3, 3, 3) ~ NHWC ~ (0, 3, 1, 2)",
    ),
    (lambda: F.convolution_2d(f(3, 8, 9), FILTERS), "convolution_2d ~ (3, 8, 9) ~ x[None]"),
    (lambda: F.convolution_nd(f(3, 8, 9), FILTERS), "convolution_nd ~ (3, 8, 9) ~ x[None]"),
    (lambda: F.convolution_nd(f(2, 3), f(4, 3)), "convolution_nd ~ W must"),
    (lambda: F.convolution_1d(IMAGE, FILTERS), "convolution_1d ~ 1 window sizes"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, f(3)), "b has shape (3,) ~ (4,)"),
    (lambda: F.convolution_2d(IMAGE, f(0, 3, 3, 3)), "none of them 0"),
    (lambda: F.convolution_2d(IMAGE, f(4, 1, 3, 3), groups=3), "divisible by groups=3"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, groups=2), "groups=2 ~ 6 channels"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, groups=0), "groups must be at least 1"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, stride=0), "convolution_2d: stride"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, stride=[1, 1, 1]), "stride has 3 values"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, pad=(0, -1)), "convolution_2d: pad"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, dilate=4), "does not fit"),
    (lambda: F.deconvolution_2d(IMAGE, FILTERS), "deconvolution_2d ~ 4 channels"),
    (lambda: F.deconvolution_2d(f(1, 4, 2, 2), FILTERS, f(4)), "b has shape (4,) ~ (3,)"),
    (lambda: F.deconvolution_2d(f(1, 4, 2, 2), FILTERS, pad=2), "less padding"),
    (lambda: F.deconvolution_1d(f(1, 1, 2), f(1, 1, 3), stride=2, outsize=7), "outsize (7,)"),
    (lambda: F.im2col(f(3, 8, 9), 2), "im2col ~ (3, 8, 9) ~ x[None]"),
    (lambda: F.im2col(IMAGE, 10), "im2col ~ does not fit"),
    (lambda: F.max_pooling_1d(f(1, 1, 5), 2, 2, 1), "max_pooling_1d ~ cover_all=False"),
    (lambda: F.max_pooling_2d(f(3, 8, 9), 2), "max_pooling_2d ~ (3, 8, 9) ~ x[None]"),
    (lambda: F.max_pooling_nd(f(3, 8), 2), "max_pooling_nd ~ (3, 8)"),
    (lambda: F.max_pooling_2d(IMAGE, 2**16, pad=2**15, cover_all=False), "smaller window"),
    (lambda: F.average_pooling_2d(IMAGE, 2, pad=2), "average_pooling_2d ~ smaller than ksize"),
    (lambda: F.average_pooling_nd(IMAGE, 2, pad_value=1), "pad_value must be 0 or None"),
    (lambda: F.linear(f(2, 3), f(4, 5)), "linear ~ (2, 3) ~ (4, 5) ~ L.Linear(None"),
    (lambda: F.linear(f(2, 3), f(3)), "linear ~ (outputs, 3)"),
    (lambda: F.linear(f(5), f(4, 5)), "linear ~ (5,) ~ x[None]"),
    (lambda: F.linear(f(2, 5), f(4, 5), f(1, 4)), "b has shape (1, 4)"),
    (lambda: F.linear(f(2, 5), f(4, 5), n_batch_axes=0), "n_batch_axes must be at least 1"),
    (lambda: F.linear(f(5), f(4, 5), n_batch_axes=-2), "linear ~ (5,) ~ too few axes"),
    (lambda: F.rotary_embedding(f(2, 5)), "rotary_embedding ~ even ~ (2, 5)"),
    (lambda: F.rotary_embedding(f(4)), "rotary_embedding ~ (4,) ~ x[..., None, :]"),
    (lambda: F.rotary_embedding(f(3, 4), positions=i(0, 1)), "positions ~ (2,) ~ (3,)"),
    (lambda: F.rotary_embedding(f(3, 4), base=0), "rotary_embedding: base"),
    (lambda: F.stochastic_depth(f(), 0.5), "stochastic_depth ~ x[None]"),
    (lambda: F.stochastic_depth(f(3), 1), "stochastic_depth: ratio"),
    (lambda: F.linear(f(2, 5), nnkit.Parameter()), "linear: W holds no array"),
    (lambda: F.matmul(f(2, 3), f(2, 3)), "matmul ~ (2, 3) and (2, 3) ~ Transpose"),
    (lambda: F.matmul(f(2, 3, 3), f(4, 3, 3)), "matmul ~ broadcast"),
    (lambda: v(3) @ 2, "matmul ~ (3,) and ()"),
    (lambda: F.batch_normalization(f(2, 8, 9, 3), C, C), "(3,) ~ (2, 8, 9, 3) ~ NHWC"),
    (lambda: F.batch_normalization(f(3), C, C), "batch_normalization ~ (3,) ~ x[None]"),
    (lambda: F.batch_normalization(IMAGE, C, f(4)), "beta has shape (4,) ~ (3,)"),
    (lambda: F.batch_normalization(IMAGE, C, C, axis=(0, 1, 2)), "In axis"),
    (lambda: F.batch_normalization(IMAGE, C, C, eps=-1), "eps must be at least 0"),
    (lambda: F.batch_normalization(IMAGE, C, C, running_var=f(1)), "running_var has shape (1,)"),
    (lambda: F.batch_normalization(IMAGE, C, C, running_var=read_only(C)), "is read-only"),
    (lambda: F.fixed_batch_normalization(IMAGE, C, C, f(2), C), "mean has shape (2,)"),
    (lambda: F.dropout(f(2), 1), "dropout: ratio ~ got 1"),
    (lambda: F.dropout(f(2), np.nan), "dropout: ratio ~ got nan"),
    (lambda: F.dropout(f(2), mask=f(3, 2)), "mask has shape (3, 2) ~ (2,)"),
    (lambda: F.softmax_cross_entropy(f(2, 3), i(0, 3)), "label 3, ~ 3 classes ~ ignore_label"),
    (lambda: F.softmax_cross_entropy(f(2, 3), i(-1, -2)), "label -2,"),
    (lambda: F.softmax_cross_entropy(f(2, 3), i(255, -1), ignore_label=255), "label -1,"),
    (lambda: F.softmax_cross_entropy(f(2, 3), i(0, -1), ignore_label=None), "label -1,"),
    (lambda: F.softmax_cross_entropy(f(1, 3), np.uint8([255])), "label 255,"),
    (lambda: F.softmax_cross_entropy(f(1, 3), np.uint64([2**64 - 1])), f"label {2**64 - 1},"),
    (lambda: F.softmax_cross_entropy(f(2, 3), i([0], [1])), "(2, 3) ~ (2, 1) ~ t.reshape((2,))"),
    (lambda: F.softmax_cross_entropy(f(2, 2), i([0, 1], [1, 0])), "t.argmax(axis=1)"),
    (lambda: F.softmax_cross_entropy(f(3), i(0)), "(batch, classes, ...) ~ x[None]"),
    (lambda: F.softmax_cross_entropy(f(1, 3), i(0), class_weight=f(2)), "(2,) ~ 3 classes"),
    (lambda: F.softmax_cross_entropy(f(1, 3), i(0), reduce="sum"), "reduce ~ 'sum'"),
    (lambda: F.softmax_cross_entropy(f(1, 3), f(1, 3), class_weight=C), "needs integer labels"),
    (lambda: F.softmax_cross_entropy(f(1, 3), f(1, 3), soft_target_loss="l2"), "'l2'"),
    (lambda: F.accuracy(f(2, 3), i(0, 1, 2)), "accuracy ~ (2, 3) ~ (2,) ~ (3,)"),
    (lambda: F.softmax(f(3)), "softmax: axis 1 ~ (3,)"),
    (lambda: F.log_softmax(f(3, 0)), "log_softmax ~ empty"),
    (lambda: F.reshape(f(2, 3), (4, -1)), "reshape ~ (2, 3) ~ (4, -1)"),
    (lambda: F.reshape(f(2, 3), (-1, -1)), "reshape ~ (-1, -1)"),
    (lambda: F.reshape(f(2, 3), (-2, -3)), "reshape ~ (-2, -3)"),
    (lambda: F.reshape(f(0, 3), (0, -1)), "unless another is 0"),
    (lambda: F.transpose(f(2, 3), (0,)), "transpose ~ every axis"),
    (lambda: F.broadcast_to(f(2, 3), (3,)), "broadcast_to ~ (2, 3) ~ (3,)"),
    (lambda: F.sum_to(f(2, 3), (2,)), "sum_to ~ (2,) ~ (2, 3)"),
    (lambda: F.sum(f(2, 3), (1, -1)), "sum: axis (1, -1)"),
    (lambda: F.mean(f(2, 3), 2), "mean: axis 2 ~ (2, 3)"),
    (lambda: F.mean(f(2, 3), 0, weights=C), "weights has shape (3,) ~ (2,)"),
    (lambda: v(2, 3) + f(2), "add ~ (2, 3) and (2,)"),
]

TYPE_ERRORS = [
    (
        lambda: F.convolution_2d(np.uint8(IMAGE), FILTERS),
        "uint8 ~ float32 ~ x.astype(np.float32) / 255",
    ),
    (lambda: F.deconvolution_1d(np.ones((1, 1, 2)), f(1, 1, 2)), "x is float64 ~ W is float32"),
    (lambda: F.linear(f(2, 3), f(4, 3), np.ones(4)), "linear: b is float64 ~ W is float32"),
    (lambda: F.convolution_2d(IMAGE, FILTERS, stride=1.5), "stride must be an integer"),
    (lambda: F.batch_normalization(np.float64(IMAGE), C, C), "x is float64 ~ gamma is float32"),
    (lambda: F.matmul(f(2, 2), np.ones((2, 2))), "matmul ~ float32 ~ float64"),
    (lambda: F.softmax_cross_entropy(f(2, 3), f(2)), "integers, got float32 ~ np.int32"),
    (lambda: F.dropout(f(2), "half"), "ratio must be a number"),
    (lambda: F.cast(f(2), "text"), "cast: typ"),
    (lambda: F.sum(f(2), 0.0), "sum: axis must be"),
    (lambda: F.relu(i(1)), "relu ~ floats ~ x.astype(np.float32)"),
    (lambda: F.add(), "add: needs"),
    (lambda: v(2) * v(2, dtype=np.float64), "multiply ~ float64 ~ float32 ~ F.cast"),
    (lambda: v(2) + np.ones(2, complex), "add ~ complex128"),
    (lambda: v(2) - "one", "subtract ~ str"),
    (lambda: v(2, dtype=np.int32) * v(2, dtype=np.int64), "multiply ~ int64 ~ int32"),
]


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [(ValueError, *row) for row in VALUE_ERRORS] + [(TypeError, *row) for row in TYPE_ERRORS],
)
def test_message(error, call, message):
    with pytest.raises(error, match=".*".join(map(re.escape, message.split(" ~ ")))):
        call()


@pytest.mark.parametrize(
    "case", [case for case in FUNCTION_CASES if case.body is None], ids=lambda case: case.id
)
def test_a_list_is_refused_by_name(case):
    first, *others = case.arrays()
    name = "mean" if case.name == "average" else case.name
    with pytest.raises(TypeError, match=f"^{name}: .* got list"):
        case.call(F, [[first.tolist()], *others])


def test_an_index_out_of_range():
    with pytest.raises(IndexError, match=r"get_item: .*\(2, 3\).*5"):
        v(2, 3)[:, [5]]


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: F.convolution_2d(IMAGE, FILTERS, None, 1, 0, 2), "cover_all"),
        (lambda: F.max_pooling_2d(IMAGE, 2, 2, 0, (1, 1)), "cover_all"),
        (lambda: F.unpooling_2d(IMAGE, 2, cover_all="no"), "cover_all"),
        *[(lambda op=op: op(IMAGE, 1, 2), "keepdims") for op in (F.sum, F.prod, F.max, F.min)],
        (lambda: F.mean(IMAGE, keepdims="no"), "keepdims"),
        (lambda: F.max_pooling_2d(IMAGE, 2, return_indices=2), "return_indices"),
        (lambda: F.matmul(f(2, 2), f(2, 2), 0.5), "transa"),
        (lambda: F.sparse_matmul(nnkit.utils.to_coo(f(2, 2)), f(2, 2), False, 2), "transb"),
        (lambda: F.permutate(C, i(0, 1, 2), 0, "no"), "inv"),
        (lambda: F.split_axis(C, 3, 0, 2), "force_tuple"),
        (lambda: F.scaled_dot_product_attention(IMAGE, IMAGE, IMAGE, causal=0.1), "causal"),
        (lambda: F.softmax_cross_entropy(f(1, 2), i(0), [1.0, 5.0]), "normalize"),
        (lambda: F.softmax_cross_entropy(f(1, 2), i(0), True, f(2)), "cache_score"),
        (lambda: F.sigmoid_cross_entropy(f(1), i(0), "no"), "normalize"),
        (lambda: nnkit.utils.get_conv_outsize(8, 3, 2, 0, 2), "cover_all"),
        (lambda: nnkit.utils.get_deconv_outsize(8, 3, 2, 0, 2), "cover_all"),
        (lambda: nnkit.optimizers.RMSprop(0.01, 0.99, 1e-8, 0.9), "eps_inside_sqrt"),
        (lambda: nnkit.optimizers.Adam(amsgrad=0.01), "amsgrad"),
        (lambda: nnkit.links.BatchNormalization(3, use_gamma=0.5), "use_gamma"),
        (lambda: nnkit.links.Scale(1, (3,), (3,)), "bias_term"),
        (lambda: nnkit.links.Linear(3, 2, nnkit.initializers.HeNormal()), "nobias"),
        (lambda: nnkit.links.Convolution2D(3, 2, 3, 1, 1, 0.5), "nobias"),
        (lambda: nnkit.links.Bilinear(3, 2, 3, 0.5), "nobias"),
        (lambda: nnkit.links.DepthwiseConvolution2D(3, 2, 3, 1, 1, 2), "nobias"),
    ],
)
def test_a_switch_refuses_what_was_meant_for_another_argument(call, name):
    with pytest.raises(TypeError, match=f"{name} must be True or False"):
        call()


def test_a_blank_among_ctc_labels_is_refused():
    with pytest.raises(ValueError, match=r"holds the blank symbol, 0.*label_length"):
        F.connectionist_temporal_classification(f(3, 1, 2), i([1, 0]), 0)
