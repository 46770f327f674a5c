"""Edge cases and errors of the losses, beyond those of softmax cross-entropy."""

import itertools

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
from nnkit import Variable

ctc = F.connectionist_temporal_classification
X, FRAMES, LABELS = np.ones((2, 3)), np.zeros((4, 2, 3)), np.array([[1, 2], [2, 2]])


def value_and_gradient(function, x, *args, **kwargs):
    x = Variable(np.asarray(x))
    y = function(x, *args, **kwargs)
    return y.array, nnkit.grad([y], [x])[0].array


@pytest.mark.parametrize(
    ("x", "t", "loss", "gradient"),
    [
        (-100.0, 1, 100, -1),
        (40.0, 1, np.exp(-40), -np.exp(-40)),
        (np.inf, 1, 0, 0),
        (np.nan, -1, 0, 0),
        (0.0, True, np.log(2), -0.5),
        (0.0, np.uint8(0), np.log(2), 0.5),
    ],
)
@pytest.mark.parametrize("kind", [int, float])
def test_sigmoid_cross_entropy_at_the_extremes(x, t, loss, gradient, kind):
    results = value_and_gradient(F.sigmoid_cross_entropy, x, np.array(t, kind))
    np.testing.assert_allclose(results, (loss, gradient), rtol=1e-12)


@pytest.mark.parametrize("junk", [-np.inf, np.inf, np.nan])
@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.softmax_cross_entropy(x, np.array([0, -1])),
        lambda x: F.softmax_cross_entropy(x, np.array([0, 1]), ignore_label=1, reduce="no"),
        lambda x: F.softmax_cross_entropy(x, np.array([0, 1]), class_weight=np.array([2.0, 0])),
        lambda x: F.softmax_cross_entropy(x, np.array([[0.25, 0.75], [0, 0]])),
        lambda x: F.sigmoid_cross_entropy(x, np.array([[0, 1], [-1, -1]])),
        lambda x: F.sigmoid_cross_entropy(x, np.array([[0.25, 1], [-1, -1]])),
        lambda x: F.softmax_cross_entropy(x, np.array([0, -1]), label_smoothing=0.1),
        lambda x: F.dice_loss(x[..., None], np.array([[0], [-1]])),
        lambda x: F.dice_loss(x[:, None], np.array([[0, 1], [-1, -1]])),
        lambda x: F.mean(x, 0, np.array([2.0, 0])) ** 2,
        lambda x: F.dropout(x, mask=np.array([[2.0, 2], [0, 0]])) ** 2,
        lambda x: ctc(x[:, None], np.array([[1]]), 0, np.array([1])),
    ],
)
def test_an_ignored_row_reaches_no_derivative(loss, junk):
    def derivatives(row):
        x = Variable(np.array([[0.5, -1], row]))
        y = loss(x)
        (gx,) = nnkit.grad([y], [x], enable_double_backprop=True)
        return y, *nnkit.grad([y], [x]), gx, *nnkit.grad([gx * gx], [x])

    for actual, expected in zip(derivatives([junk, junk]), derivatives([1, 2])):
        np.testing.assert_allclose(actual.array, expected.array, equal_nan=False)


def test_bernoulli_nll_at_the_extremes():
    x, y = np.array([0, 1, 1, 0.5, 1]), np.array([-np.inf, np.inf, -np.inf, np.inf, 40])
    loss, gradient = value_and_gradient(lambda y: F.bernoulli_nll(x, y, "no"), y)
    np.testing.assert_allclose(loss, [0, 0, np.inf, np.inf, np.exp(-40)])
    np.testing.assert_allclose(gradient, [0, 0, -1, 0.5, 0], atol=1e-15)


def test_distances_whose_squares_overflow():
    far, origin = np.float32([[3e19, 4e19]]), np.zeros((1, 2), np.float32)
    loss, gradient = value_and_gradient(F.contrastive, far, origin, np.array([0]))
    assert loss == 0 and not gradient.any()
    assert F.triplet(origin, far, far, margin=1).item() == 1


