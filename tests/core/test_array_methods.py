"""A Variable beside the NumPy array that it imitates."""

import operator
import weakref

import numpy as np
import pytest

import nnkit
import nnkit.functions as F
import nnkit.links as L
from nnkit import Variable
from nnkit.core.spellings import ATTRIBUTES

FLOATS = np.array([[1.5, -2, 0], [4, 0.25, -2]], np.float32)
INTEGERS = np.array([[3, -2, 0], [100, 127, 3]], np.int8)
ARRAYS = {"floats": FLOATS, "integers": INTEGERS, "mask": FLOATS > 0}

EXPRESSIONS = [
    *(
        call.format(name)
        for name in "sum mean prod max min argmax argmin var std any all".split()  # noqa: SIM905
        for call in ("x.{}()", "x.{}(axis=1, keepdims=True)", "np.{}(x, 0)")
    ),
    *("x.var(1, ddof=1)", "np.std(x, ddof=1)", "x.cumsum(1)", "np.cumprod(x)", "x.argsort()"),
    *("x.T", "x[None].mT", "x.swapaxes(0, 1)", "x.flatten()", "x.ravel()", "np.ravel(x)"),
    *("x[None].squeeze()", "np.reshape(x, (3, 2))", "x.diagonal(1)", "x.astype('f8')", "x.copy()"),
    *("x.clip(0, 1)", "x.clip(min=0.5)", "np.clip(x, a_min=None, a_max=1)"),
    *("x[x > 0]", "x[(x > 0).any(1)]", "x[:0].all(0)", "x[:0].any(0)", "x[:0].sum(0)"),
    *("x < 0.25", "0 <= x", "x == 3", "x != x[0]", "x > -1000", "x >= x.T[0, 0]", "x == 2**40"),
    *("FLOATS < x", "x == INTEGERS", "x.argmax(1) == np.array([0, 1])", "np.float32(1) > x"),
    *("(x > 0) & (x < 2)", "(x > 0) | True", "(FLOATS < 1) ^ (x > 0)", "~(x > 0)"),
    *("np.nonzero(x > 0)[1]", "np.logical_not(x > 0)", "4 in x", "np.allclose(x, x)"),
    *("np.isnan(x)", "x @ FLOATS.T", "FLOATS.T @ x"),
    *("x * FLOATS", "x + 0.5", "1 - x", "x / 2", "1 / (x + 0.5)", "x // 1.5", "2.0 ** x[0]"),
]


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_as_numpy(expression, kind):
    expected = np.asarray(eval(expression, globals(), {"x": ARRAYS[kind]}))
    y = np.asarray(eval(expression, globals(), {"x": Variable(ARRAYS[kind])}))
    assert (y.shape, y.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(y, expected, 1e-6)


@pytest.mark.parametrize("call", [np.sum, np.mean, np.max, Variable.copy, lambda x: x[x > 0]])
def test_the_gradient_is_kept(call):
    x = Variable(np.array([2.0]))
    call(x).backward()
    assert x.grad.tolist() == [1]


@pytest.mark.parametrize(
    ("expression", "dtype"),
    [
        ("mask * half", "f2"),
        ("half * mask", "f2"),
        ("half / ids", "f2"),
        ("mask * half.array", "f2"),
        ("mask * 2.0", "f8"),
        ("mask.mean()", "f8"),
        ("mask.sum() / 2", "f8"),
        ("(1 - mask) * -1e9", "f8"),
        ("mask * ids", "i4"),
        ("ids.sum()", "i8"),
        ("F.where(mask, half, 0)", "f2"),
        ("F.where(mask, np.float64(1), half)", "f2"),
        ("F.where(mask, 0, -np.inf)", "f8"),
        ("F.where(mask, np.float32(1), 0)", "f4"),
        ("F.where(mask, ids, -1)", "i4"),
        ("F.where(mask, ids, 0.5)", "f8"),
        ("F.where(mask, 1, 0)", "i8"),
        ("F.where(mask, mask, False)", "?"),
        ("F.where(mask, True, False)", "?"),
    ],
)
def test_dtypes(expression, dtype):
    half, ids = Variable(np.ones(2, "f2")), Variable(np.ones(2, "i4"))
    with nnkit.using_config("dtype", np.float64):
        y = eval(expression, globals(), {"half": half, "ids": ids, "mask": half > 0})
    assert y.dtype == dtype and y.requires_grad == ("half" in expression.replace("half.array", ""))


def test_integer_totals_are_exact():
    x = Variable(np.array([2**60, 1]))
    assert x.sum().item() == x.cumsum().tolist()[1] == 2**60 + 1


def test_who_shares_the_array():
    x = Variable(FLOATS.copy())
    for y, shares in (x.detach(), True), (x.copy(), False), (x.astype("f4"), False):
        assert np.shares_memory(y.array, x.array) == shares
    assert x.astype("f4", copy=False).array is x.array
    (x * x.detach()).sum().backward()
    assert x.grad.tolist() == x.tolist() == FLOATS.tolist() and x.detach().creator is None


def test_one_element_is_a_number():
    x = Variable(FLOATS)
    assert f"{x.mean():.2f} {x.argmax():03d} {x[0, 0]}" == "0.29 003 variable(1.5)"
    assert x.max() > 3 and not x.max() > 4 and x.argmax() == x.argmax() and x[0, 1] == -2
    assert "abcd"[x.argmax()] == "d" and max(x[0, 0], x[1, 0]).item() == 4


@pytest.mark.parametrize("make", [lambda: Variable(np.ones(2)), lambda: Variable(np.ones(()))])
def test_containers_go_by_identity(make):
    a, b = make(), make()
    for table in {}, weakref.WeakKeyDictionary():
        table[a], table[b] = 1, 2
        assert (table[a], table[b], make() in table) == (1, 2, False)
    assert len({a, b, a}) == 2 and a in [None, "a", a] and None not in [a] and (a, 1) == (a, 1)
    assert operator.ne(a, None) is True and nnkit.Parameter() not in [a]
    for search in [a].__contains__, [a, b].index, [a, b].remove, lambda b: (a,) == (b,):
        with pytest.raises(TypeError, match=r"\(a == b\).all\(\).*use `is`"):
            search(b)


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("bool(x)", TypeError, r"x.any\(\) or x.all\(\)"),
        ("0 < x < 1", TypeError, "one element"),
        ("f'{x:.2f}'", TypeError, "one element"),
        ("[0][x.sum()]", TypeError, "one integer"),
        ("x == [1, 2, 3]", TypeError, "np.asarray"),
        ("x in [x.T]", ValueError, "do not broadcast(.|\n)*use `is`"),
        ("x > 0 & x", TypeError, "brackets"),
        ("(x > 0) & 1", TypeError, "other must hold bools"),
        ("~x", TypeError, "x != 0"),
        ("x.sum(dim=1)", TypeError, "axis="),
        ("x.mean(1, keepdim=True)", TypeError, "keepdims="),
        ("x.std(unbiased=False)", TypeError, "ddof=0"),
        ("np.sum(x, dtype='f8')", TypeError, "astype"),
        ("x.flatten(1)", TypeError, r"reshape\(len\(x\), -1\)"),
        ("x[None].transpose(1, 2)", ValueError, "swapaxes"),
        ("operator.setitem(x, 0, 1)", TypeError, "F.where"),
        ("x.permute(1, 0)", AttributeError, r"x.transpose\(\*axes\)"),
        ("x.float()", AttributeError, r"x.astype\(np.float32\)"),
    ],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        eval(expression, globals(), {"x": Variable(FLOATS)})


