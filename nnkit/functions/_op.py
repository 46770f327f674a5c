"""What every op is written with: its types, and the checks that public functions share.

A public function checks its arguments and applies an op. The op trusts them, so the ops that
make up a backward pass pay for no checks.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

from nnkit._base.arrays import Array, Shape, as_integer
from nnkit._base.checks import check_device, plain_array
from nnkit._base.configuration import config
from nnkit.core.function_node import FunctionNode
from nnkit.core.summing import SparseGradient
from nnkit.core.variable import Variable, wrap

Operand: TypeAlias = Variable | Array
Axes: TypeAlias = int | Sequence[int] | None
Arrays: TypeAlias = tuple[Array, ...]
Indexes: TypeAlias = tuple[int, ...]  # the inputs whose gradients are wanted
Variables: TypeAlias = tuple[Variable, ...]
Gradients: TypeAlias = Sequence[Variable | SparseGradient | None]

Check = TypeVar("Check", bound=Callable[..., Any])


class Product(FunctionNode):
    """An op that is linear in each of its first two inputs, so each gradient needs the other.

    It retains an input only if the other needs a gradient.
    """

    def _record(
        self, inputs: Sequence[Any], arrays: Sequence[Array], outputs: Sequence[Variable]
    ) -> None:
        targets = self._targets
        self._input_indexes = (1,) if 1 not in targets else (0,) if 0 not in targets else (0, 1)
        FunctionNode._record(self, inputs, arrays, outputs)

    def factors(self) -> tuple[Variable, Variable]:
        """Returns the first two inputs. One that no gradient needs is only a stand-in."""
        retained = self.get_retained_inputs()
        return retained[0], retained[-1]

    def factor_arrays(self) -> tuple[Array, Array]:
        """``factors``, as arrays."""
        retained = self._retained_inputs
        return retained[0][1], retained[-1][1]


def gradient_by(op: FunctionNode, first: Variable, second: Variable | None = None) -> Variable:
    """Applies an op of one or two inputs and one output, for use in ``backward``.

    The backward pass has chosen the device and checks the results, so unless the pass is itself
    recorded, ``forward`` is all that need run. It must return an array, not a NumPy scalar.
    """
    if config.enable_backprop:
        return op.apply((first,) if second is None else (first, second))[0]
    arrays = (first._array,) if second is None else (first._array, second._array)
    return wrap(op.forward(arrays)[0])


def variable(op: str, name: str, value: Operand) -> Variable:
    """Returns an argument as a Variable that holds an array."""
    if not isinstance(value, Variable):
        return wrap(plain_array(op, value), None, False)
    if value._array is None:
        raise ValueError(f"{op}: {name} holds no array yet. Call its link once, or initialize it.")
    return value


def floating(op: str, name: str, value: Operand) -> Variable:
    """Returns an argument as a Variable of floats."""
    if not isinstance(value, Variable) or value._array is None:
        value = variable(op, name, value)
    if value._array.dtype.kind != "f":
        raise TypeError(
            f"{op}: {name} must hold floats, got {value.dtype}. "
            f"Convert it with {name}.astype(np.float32)."
        )
    return value


def matching(op: str, x: Operand, W: Operand, b: Operand | None) -> Variables:
    """Returns a layer's input, weights and bias, if any, as Variables of one float dtype."""
    W, x = floating(op, "W", W), variable(op, "x", x)
    weights, array = W._array, x._array
    dtype = weights.dtype
    if array.dtype != dtype:
        raise dtype_error(op, "x", x.dtype, "W", W.dtype)
    if type(array) is not type(weights):
        check_device(op, "x", array, "W", W.device)
    if b is None:
        return x, W
    b = variable(op, "b", b)
    if b._array.dtype != dtype:
        raise dtype_error(op, "b", b.dtype, "W", W.dtype)
    return x, W, b