def test_accuracy_leaves_out_what_the_losses_do():
    y, t = np.eye(2)[[1, 0, 0, 1]], np.array([1, 0, -1, -1])
    assert (F.accuracy(y, t).item(), F.accuracy(y, t, None).item()) == (1, 0.5)


def test_float16_squares_do_not_overflow_before_the_mean():
    x = np.zeros(100, np.float16)
    x[0] = 1000
    loss, gradient = value_and_gradient(F.mean_squared_error, x, np.zeros_like(x))
    assert (loss, gradient[0], loss.dtype) == (10000, 20, np.float16)


@pytest.mark.parametrize("kind", ["cross-entropy", "kl-divergence"])
def test_soft_labels_get_no_gradient(kind):
    student, teacher = Variable(np.zeros((1, 2))), Variable(np.log([[0.25, 0.75]]))
    F.softmax_cross_entropy(student, F.softmax(teacher), soft_target_loss=kind).backward()
    np.testing.assert_allclose(student.grad, [[0.25, -0.25]])
    assert teacher.grad is None


def test_huber_gradient_is_bounded_even_at_infinity():
    x = np.array([np.inf, -5, 0.5])
    _, gradient = value_and_gradient(F.huber_loss, x, np.zeros(3), 1, "no")
    assert gradient.tolist() == [1, -1, 0.5]


def test_contrastive_of_identical_embeddings():
    loss, gradient = value_and_gradient(F.contrastive, X, X, np.array([0, 1]), 2, "no")
    assert loss.tolist() == [2, 0] and not gradient.any()


def test_binary_accuracy_counts_zero_as_yes_and_nan_as_wrong():
    y = np.array([0, np.nan, np.nan, -1])
    assert F.binary_accuracy(y, np.array([1, 1, 0, 0])).item() == 0.5
    assert F.binary_accuracy(y, np.full(4, -1)).item() == 0


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: F.mean_squared_error(x, x),
        lambda x: F.sigmoid_cross_entropy(x, np.zeros((0, 3), int)),
        lambda x: F.sigmoid_cross_entropy(x, np.zeros((0, 3), int), normalize=False),
        lambda x: F.hinge(x, np.zeros(0, int)),
        lambda x: F.contrastive(x, x, np.zeros(0, int)),
        lambda x: F.triplet(x, x, x),
        lambda x: F.gaussian_nll(x, x, x, "mean"),
        lambda x: ctc([x, x], np.zeros((0, 1), int), 0),
    ],
)
def test_an_empty_batch_costs_nothing(loss):
    value, gradient = value_and_gradient(loss, np.zeros((0, 3)))
    assert value == 0 and gradient.shape == (0, 3)


@pytest.mark.parametrize("label", [(), (1,), (2, 2), (1, 2, 1), (1, 1, 2)])
def test_ctc_sums_over_every_alignment(label):
    x = np.random.standard_normal((4, 1, 3))
    p = F.softmax(x[:, 0]).array
    total = sum(
        p[range(4), frames].prod()
        for frames in itertools.product(range(3), repeat=4)
        if tuple(symbol for symbol, _ in itertools.groupby(frames) if symbol) == label
    )
    assert ctc(x, np.array([label], np.uint8), 0).item() == pytest.approx(-np.log(total))


def test_ctc_of_a_label_that_does_not_fit_spares_the_others():
    loss, gradient = value_and_gradient(ctc, FRAMES[:2], LABELS, 0, reduce="no")
    assert loss.tolist() == pytest.approx([np.log(9), np.inf])
    assert np.isfinite(gradient).all() and gradient[:, 0].all() and not gradient[:, 1].any()


def test_ctc_ignores_whatever_pads_the_frames():
    padded = np.concatenate([FRAMES, np.full((1, 2, 3), np.nan)])
    loss, gradient = value_and_gradient(ctc, padded, LABELS, 0, np.array([4, 4]))
    expected_loss, expected = value_and_gradient(ctc, FRAMES, LABELS, 0)
    assert loss == expected_loss and not gradient[4].any()
    np.testing.assert_array_equal(gradient[:4], expected)