def test_pytorch_spellings_are_absent_and_free():
    x = Variable(FLOATS)
    assert not any(hasattr(x, name) or name in dir(x) for name in ATTRIBUTES)
    x.t = 3
    assert x.t == 3
    for advice in ATTRIBUTES.values():
        assert all(hasattr(F, part.split("(")[0]) for part in advice.split("F.")[1:]), advice


def test_a_compiled_model_follows_its_masks():
    attention, embed = L.MultiHeadAttention(4, 2), L.EmbedID(5, 4)

    def model(ids):
        mask = nnkit.as_variable(ids) != 0
        h = attention(embed(ids), mask=mask[:, None]) * mask[..., None]
        return h.sum(1) / mask.sum(1, keepdims=True).clip(min=1)

    predict = nnkit.compile_inference(model)
    for ids in np.array([[[1, 2, 0]], [[0, 3, 0]], [[0, 0, 0]]]):
        np.testing.assert_allclose(np.asarray(predict(ids)), model(ids).array, atol=1e-6)


@pytest.mark.parametrize(
    "model", [lambda x: x * 2 if (x > 0).all() else x, lambda x: x[x > 0].sum() + x.tolist()[0]]
)
def test_a_compiled_model_does_not_keep_a_value_that_python_read(model):
    predict = nnkit.compile_inference(model)
    for values in [1.0, 2.0], [-3.0, 2.0], [5.0, 2.0]:
        x = Variable(np.array(values))
        assert np.asarray(predict(x)).tolist() == model(x).tolist()


def test_a_count_beyond_float16_keeps_its_value():
    x, count = Variable(np.array(32768, np.float16)), Variable(np.ones((2, 256, 256), bool)).sum()
    results = x / count, count / x, (1 / x) * count, count * (1 / x)
    assert [(y.item(), y.dtype) for y in results] == [(n, np.float16) for n in (0.25, 4, 4, 4)]
    assert round(+results[0], 1) == 0.2