def dtype_error(op: str, name: str, dtype: Any, other_name: str, other_dtype: Any) -> TypeError:
    """Returns the error for an argument that should have the dtype of another."""
    scale = " / 255" if dtype == "uint8" else ""
    return TypeError(
        f"{op}: {name} is {dtype} but {other_name} is {other_dtype}. Convert an array with "
        f"{name}.astype(np.{other_dtype}){scale}, or a Variable with F.cast."
    )


def layout_advice(shape: Shape, rank: int, channels: int | None = None) -> str:
    """Guesses why ``shape`` is not a batch of images with ``rank`` axes and these channels."""
    if len(shape) == rank + 1:
        return "Add the missing axis: x[None] for the batch, or x[:, None] for one channel."
    if len(shape) == rank + 2 and shape[-1] == channels:
        order = (0, rank + 1, *range(1, rank + 1))
        return f"If the channels are last (NHWC), move them with x.transpose{order}."
    return "Put the batch on axis 0 and the channels on axis 1, and check the layer's size."


def spatial_rank(op: str, shape: Shape, rank: int | None) -> int:
    """Returns how many spatial axes an image has, which must be ``rank`` if that is given."""
    if len(shape) < 3 or rank not in (None, len(shape) - 2):
        raise ValueError(
            f"{op}: x must have a batch axis, a channel axis and {rank or 'some'} spatial axes, "
            f"got shape {shape}. {layout_advice(shape, rank or 1)}"
        )
    return len(shape) - 2


def integer(op: str, name: str, value: Any, minimum: int | None = None) -> int:
    """Returns an argument as a Python integer."""
    try:
        value = as_integer(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}.") from None
    if minimum is not None and value < minimum:
        raise ValueError(f"{op}: {name} must be at least {minimum}, got {value}.")
    return value


def integers(op: str, name: str, value: Any) -> tuple[int, ...]:
    """Returns one integer, or a sequence of them, as a tuple of Python integers."""
    is_sequence = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    try:
        return tuple(map(as_integer, value if is_sequence else [value]))
    except TypeError:
        raise TypeError(f"{op}: {name} must be one or more integers, got {value!r}.") from None


def real(op: str, name: str, value: Any) -> float:
    """Returns an argument as a Python float, which never promotes an array as NumPy's do."""
    is_number = hasattr(value, "__float__") and not isinstance(value, Variable)
    if not is_number or getattr(value, "shape", ()) != ():
        raise TypeError(f"{op}: {name} must be a number, got {value!r}.")
    return float(value)


def fraction(op: str, name: str, value: Any) -> float:
    """Returns an argument, such as a dropout ratio, as a float from 0 to below 1."""
    value = real(op, name, value)
    if not 0 <= value < 1:
        raise ValueError(f"{op}: {name} must be at least 0 and less than 1, got {value}.")
    return value


def axes_of(op: str, axis: Axes, shape: Shape) -> tuple[int, ...]:
    """Returns distinct axes of ``shape``, counted from the front. None means all of them."""
    ndim = len(shape)
    if axis is None:
        return tuple(range(ndim))
    given = integers(op, "axis", axis)
    axes = tuple(a % ndim for a in given if -ndim <= a < ndim)
    if len(set(axes)) != len(given):
        raise ValueError(
            f"{op}: axis {axis!r} does not suit an input of shape {shape}. Name each axis at "
            f"most once, counting from 0, or from -1 at the end."
        )
    return axes


def memoized(check: Check) -> Check:
    """Remembers what a function of shapes and sizes returned, since every step repeats them."""
    cached = functools.lru_cache(maxsize=1024, typed=True)(check)

    @functools.wraps(check)
    def lookup(*args: Any) -> Any:
        for arg in args:
            if isinstance(arg, tuple):
                for size in arg:
                    if type(size) is not int:  # as a key, (1.0, 1.0) would pass for (1, 1)
                        return check(*args)
        try:
            return cached(*args)
        except TypeError:
            pass  # Lists and arrays cannot be keys. A TypeError from the check is raised below.
        return check(*args)

    return cast(Check, lookup)
