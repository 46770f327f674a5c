"""The update of one parameter, and the state that it needs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from nnkit._arrays import FLOAT16, is_gpu_array, wide_dtype
from nnkit._devices import is_array, is_on_current_gpu, on_device_of
from nnkit._mixed_precision import MASTER, in_full_precision
from nnkit.core import Parameter
from nnkit.optimizer._hookable import Hookable
from nnkit.optimizer._hyperparameter import Hyperparameter
from nnkit.serializer import AbstractSerializer, Deserializer, converted_to


class UpdateRule(Hookable):
    """How one parameter is updated. A subclass overrides ``init_state`` and ``update_core``.

    Attributes:
        hyperparam: Its settings, which default to those of ``parent_hyperparam``.
        enabled: False freezes the parameter.
        t: The number of updates so far, the current one included.
        state: A dict of arrays, or None before the first update.
    """

    _late_state: tuple[str, ...] = ()  # names that an update may add to the state
    _loading_for: Parameter | None = None  # set by the optimizer, while it serializes the rule

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.hyperparam = Hyperparameter(parent_hyperparam)
        self.enabled = True
        self.t = 0
        self.state: Any = None
        self._keeps_master = False
        self._made_for: tuple | None = None  # the parameter's shape and dtype at the last update

    def use_fp32_update(self, flag: bool = True) -> None:
        """Keeps a float32 master copy of a float16 parameter, as ``state["fp32_param"]``.

        Steps too small to change a float16 number then still add up. Values that are written to
        the parameter from outside replace the master's.
        """
        self._keeps_master = bool(flag)
        if not flag and self.state:
            self.state.pop(MASTER, None)

    def update(self, param: Parameter) -> None:
        """Takes one step, unless the rule is disabled or ``param`` has no gradient."""
        if not self.enabled or param._grad is None:
            return
        array = param._array
        if type(array) is not ndarray and not is_on_current_gpu(array):
            with on_device_of(array):
                UpdateRule.update(self, param)
            return
        if param._loss_scale is not None or (self._keeps_master and param.dtype == FLOAT16):
            with in_full_precision([param]):
                UpdateRule.update(self, param)
            return
        if self.state is None:
            self._create_state(param)
        elif self._made_for != (array.shape, array.dtype):
            self._check_state(param)
        self.t += 1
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
            self._load_state(serializer)
        else:
            for name, value in (self.state or {}).items():
                serializer(name, value)

    def _load_state(self, saved: Deserializer) -> None:
        param = Parameter() if self._loading_for is None else self._loading_for
        # Without a shape, a stand-in shows which names the state has.
        model = param if param.is_initialized else Parameter(np.ones((2, 3), param.dtype))
        fresh = self._fresh_state(model)
        late = [*self._late_state, *[MASTER] * self._keeps_master]
        for name in late:
            if name in saved and name not in fresh:
                with on_device_of(model.array):
                    fresh[name] = model.xp.zeros(model.shape, wide_dtype(model.dtype))
        old = self.state or {}
        fresh |= {name: old[name] for name in old if name not in fresh and name in saved}
        if not any(name in saved for name in fresh) and (self.t == 0 or model is not param):
            if "t" in saved:  # saved before its first update
                self.state = self._made_for = None
            return

        state, shape = {}, param.shape if model is param else None
        for name, value in fresh.items():
            if name in old and name not in saved:  # left out on purpose, or an error follows
                state[name] = saved(name, old[name])
            elif model is param or not is_array(value):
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
