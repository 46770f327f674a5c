"""The methods that a Variable shares with NumPy's arrays. Each is one line onto a function."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from nnkit.core.spellings import ATTRIBUTES, Absent, numpy_keywords

if TYPE_CHECKING:
    from nnkit.core.variable import Variable

Axes: TypeAlias = int | Sequence[int] | None

F: Any = None  # ``nnkit.functions``, which imports this package and so puts itself here


class ArrayMethods:
    """A base of ``Variable``."""

    __slots__ = ()

    @numpy_keywords
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """``F.sum``. That of a mask is a count."""
        return F.sum(self, axis, keepdims)

    @numpy_keywords
    def mean(self, axis: Axes = None, weights: Any = None, keepdims: bool = False) -> Variable:
        """``F.mean``. That of a mask is a share."""
        return F.mean(self, axis, weights, keepdims)

    @numpy_keywords
    def prod(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """``F.prod``."""
        return F.prod(self, axis, keepdims)

    @numpy_keywords
    def max(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """``F.max``: the values, without their indices."""
        return F.max(self, axis, keepdims)

    @numpy_keywords
    def min(self, axis: Axes = None, keepdims: bool = False) -> Variable:
        """``F.min``: the values, without their indices."""
        return F.min(self, axis, keepdims)

    @numpy_keywords
    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Variable:
        """``F.argmax``."""
        return F.argmax(self, axis, keepdims=keepdims)

    @numpy_keywords
    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Variable:
        """``F.argmin``."""
        return F.argmin(self, axis, keepdims=keepdims)

    @numpy_keywords
    def var(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Variable:
        """``F.var``."""
        return F.var(self, axis, ddof=ddof, keepdims=keepdims)

    @numpy_keywords
    def std(self, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Variable:
        """``F.std``."""
        return F.std(self, axis, ddof=ddof, keepdims=keepdims)

    @numpy_keywords
    def any(self, axis: Axes = None, *, keepdims: bool = False) -> Variable:
        """Returns a mask of whether any element along ``axis`` is true, or not 0."""
        return F.logic.any_of(self, axis, keepdims)

    @numpy_keywords
    def all(self, axis: Axes = None, *, keepdims: bool = False) -> Variable:
        """Returns a mask of whether every element along ``axis`` is true, or not 0."""
        return F.logic.all_of(self, axis, keepdims)

    @numpy_keywords
    def cumsum(self, axis: int | None = None) -> Variable:
        """``F.cumsum``."""
        return F.cumsum(self, axis)

    @numpy_keywords
    def cumprod(self, axis: int | None = None) -> Variable:
        """``F.cumprod``."""
        return F.cumprod(self, axis)

    @numpy_keywords
    def argsort(self, axis: int | None = -1, *, descending: bool = False) -> Variable:
        """``F.argsort``."""
        return F.argsort(self, axis, descending=descending)

    @numpy_keywords
    def clip(self, min: float | None = None, max: float | None = None) -> Variable:
        """``F.clip``."""
        return F.clip(self, min, max)

    def reshape(self, *shape: Any) -> Variable:
        """``F.reshape``, with the sizes as one tuple or as separate arguments."""
        return F.reshape(self, shape[0] if len(shape) == 1 else shape)

    def flatten(self, *args: Any, **kwargs: Any) -> Variable:
        """``F.flatten``: all the elements along one axis. Also known as ``ravel``."""
        if (*args, *kwargs.values()) not in [(), ("C",)]:
            raise TypeError(
                "flatten: joins all axes, in C order, and takes no arguments. To keep the batch "
                "axis, write x.reshape(len(x), -1)."
            )
        return F.flatten(self)

    ravel = flatten

    @numpy_keywords
    def squeeze(self, axis: Axes = None) -> Variable:
        """``F.squeeze``."""
        return F.squeeze(self, axis)

    def transpose(self, *axes: Any) -> Variable:
        """``F.transpose``, with the axes as one tuple or as separate arguments."""
        return F.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Variable:
        """``F.swapaxes``."""
        return F.swapaxes(self, axis1, axis2)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Variable:
        """``F.diagonal``."""
        return F.diagonal(self, offset, axis1, axis2)

    @property
    def T(self) -> Variable:
        """The variable with its axes reversed."""
        return F.transpose(self)

    @property
    def mT(self) -> Variable:
        """The variable with its last two axes exchanged: each matrix of a stack, transposed."""
        return F.swapaxes(self, -2, -1)

    def astype(self, dtype: Any, *, copy: bool = True) -> Variable:
        """``F.cast``. With ``copy=False``, an array that has the dtype already is shared."""
        return F.array.cast_copy(self, dtype) if copy else F.cast(self, dtype)

    def copy(self: Any) -> Variable:
        """Returns the values in an array of their own. Gradients flow back through it."""
        return self.astype(self.dtype)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TypeError(
            "A Variable cannot be changed in place. Make a new one with F.where(mask, value, x) "
            "or F.scatter_add, or write to x.array, which no gradient follows."
        )

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in ATTRIBUTES or name in vars(self)]

    if TYPE_CHECKING:  # nnkit.functions binds these directly, which saves a call

        def __neg__(self) -> Variable: ...
        def __abs__(self) -> Variable: ...
        def __invert__(self) -> Variable: ...
        def __getitem__(self, index: Any) -> Variable: ...
        def __contains__(self, value: Any) -> bool: ...
        def __eq__(self, other: Any) -> Any: ...
        def __ne__(self, other: Any) -> Any: ...
        def __add__(self, other: Any) -> Variable: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __rfloordiv__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __add__


for _name in ATTRIBUTES:
    setattr(ArrayMethods, _name, Absent(_name))
