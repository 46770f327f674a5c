"""The checks of numbers, flags and choices that every package shares."""

from fractions import Fraction

import numpy as np
import pytest

import nnkit
from nnkit._base.numbers import choice, flag, fraction, integer, integers, real


@pytest.mark.parametrize(
    "check, value, bounds, expected",
    [
        (integer, np.uint8(3), {"minimum": 3, "maximum": 3}, 3),
        (integer, np.True_, {}, 1),
        (integers, np.array(2), {}, (2,)),
        (integers, np.arange(2), {"minimum": 0}, (0, 1)),
        (integers, [], {"minimum": 1}, ()),
        (real, 1, {"minimum": 1, "maximum": 1}, 1.0),
        (real, np.array(0.5, np.float32), {"above": 0, "below": 1}, 0.5),
        (real, Fraction(1, 4), {"finite": True}, 0.25),
        (real, np.inf, {"above": 0}, np.inf),
        (fraction, 0, {}, 0.0),
        (flag, np.int64(1), {}, True),
        (flag, None, {}, False),
        (choice, None, {"choices": ("C", None)}, None),
    ],
)
def test_a_good_value_comes_back_plain(check, value, bounds, expected):
    assert repr(check("op", "n", value, **bounds)) == repr(expected)


@pytest.mark.parametrize(
    "check, value, bounds, error, ending",
    [
        (integer, 2.0, {"hint": "Round it."}, TypeError, "an integer, got 2.0. Round it."),
        (integer, 0, {"minimum": 1}, ValueError, "at least 1, got 0."),
        (integer, np.int8(4), {"minimum": 0, "maximum": 3}, ValueError, "from 0 to 3, got 4."),
        (integers, [1, 0.5], {}, TypeError, "an integer, or a sequence of them, got [1, 0.5]."),
        (integers, [1, 0], {"minimum": 1}, ValueError, "at least 1, got [1, 0]."),
        (real, "1", {}, TypeError, "a number, got '1'."),
        (real, np.ones(1), {}, TypeError, "a number, got array([1.])."),
        (real, np.array(1j), {}, TypeError, "a number, got array(0.+1.j)."),
        (real, nnkit.Variable(np.array(1.0)), {}, TypeError, "a number, got variable(1.)."),
        (real, 0, {"above": 0}, ValueError, "above 0, got 0."),
        (real, np.nan, {"maximum": 1}, ValueError, "at most 1, got nan."),
        (real, np.inf, {"above": 0, "finite": True}, ValueError, "finite and above 0, got inf."),
        (fraction, 1.0, {}, ValueError, "at least 0 and less than 1, got 1.0."),
        (choice, "d", {"choices": ("a", "b", "c")}, ValueError, "'a', 'b' or 'c', got 'd'."),
        (choice, [], {"choices": {"a": 1}}, ValueError, "'a', got []."),
    ],
)
def test_an_error_gives_parameter_range_and_value(check, value, bounds, error, ending):
    with pytest.raises(error) as caught:
        check("op", "n", value, **bounds)
    assert str(caught.value) == f"op: n must be {ending}"
