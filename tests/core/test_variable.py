import copy
import pickle

import numpy as np
import pytest

import nnkit
from nnkit import Parameter, Variable
from nnkit import initializers as I

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


def set_array(value):
    x = Variable()
    x.array = value
    return x.array


def set_grad(value):
    x = Variable(np.zeros(np.shape(value), np.float32))
    x.grad = value
    return x.grad


ENTRANCES = {
    "constructor": lambda value: Variable(value).array,
    "array": set_array,
    "grad": set_grad,
    "as_variable": lambda value: nnkit.as_variable(value).array,
}


@pytest.mark.parametrize("enter", ENTRANCES.values(), ids=ENTRANCES)
class TestArraysAreNormalised:
    def test_a_plain_array_is_not_copied(self, enter):
        view = VALUES.T
        assert enter(view) is view

    def test_byte_order(self, enter):
        swapped = VALUES.astype(VALUES.dtype.newbyteorder())
        assert enter(swapped).dtype == np.float32
        np.testing.assert_array_equal(enter(swapped), VALUES)

    def test_a_memmap_becomes_a_view(self, enter, tmp_path):
        np.save(tmp_path / "x.npy", VALUES)
        mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
        assert type(enter(mapped)) is np.ndarray
        assert np.shares_memory(enter(mapped), mapped)

    def test_a_numpy_scalar_becomes_0d(self, enter):
        array = enter(np.float32(2))
        assert (type(array), array.shape, array.dtype) == (np.ndarray, (), np.float32)

    @pytest.mark.parametrize(
        "value, message",
        [([1.0], "got list"), (1.0, "got float"), (np.ma.masked_all(2), "masked")],
    )
    def test_other_types_are_refused(self, enter, value, message):
        with pytest.raises(TypeError, match=message):
            enter(value)


def test_attributes():
    x = Variable(VALUES, name="x", grad=VALUES * 2)
    assert (x.shape, x.ndim, x.size, x.dtype, len(x), x.xp) == ((2, 3), 2, 6, np.float32, 2, np)
    assert x.data is x.array is nnkit.as_array(x) is VALUES
    assert x.grad is x.grad_var.array
    assert (x.creator, x.rank, x.node.name, x.label) == (None, 0, "x", "(2, 3), float32")
    assert nnkit.as_variable(x) is x
    assert Variable(np.array([2.5])).item() == 2.5
    x.note = "users' own attribute"


def test_only_floating_point_variables_require_a_gradient():
    assert Variable(VALUES).requires_grad
    assert not Variable(np.arange(2)).requires_grad
    assert not nnkit.as_variable(VALUES).requires_grad


def test_printing():
    assert repr(Variable(np.eye(2), name="a")) == "variable a([[1., 0.],\n            [0., 1.]])"
    assert str(Variable(np.ones(2))) == "variable([1. 1.])"
    assert repr(Variable()) == "variable(None)"
    assert repr(Variable(np.ones((0, 2)))) == "variable([], shape=(0, 2))"


def test_a_gradient_must_match():
    x = Variable(VALUES)
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(2, 3\)"):
        x.grad = VALUES.T
    with pytest.raises(TypeError, match=r"float64.*float32"):
        x.grad = VALUES.astype(np.float64)
    with pytest.raises(TypeError, match="needs a Variable"):
        x.grad_var = VALUES
    assert x.grad is None


def test_a_new_array_keeps_the_gradient_only_if_that_still_fits():
    x = Variable(np.ones(1))
    (x * 2).backward()
    x.array = np.zeros(1)
    assert x.grad == 2
    x.array = np.ones((1, 1), np.float32)
    assert x.grad is None
    (x * 3).backward()
    assert x.grad.tolist() == [[3]]


def test_zerograd_and_addgrad_never_write_to_a_given_array():
    given = np.ones(2)
    a, b = Variable(np.zeros(2), grad=given), Variable(np.zeros(2))
    b.addgrad(a)
    assert not np.shares_memory(b.grad, given)
    a.addgrad(b)
    assert a.grad.tolist() == [2, 2]
    a.grad = given
    a.zerograd()
    assert (a.grad.tolist(), given.tolist()) == ([0, 0], [1, 1])
    a.cleargrad()
    assert a.grad is None


def test_copydata():
    target, lazy = Variable(np.zeros((2, 3), np.float32)), Parameter()
    array = target.array
    target.copydata(Variable(VALUES))
    lazy.copydata(target)
    assert target.array is array and lazy.array is not array
    np.testing.assert_array_equal(lazy.array, VALUES)
    target.copydata(Parameter(7.0))
    assert (array == 7).all()
    with pytest.raises(ValueError, match=r"\(3,\).*\(2, 3\)"):
        target.copydata(Variable(VALUES[0]))


@pytest.mark.parametrize("left", [np.full(2, 3.0), np.float64(3)])
def test_numpy_defers_to_the_variable(left):
    y = left * Variable(np.ones(2))
    assert isinstance(y, Variable) and y.array.tolist() == [3, 3]


def test_an_array_can_start_a_running_sum():
    total = np.zeros(())
    total += Variable(np.array(2.0))
    assert total.creator is not None and total.item() == 2


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_is_a_leaf_of_its_own(clone):
    x = Variable(np.ones(1))
    y = x * 2
    y.name = "y"
    twin = clone(y)
    (twin * 5).backward()
    assert (twin.name, twin.item(), twin.grad, x.grad, y.grad) == ("y", 2, 5, None, None)


def test_a_parameter_waits_for_its_shape():
    param = Parameter(I.One(np.float64), name="W")
    assert (param.array, param.is_initialized, param.dtype) == (None, False, np.float64)
    for use in (lambda: param.shape, lambda: nnkit.FunctionNode().apply((param,))):
        with pytest.raises(ValueError, match="W has no array yet"):
            use()
    param.initialize(2)
    assert (param.array.tolist(), param.dtype, param.grad) == ([1, 1], np.float64, None)


def test_parameter_dtypes():
    given = np.ones(2)
    assert Parameter(given).array is given
    assert Parameter(given, (2,)).dtype == np.float32
    assert np.isnan(Parameter(None, 2).array).all()
    with nnkit.using_config("dtype", np.float16):
        assert Parameter(0, 2).dtype == np.float16


@pytest.mark.parametrize("array", [VALUES.T, VALUES[::-1], np.broadcast_to(VALUES, (2, 3))])
def test_a_parameter_is_contiguous_and_writable(array):
    assigned = Parameter()
    assigned.array = array
    for param in (Parameter(array), assigned):
        assert param.array.flags.carray and not np.shares_memory(param.array, array)
        np.testing.assert_array_equal(param.array, array)
