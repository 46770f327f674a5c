"""A variable that an optimizer trains."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnkit import initializers
from nnkit._arrays import Array, is_gpu_array
from nnkit._checks import plain_array
from nnkit._devices import copy_of, is_array
from nnkit.core.variable import Variable

if TYPE_CHECKING:
    from nnkit.core.transfer import Move


class Parameter(Variable):
    """A variable with an initializer and an update rule. Its array is C-contiguous.

    Args:
        initializer: An initializer, or a number or array to fill with; None fills with NaN. An
            array given without ``shape`` becomes the parameter's own.
        shape: The shape, or None to leave it to ``initialize``.
        name: Its name. A link sets this when it registers the parameter.

    Attributes:
        update_rule: The ``UpdateRule`` that an optimizer gave it, or None.

    >>> W = nnkit.Parameter(nnkit.initializers.One())
    >>> W.initialize((1, 2))
    >>> W.array
    array([[1., 1.]], dtype=float32)
    """

    _frozen = False  # carries Link.disable_update over to a rule that is made later
    _draws = 0  # counts every ``initialize``, so a caller can tell that a link shaped itself

    def __init__(
        self,
        initializer: Any = None,
        shape: int | Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        is_data = shape is None and is_array(initializer)
        super().__init__(initializer if is_data else None, name=name)
        self.update_rule: Any = None
        if is_data:
            initializer = initializers.Constant(self._array, self._array.dtype)
        elif initializer is None:
            initializer = initializers.NaN()
        self.initializer = initializers._get_initializer(initializer)
        if shape is not None:
            self.initialize(shape)

    def _accept(self, value: Any) -> Array:
        array = plain_array("Parameter", value)
        return array if is_updatable(array) else copy_of(array)

    @property
    def is_initialized(self) -> bool:
        """Whether it has an array yet."""
        return self._array is not None

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the array, or the one that ``initialize`` would give it."""
        if self._array is None:
            return initializers._dtype_of(self.initializer)
        return self._array.dtype

    def initialize(self, shape: int | Sequence[int]) -> None:
        """Gives the parameter a new array from its initializer, and clears the gradient."""
        self.array = initializers.generate_array(
            self.initializer, shape, self.xp, None, self.device
        )
        self._grad = None
        Parameter._draws += 1

    def _plan_belongings(self, move: Move) -> None:
        super()._plan_belongings(move)
        state = getattr(self.update_rule, "state", None) or {}
        for name in state:
            move.entry(state, name)
        # An initial value left behind would hold memory there, and tie a pickle to a GPU.
        value = getattr(self.initializer, "fill_value", None)
        if is_gpu_array(value) or (value is not None and value is self._array):
            initializer: Any = copy.copy(self.initializer)
            initializer.fill_value = move.array(value)
            move.later(setattr, self, "initializer", initializer)

    def _take_shape_of(self, other: Variable) -> None:
        self.initialize(other.shape)

    def update(self) -> None:
        """Takes one step of the update rule, if there is one."""
        if self.update_rule is not None:
            self.update_rule.update(self)


def is_updatable(array: Array) -> bool:
    """Tells whether an array is C-contiguous, aligned and writable."""
    if type(array) is np.ndarray:
        return array.flags.carray
    return array.flags.c_contiguous
