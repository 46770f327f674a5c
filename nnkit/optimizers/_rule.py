"""The update of one parameter, and the state that it needs."""

from __future__ import annotations

from sys import getrefcount
from typing import Any

import numpy as np
from numpy import ndarray

from nnkit._base import numbers
from nnkit._base.arrays import FLOAT16, FLOAT32, Array, is_gpu_array, wide_dtype
from nnkit._base.devices import is_array, is_on_current_gpu, on_device_of
from nnkit.core import Parameter
from nnkit.core.retention import HELD_ONCE
from nnkit.core.serializer import AbstractSerializer, Deserializer, converted_to
from nnkit.optimizers._hookable import Hookable
from nnkit.optimizers._hyperparameter import Hyperparameter
from nnkit.optimizers._mixed_precision import MASTER, in_full_precision

set_unchecked = object.__setattr__  # in a step: built-in rules and optimizers check assignments


class UpdateRule(Hookable):
    """How one parameter is updated. A subclass overrides ``init_state`` and ``update_core``.

    Attributes:
        hyperparam: Its settings, which default to those of ``parent_hyperparam``.
        enabled: False makes the rule's optimizer skip the parameter, which then gets no gradient
            unless another optimizer trains it.
        t: The number of updates so far, the current one included.
        state: A dict of arrays, or None before the first update.
    """

    _late_state: tuple[str, ...] = ()  # names that an update may add to the state
    _loading_for: Parameter | None = None  # set by the optimizer, while it serializes the rule
    _keeps_master = True
    _groups_seen = 0  # how many of its optimizer's groups it has been matched against
    _early_master: Array | None = None  # another rule's master weights, until there is a state

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.hyperparam = Hyperparameter(parent_hyperparam)
        self.enabled = True
        self.t = 0
        self.state: Any = None
        self._made_for: tuple | None = None  # the parameter's shape and dtype at the last update

    def use_fp32_update(self, flag: bool = True) -> None:
        """Sets whether a float16 parameter has float32 master weights, as it does by default.

        They are ``state["fp32_param"]``, and add up steps too small to change a float16 number.
        Values that are written to the parameter from outside replace the master's.
        """
        self._keeps_master = numbers.flag("use_fp32_update", "flag", flag)
        if not flag:
            self._master = None

    @property
    def _master(self) -> Array | None:
        return self._early_master if self.state is None else self.state.get(MASTER)

    @_master.setter
    def _master(self, master: Array | None) -> None:
        self._early_master = master if self.state is None else None
        if self.state is not None:
            self.state.pop(MASTER, None)
            if master is not None:
                self.state[MASTER] = master

    def update(self, param: Parameter) -> None:
        """Takes one step, unless the rule is disabled or ``param`` has no gradient."""
        if not self.enabled or param._grad is None:
            return
        node = param._node
        if getattr(param, "_twins", None) or (node and getrefcount(node.lender) > HELD_ONCE):
            param._before_write()  # an optimizer has done this, but the call may be the user's
        array = param._array
        if type(array) is not ndarray and not is_on_current_gpu(array):
            with on_device_of(array):
                UpdateRule.update(self, param)
            return
        if param._loss_scale is not None or (array.itemsize == 2 and self._keeps_master):
            with in_full_precision([param]):
                UpdateRule.update(self, param)
            return
        if self.state is None:
            self._create_state(param)
        elif self._made_for != (array.shape, array.dtype):
            self._check_state(param)
        set_unchecked(self, "t", self.t + 1)
        if not self._hooks:
            self.update_core(param)
            return
        for hook in self._hooks_at("pre"):
            hook(self, param)
        self.update_core(param)
        for hook in self._hooks_at("post"):
            hook(self, param)

    def _create_state(self, param: Parameter) -> None:
        self.state = {}
        try:
            self.init_state(param)
        except BaseException:  # such as a MemoryError: the next update starts afresh
            self.state = None
            raise
        self._made_for = param.shape, param.dtype

    def _check_state(self, param: Parameter) -> None:
        shape, dtype = self._made_for or (param.shape, param.dtype)
        self._master = None  # a float16 parameter's step has read them, and puts them back
        if self.state and (shape, wide_dtype(dtype)) != (param.shape, wide_dtype(param.dtype)):
            raise ValueError(
                f"{type(self).__name__}: parameter {param.name} is now {param.dtype} of shape "
                f"{param.shape}, but its state is for {dtype} of shape {shape}. Call the "
                f"optimizer's setup(model) again."
            )
        self._made_for = param.shape, param.dtype

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads ``t`` and the state. A rule that never updated has no state to save."""
        self.t = serializer("t", self.t)
        if isinstance(serializer, Deserializer):
            param = Parameter() if self._loading_for is None else self._loading_for
            self._master = None
            self._load_state(serializer, param)
            if MASTER in serializer:  # a file may lack them: they then start from the weights
                self._load_master(serializer, param)
            return
        for name, value in (self.state or {}).items():
            serializer(name, value)
        if self._early_master is not None:
            serializer(MASTER, self._early_master)

    def _load_master(self, saved: Deserializer, param: Parameter) -> None:
        shape = param.shape if param.is_initialized else self._made_for and self._made_for[0]
        master = saved(MASTER, None if shape is None else np.zeros(shape, FLOAT32))
        if not is_array(master) or (master := converted_to(FLOAT32, master)) is None:
            saved._refuse(MASTER, "does not fit the rest of the optimizer's state")
        elif self._keeps_master and (param.dtype == FLOAT16 or self._loading_for is None):
            self._master = param.device.send(master)

    def _model_for(self, param: Parameter) -> Parameter:
        """Returns ``param`` as ``init_state`` sees it in a step. A stand-in, if it has no shape."""
        dtype = wide_dtype(param.dtype) if self._keeps_master else param.dtype
        if not param.is_initialized:
            return Parameter(np.ones((2, 3), dtype))
        if dtype == param.dtype:
            return param
        with on_device_of(param.array):
            return Parameter(param.array.astype(dtype), name=param.name)

    def _load_state(self, saved: Deserializer, param: Parameter) -> None:
        model, is_shaped = self._model_for(param), param.is_initialized
        fresh = self._fresh_state(model)
        for name in self._late_state:
            if name in saved and name not in fresh:
                with on_device_of(model.array):
                    fresh[name] = model.xp.zeros(model.shape, wide_dtype(model.dtype))
        old = self.state or {}
        fresh |= {name: old[name] for name in old if name not in fresh and name in saved}
        if not any(name in saved for name in fresh) and (self.t == 0 or (fresh and not is_shaped)):
            if "t" in saved:  # saved before its first update
                self.state = self._made_for = None
            return

        state, shape = {}, param.shape if is_shaped else None
        for name, value in fresh.items():
            if name in old and name not in saved:  # left out on purpose, or an error follows
                state[name] = saved(name, old[name])
            elif is_shaped or not is_array(value):
                state[name] = saved(name, value)
            elif (array := saved(name, None)) is not None:
                array = converted_to(value.dtype, array) if is_array(array) else None
                if array is not None and value.shape == model.shape and shape is None:
                    shape = array.shape
                if array is None or (value.shape == model.shape and array.shape != shape):
                    saved._refuse(name, "does not fit the rest of the optimizer's state")
                else:
                    state[name] = param.device.send(array)
        self.state = state if len(state) == len(fresh) else None
        self._made_for = None if shape is None else (shape, param.dtype)

    def _fresh_state(self, param: Parameter) -> dict[str, Any]:
        kept, self.state = self.state, {}
        try:
            with on_device_of(param.array):
                self.init_state(param)
            return self.state
        finally:
            self.state = kept

    def init_state(self, param: Parameter) -> None:
        """Fills ``self.state``. It is called before the first update, when the shape is known."""

    def update_core(self, param: Parameter) -> None:
        """Changes ``param.array`` in place. Override this, or its two variants below."""
        if is_gpu_array(param.array):
            self.update_core_gpu(param)
        else:
            self.update_core_cpu(param)

    def update_core_cpu(self, param: Parameter) -> None:
        """``update_core`` for NumPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_core or _cpu variant.")

    def update_core_gpu(self, param: Parameter) -> None:
        """``update_core`` for CuPy arrays."""
        raise NotImplementedError(f"{type(self).__name__} defines no update_core or _gpu variant.")
