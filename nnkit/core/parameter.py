"""A variable that an optimizer trains."""

from __future__ import annotations

import copy
import threading
from collections.abc import Collection, Iterable, Sequence
from sys import getrefcount
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nnkit._base.arrays import Array, is_gpu_array
from nnkit._base.checks import plain_array
from nnkit._base.devices import copy_of, is_array
from nnkit._base.threads import Lock
from nnkit.core import initializers
from nnkit.core.exposure import expose, weight_readers
from nnkit.core.graph import VariableNode
from nnkit.core.observers import observers
from nnkit.core.retention import HELD_ONCE, Loan
from nnkit.core.sharing import Shareable, note_change
from nnkit.core.variable import Variable

if TYPE_CHECKING:
    from nnkit.core.transfer import Move


initializing = Lock()  # threads that call a lazy link at once must shape it once


class _LatestPass(threading.local):
    parameters = 0  # how many got a gradient from this thread's latest backward


latest_pass = _LatestPass()


class Parameter(Variable, Shareable):
    """A variable with an initializer and an update rule. Its array is C-contiguous.

    Args:
        initializer: An initializer, or a number or array to fill with; None fills with NaN. An
            array given without ``shape`` becomes the parameter's own.
        shape: The shape, or None to leave it to ``initialize``.
        name: Its name. A link sets this when it registers the parameter.

    Attributes:
        update_rule: The ``UpdateRule`` that an optimizer gave it, or None.
        requires_grad: False while it is frozen. Setting this to True unfreezes it.

    >>> W = nnkit.Parameter(nnkit.initializers.One())
    >>> W.initialize((1, 2))
    >>> W.array
    array([[1., 1.]], dtype=float32)
    """

    _array = vars(Variable)["_form"]  # it is never deferred, and a bare slot is quicker
    _wants_grad = vars(Variable)["requires_grad"]  # as it was set, whether frozen or not
    update_rule: Any = None
    _frozen = False  # carries Link.disable_update over to a rule that is made later
    _rule_owner: Any = None  # the optimizer that ``update_rule`` belongs to
    _had_other_rules = False  # whether a second optimizer was ever set up on it
    _thaws = 0  # counts every unfreezing, so an optimizer knows when to look for older graphs
    _draws = 0  # counts every ``initialize``, so a caller can tell that a link shaped itself

    def __init__(
        self,
        initializer: Any = None,
        shape: int | Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        is_data = shape is None and is_array(initializer)
        super().__init__(initializer if is_data else None, name=name)
        note_change()
        self.update_rule = None
        if is_data:
            initializer = initializers.Constant(self._array, self._array.dtype)
        elif initializer is None:
            initializer = initializers.NaN()
        self.initializer = initializers.as_initializer(initializer)
        if shape is not None:
            self.initialize(shape)

    def _is_trainable(self) -> bool:
        rule = self.update_rule
        if rule is None:
            return self._wants_grad and not self._frozen
        if rule.enabled:
            return self._wants_grad
        return self._wants_grad and self._is_trained_elsewhere()

    def _is_trained_elsewhere(self) -> bool:
        owner = self._rule_owner
        return self._had_other_rules and owner is not None and owner.others_train(self)

    def _require_grad(self, wanted: bool) -> None:
        self._wants_grad = wanted
        if wanted and not self._is_trainable():
            self._freeze(False)

    requires_grad = property(_is_trainable, _require_grad)

    def _freeze(self, frozen: bool) -> None:
        if self._frozen and not frozen:
            Parameter._thaws += 1
        self._frozen = frozen
        if self.update_rule is not None:
            self.update_rule.enabled = not frozen

    def _accept(self, value: Any) -> Array:
        array = plain_array("Parameter", value)
        return array if is_updatable(array) else copy_of(array)

    def _new_node(self) -> VariableNode:
        node = super()._new_node()
        node.lender = Loan(self.name)
        return node

    def _set_array(self, array: Array | None) -> None:
        """Reaches the twins that ``copy("share")`` made, unless they have moved elsewhere."""
        was_written = array is self._array  # as in ``W.array -= step``
        for param in self._sharing():
            if was_written:
                param._end_loan(keep=False)
            elif param._node is not None:  # earlier ops keep the old array, which stays as it is
                param._node.lender = Loan(param.name)
            Variable._set_array(param, array)

    def _sharing(self) -> list[Parameter]:
        """This parameter, and the twins that still have its array."""
        if self._twins is None:
            return [self]
        return [p for p in self._twins if p._array is self._array and p.device == self.device]

    def _before_write(self) -> None:
        super()._before_write()
        for param in self._sharing():
            param._end_loan(keep=True)

    def _end_loan(self, keep: bool) -> None:
        node = self._node
        if node is not None and getrefcount(node.lender) > HELD_ONCE:
            node.lender.end(self._array, keep)
            node.lender = Loan(self.name)

    def __copy__(self) -> Self:
        """A shallow copy is no twin: an array that is assigned to it stays its own."""
        attributes, slots = self.__getstate__()
        other = type(self).__new__(type(self))
        other.__setstate__(({**attributes, "_twins": None}, slots))
        return other

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        attributes, slots = super().__getstate__()
        del slots["requires_grad"]  # it follows from the rest
        return attributes, {**slots, "_wants_grad": self._wants_grad}

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        for name, value in ((state[0] or {}) | state[1]).items():
            setattr(self, name, value)
        self._rejoin_twins()

    @property
    def is_initialized(self) -> bool:
        """Whether it has an array yet."""
        return self._array is not None

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the array, or the one that ``initialize`` would give it."""
        if self._array is None:
            return initializers.dtype_of(self.initializer)
        return self._array.dtype

    def initialize(self, shape: int | Sequence[int]) -> None:
        """Gives the parameter a new array from its initializer, and clears the gradient."""
        before = self._array
        for observer in observers():
            observer.initializing(self)
        with initializing.held:
            if before is None and self._array is not None:
                return  # another thread came first, and may be using its array already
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
            before_step([self])
            self.update_rule.update(self)


def before_step(params: Collection[Parameter]) -> None:
    """Tells the graphs that hold ``params`` that an optimizer is about to overwrite them.

    Usually the only such graph has had its backward, and copying for it would be a waste. The old
    values are kept if a graph is still waiting, or if the latest one has other parameters too,
    whose optimizer may walk it again, as in a GAN.
    """
    for param in params if weight_readers else ():
        expose(param._array)
    keep, lent = latest_pass.parameters > len(params), []
    for param in params:
        for each in (param,) if param._twins is None else param._sharing():
            node = each._node
            if (
                node is not None
                and getrefcount(node.lender) > HELD_ONCE
                and param._grad is not None
                and param.update_rule.enabled
            ):
                keep = keep or node.lender.is_awaited()
                lent.append(each)
    for param in lent:
        param._end_loan(keep)


def count_values(params: Iterable[Parameter]) -> int:
    """Adds up the sizes of those that have a shape, counting a shared array once."""
    return sum({id(p._array): p.size for p in params if p.is_initialized}.values())


def is_updatable(array: Array) -> bool:
    """Tells whether an array is C-contiguous, aligned and writable."""
    if type(array) is np.ndarray:
        return array.flags.carray
    return array.flags.c_contiguous
