import weakref

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import Variable

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(6, 4)


def plain_call(func, *xs):
    return func(*xs)


def step(call, block):
    """Uses the block twice, on a constant at first. Returns the gradients and the next draw."""
    np.random.seed(1)
    block.cleargrads()
    loss = F.sum(F.square(call(block, call(block, X))))
    np.random.rand()
    with nnkit.using_config("train", False):
        loss.backward(loss_scale=4)
    return [(p.grad, p._loss_scale) for p in block.params()], np.random.rand()


def test_dropout_parameters_and_later_draws_are_as_without_it():
    block = nnkit.Sequential(L.Linear(4, 4), F.dropout, F.tanh)
    np.testing.assert_equal(step(F.forget, block), step(plain_call, block))


def test_masks_are_right_when_the_first_call_draws_the_weights():
    layer = L.Linear(8)
    y = F.forget(lambda x: F.dropout(layer(x)), X)
    F.sum(y).backward()
    np.testing.assert_array_equal(layer.b.grad, 2 * (y.array != 0).sum(axis=0))


def test_the_arrays_in_between_are_freed_and_made_again():
    seen = []

    def func(x):
        hidden = F.exp(x)
        seen.append((weakref.ref(hidden.array), nnkit.config.in_recomputing))
        return hidden * hidden

    y = F.forget(func, Variable(X))
    assert seen[0][0]() is None
    F.sum(y).backward()
    assert [(array(), flag) for array, flag in seen] == [(None, False), (None, True)]


def test_nesting_an_unused_output_and_an_earlier_result_read_from_outside():
    x = Variable(np.array(2.0))
    square = x * x
    y, _ = F.forget(lambda a: (F.forget(lambda b: b * square, a * 3), a), x)
    assert nnkit.grad([y], [x])[0].item() == 36


def test_nothing_is_reported_twice():
    model, reporter = L.Classifier(L.Linear(4, 2)), nnkit.Reporter()
    reporter.add_observer("main", model)
    with reporter:
        loss = F.forget(model, X, np.zeros(6, int))
        assert reporter.observation.pop("main/loss").item() == loss.item()
        loss.backward()
    assert "main/loss" not in reporter.observation


def test_without_a_graph_it_is_a_plain_call():
    with nnkit.no_backprop_mode():
        y = F.forget(F.exp, Variable(X))
    assert y.creator is None
    np.testing.assert_array_equal(y.array, F.exp(X).array)


def test_a_lambda_that_changed_its_link_is_refused():
    h = X
    for layer in L.Linear(4, 4), L.Linear(4, 4):
        h = F.forget(lambda x: layer(x), h)  # noqa: B023
    with pytest.raises(RuntimeError, match="made in a loop"):
        F.sum(h).backward()


@pytest.mark.parametrize(
    ("func", "message"), [(X, "must be a link or function"), (lambda x: [x], "got list")]
)
def test_errors(func, message):
    with pytest.raises(TypeError, match=message):
        F.forget(func, X)


@pytest.mark.parametrize("finetune", [False, True])
def test_batch_normalization_updates_its_averages_once(finetune):
    def results(call):
        norm = L.BatchNormalization(axis=0)
        gradients = step(lambda link, x: call(lambda h: link(h, finetune=finetune), x), norm)
        return gradients, norm.avg_mean, norm.avg_var, norm.N

    np.testing.assert_equal(results(F.forget), results(plain_call))


def test_a_function_that_does_not_repeat_its_result_is_refused():
    y = F.forget(nnkit.links.LSTM(3, 2), nnkit.Variable(np.ones((2, 3), np.float32)))
    with pytest.raises(RuntimeError, match="another result"):
        F.sum(y).backward()


def test_new_weights_before_backward_leave_the_gradient():
    layer, x = nnkit.links.Linear(1, 1, initialW=2), nnkit.Variable(np.ones((1, 1), np.float32))
    y = F.forget(layer, x)
    layer.W.array = layer.W.array - 1
    assert (nnkit.grad([y], [x])[0].item(), layer.W.item()) == (2, 1)