def test_ctc_of_a_long_sequence_in_float32():
    x, t = np.random.standard_normal((200, 1, 20)), np.random.randint(1, 20, (1, 30))
    narrow, wide = (value_and_gradient(ctc, x.astype(dtype), t, 0) for dtype in "fd")
    np.testing.assert_allclose(narrow[0], wide[0], rtol=1e-5)
    np.testing.assert_allclose(narrow[1], wide[1], atol=1e-3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.mean_squared_error(X[:, :1], X[:, 0]), ValueError, r"x1.reshape\(\(2, 1\)\)"),
        (lambda: F.squared_error(X, X.astype("f")), TypeError, "x1 is float32 but x0 is float64"),
        (lambda: F.huber_loss(X[0], X[0], 1), ValueError, r"x\[:, None\]"),
        (lambda: F.huber_loss(X, X, 0), ValueError, "delta must be above 0"),
        (lambda: F.huber_loss(X, X, 1, "mean"), ValueError, "reduce must be .*'mean'"),
        (lambda: F.sigmoid_cross_entropy(X, 0 * X + 255), ValueError, "6 values that are not"),
        (lambda: F.sigmoid_cross_entropy(X, X * np.nan), ValueError, "not from 0 to 1"),
        (lambda: F.softmax_cross_entropy(X, X, label_smoothing=10), ValueError, "smoothing must"),
        (lambda: F.dice_loss(X, X), ValueError, "add the axis of classes"),
        (lambda: F.dice_loss(X[None], np.full((1, 3), 2)), ValueError, "label 2"),
        (lambda: F.dice_loss(X[:, None], np.full((2, 3), 255)), ValueError, "by 255"),
        (lambda: F.dice_loss(X[None], X[:1], multilabel=True), ValueError, "mask for each"),
        (lambda: F.sigmoid_cross_entropy(X, np.full((2, 3), 255)), ValueError, "label 255"),
        (lambda: F.binary_accuracy(X, np.ones(2, int)), ValueError, r"t has shape \(2,\)"),
        (lambda: F.hinge(X, np.array([0, -1])), ValueError, "label -1"),
        (lambda: F.hinge(X, np.array([0, 1]), "L3"), ValueError, "norm must be"),
        (lambda: F.contrastive(X, X, np.array([1, -1])), ValueError, "label -1"),
        (lambda: F.contrastive(X, X, np.ones((2, 1), int)), ValueError, r"labels \(N,\)"),
        (lambda: F.triplet(X, X, X[:1]), ValueError, r"negative has shape \(1, 3\)"),
        (lambda: F.gaussian_nll(X, X, X.T), ValueError, r"ln_var \(3, 2\)"),
        (lambda: F.gaussian_nll(X[:, :1], X[:, 0], X[:, 0]), ValueError, r"pairs.*\(2, 2\)"),
        (lambda: F.gaussian_kl_divergence(X[:, :1], X[:, 0]), ValueError, "all pairs"),
        (lambda: F.bernoulli_nll(X[:, 0], X[:, :1]), ValueError, "all pairs"),
        (lambda: ctc([], LABELS, 0), ValueError, "at least one frame"),
        (lambda: ctc(X, LABELS, 0), ValueError, "frames, batch, symbols"),
        (lambda: ctc(FRAMES, LABELS, 3), ValueError, "from 0 to 2, got 3"),
        (lambda: ctc(FRAMES, -LABELS, 0), ValueError, "t holds -1.*label_length"),
        (lambda: ctc(FRAMES, LABELS[:1], 0), ValueError, "a batch of 2"),
        (lambda: ctc(FRAMES, LABELS * 1.0, 0), TypeError, "t must hold integers"),
        (lambda: ctc(FRAMES, LABELS, 0, np.array([4, 5])), ValueError, "input_length holds 5"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
