"""What all optimizers share.

An optimizer gives each parameter an ``UpdateRule``, which holds that parameter's state and knows
two things: how to create the state, and how to take one step.
"""

from __future__ import annotations

import math
import numbers
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray

from nnkit._arrays import FLOAT16, is_gpu_array, wide_dtype
from nnkit._devices import is_array, is_on_current_gpu, on_device_of
from nnkit._mixed_precision import MASTER, LossScale, gradients_are_finite, in_full_precision
from nnkit.core import Link, Parameter
from nnkit.core.profiling import current_profile, profiles
from nnkit.optimizer_hooks import (
    GradientClipping,
    GradientHardClipping,
    GradientNoise,
    Lasso,
    WeightDecay,
)
from nnkit.serializer import AbstractSerializer, Deserializer, converted_to

__all__ = [
    "GradientClipping",
    "GradientHardClipping",
    "GradientMethod",
    "GradientNoise",
    "Hyperparameter",
    "HyperparameterProxy",
    "Lasso",
    "Optimizer",
    "UpdateRule",
    "WeightDecay",
]


class Hyperparameter:
    """Named settings. One that is not set here has the value that it has in ``parent``.

    >>> shared = nnkit.optimizer.Hyperparameter()
    >>> own = nnkit.optimizer.Hyperparameter(shared)
    >>> shared.lr = 0.1
    >>> own.lr
    0.1
    """

    # Reads far outnumber writes. So a write is handed down to the children at once, and
    # __dict__ always holds the values in force.
    __slots__ = ("__dict__", "__weakref__", "_children", "_own", "_parent")
    _children: weakref.WeakSet[Hyperparameter]
    _own: set[str]
    _parent: Hyperparameter | None

    def __init__(self, parent: Hyperparameter | None = None) -> None:
        object.__setattr__(self, "_children", weakref.WeakSet())
        object.__setattr__(self, "_own", set())
        object.__setattr__(self, "_parent", parent)
        if parent is not None:
            parent._children.add(self)
            self.__dict__.update(parent.__dict__)

    @property
    def parent(self) -> Hyperparameter | None:
        """Where the settings that are not set here come from."""
        return self._parent

    def get_dict(self) -> dict[str, Any]:
        """Returns all settings, inherited ones included."""
        return dict(self.__dict__)

    def __setattr__(self, name: str, value: Any) -> None:
        # A NumPy float64 would promote float32 arrays.
        self.__dict__[name] = value.item() if isinstance(value, np.generic) else value
        self._own.add(name)
        for child in self._children:
            child._inherit(name)

    def __delattr__(self, name: str) -> None:
        if name not in self._own:
            raise AttributeError(f"The hyperparameter {name} is not set here.")
        self._own.remove(name)
        self._inherit(name)

    def _inherit(self, name: str) -> None:
        if name in self._own:
            return
        if self._parent is not None and name in self._parent.__dict__:
            self.__dict__[name] = self._parent.__dict__[name]
        else:
            del self.__dict__[name]
        for child in self._children:
            child._inherit(name)

    def __reduce__(self) -> tuple:
        own = {name: self.__dict__[name] for name in sorted(self._own)}
        return type(self), (self._parent,), (None, own)  # restored by setattr

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in sorted(self.__dict__.items()))
        return f"Hyperparameter({', '.join(settings)})"

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class HyperparameterProxy:
    """A class attribute that makes ``optimizer.lr`` stand for ``optimizer.hyperparam.lr``."""

    def __init__(self, attr_name: str) -> None:
        self._name = attr_name

    def __get__(self, obj: Any, owner: type | None = None) -> Any:
        return self if obj is None else getattr(obj.hyperparam, self._name)

    def __set__(self, obj: Any, value: Any) -> None:
        setattr(obj.hyperparam, self._name, value)


class _Hookable:
    """Keeps the hooks that run before and after an update."""

    # Replaced, never changed in place: a hook may remove itself while the hooks run.
    _hooks: dict[str, tuple[str, Callable[..., None]]] = {}

    def add_hook(
        self, hook: Callable[..., None], name: str | None = None, timing: str = "auto"
    ) -> None:
        """Adds a function to call at each update, after those added before.

        An optimizer calls ``hook(optimizer)``. A rule calls ``hook(rule, param)``, and so does an
        optimizer, for each parameter that it updates, if ``hook.call_for_each_param`` is true.

        Args:
            hook: The function.
            name: A name for ``remove_hook``. The default is ``hook.name`` or ``hook.__name__``.
            timing: ``"pre"`` or ``"post"``. ``"auto"`` is ``hook.timing``, or else ``"pre"``.
        """
        if not callable(hook):
            raise TypeError(f"add_hook: the hook must be callable, got {type(hook).__name__}.")
        if timing == "auto":
            timing = getattr(hook, "timing", "pre")
        if timing not in ("pre", "post"):
            raise ValueError(f"add_hook: timing must be 'pre', 'post' or 'auto', got {timing!r}.")
        if name is None:
            name = getattr(hook, "name", None) or getattr(hook, "__name__", type(hook).__name__)
        if name in self._hooks:
            raise KeyError(f"add_hook: there already is a hook named {name}. Pass another name.")
        self._hooks = {**self._hooks, str(name): (timing, hook)}

    def remove_hook(self, name: str) -> None:
        """Removes the hook called ``name``."""
        if name not in self._hooks:
            raise KeyError(f"remove_hook: no hook is named {name}, only {list(self._hooks)}.")
        self._hooks = {key: entry for key, entry in self._hooks.items() if key != name}

    def _hooks_at(self, timing: str) -> list[Callable[..., None]]:
        return [hook for when, hook in self._hooks.values() if when == timing]


class UpdateRule(_Hookable):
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


class Optimizer(_Hookable):
    """Trains a link. Most optimizers derive from ``GradientMethod``.

    Attributes:
        target: The link, or None before ``setup``.
        t: The number of updates so far.
        epoch: The number of calls of ``new_epoch``.
    """

    target: Any = None
    t = 0
    epoch = 0

    def setup(self, link: Link) -> Self:
        """Starts afresh on ``link``, whose shapes need not be known yet. Returns the optimizer."""
        if not isinstance(link, Link):
            raise TypeError(
                f"{type(self).__name__}.setup: needs a Link, got {type(link).__name__}. Pass the "
                f"model itself."
            )
        self.target, self.t, self.epoch = link, 0, 0
        return self

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step."""
        raise NotImplementedError(f"{type(self).__name__} does not define update.")

    def new_epoch(self) -> None:
        """Counts one more epoch."""
        self.epoch += 1

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads ``t``, ``epoch`` and each rule; not the link, nor the hyperparameters."""
        if self.target is None:
            raise RuntimeError(
                f"{type(self).__name__}: call setup(model) before saving or loading."
            )
        self.t = serializer("t", self.t)
        self.epoch = serializer("epoch", self.epoch)
        for branch, param in self.target._saved_params(serializer):
            if (rule := self._rule_to_serialize(param, serializer)) is not None:
                rule._loading_for = param
                try:
                    rule.serialize(branch)
                finally:
                    rule._loading_for = None

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        return param.update_rule

    def call_hooks(self, timing: str = "pre") -> None:
        """Calls the hooks of one timing."""
        for hook in self._hooks_at(timing):
            self.call_hook(hook)

    def call_hook(self, hook: Callable[..., None]) -> None:
        """Calls one hook, in the way that ``add_hook`` describes."""
        if not getattr(hook, "call_for_each_param", False):
            hook(self)
            return
        for param in self._params_to_update():
            with on_device_of(param._array):
                hook(param.update_rule, param)

    def _params_to_update(self) -> list[Parameter]:
        """Returns, once each, the parameters that have a gradient and are not frozen."""
        return [
            param
            for param in dict.fromkeys(self.target.params())
            if param._grad is not None and (param.update_rule is None or param.update_rule.enabled)
        ]


class GradientMethod(Optimizer):
    """An optimizer that updates each parameter from its gradient.

    A subclass sets ``self.hyperparam`` and overrides ``create_update_rule``. A parameter that has
    no gradient or is frozen is skipped, state and all; a shared one is updated once.
    """

    _keeps_master = False
    _scaling: LossScale | None = None

    def __init__(self) -> None:
        self.hyperparam = Hyperparameter()

    def create_update_rule(self) -> UpdateRule:
        """Returns a new rule, for one parameter."""
        raise NotImplementedError(f"{type(self).__name__} does not define create_update_rule.")

    def setup(self, link: Link) -> Self:
        super().setup(link)
        for param in link.params():
            self._give_rule(param)
        return self

    def _give_rule(self, param: Parameter) -> None:
        param.update_rule = self.create_update_rule()
        if param._frozen:
            param.update_rule.enabled = False
        if self._keeps_master:
            param.update_rule.use_fp32_update()

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the counts, each rule and a dynamic loss scale; not the settings."""
        super().serialize(serializer)
        if self._scaling is not None:
            self._scaling.serialize(serializer["_loss_scale"])

    def _rule_to_serialize(self, param: Parameter, serializer: AbstractSerializer) -> Any:
        if param.update_rule is None and isinstance(serializer, Deserializer):
            self._give_rule(param)  # it was added after setup
        return param.update_rule or self.create_update_rule()

    def use_fp32_update(self, flag: bool = True) -> None:
        """Keeps a float32 master copy of each float16 parameter. See ``UpdateRule``."""
        self._keeps_master = bool(flag)
        for param in () if self.target is None else self.target.params():
            if param.update_rule is not None:
                param.update_rule.use_fp32_update(flag)

    def loss_scaling(self, interval: int = 1000, scale: float | None = None) -> None:
        """Makes ``update(lossfun)`` scale the loss, so that small float16 gradients survive.

        The scale is divided out in float32, before the hooks run. A step whose gradients are not
        all finite is skipped, with a warning unless lowering a dynamic scale may cure it.

        Args:
            interval: The number of good steps over which a dynamic scale doubles.
            scale: A fixed scale, or None for a dynamic one. That starts at 1, doubles at every
                step until the first overflow, halves at each overflow and stays from 1 to 65504.
        """
        if scale is None:
            self._scaling = LossScale(1.0, _positive("interval", interval, least=1))
        else:
            self._scaling = LossScale(_positive("scale", scale), None)

    def set_loss_scale(self, loss_scale: float) -> None:
        """``loss_scaling`` with a fixed scale."""
        self.loss_scaling(scale=_positive("scale", loss_scale))

    @property
    def loss_scale(self) -> float | None:
        """The scale for the next ``loss.backward(loss_scale=...)``, or None without scaling."""
        return None if self._scaling is None else self._scaling.value

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        """Takes one step along the gradients.

        With ``lossfun``, they are first computed afresh from ``lossfun(*args, **kwds)``.
        """
        if self.target is None:
            raise RuntimeError(f"{type(self).__name__}: call setup(model) before update.")
        if lossfun is not None:
            loss = lossfun(*args, **kwds)
            self.target.cleargrads()
            if self._scaling is None:
                loss.backward()
            else:
                with np.errstate(over="ignore", invalid="ignore"):  # handled below
                    loss.backward(loss_scale=self._scaling.value)
            del loss
        if profiles and (profile := current_profile()):
            arrays = [param._array for param in self.target.params()]
            profile.step(type(self).__name__, "update", arrays, self._follow_gradients)
        else:
            self._follow_gradients()

    def _follow_gradients(self) -> None:
        params, imprecise, scaling = dict.fromkeys(self.target.params()), [], self._scaling
        for param in params:
            if param.update_rule is None:  # it was added after setup
                self._give_rule(param)
            if param._grad is not None and (
                param._loss_scale is not None
                or (param.update_rule._keeps_master and param.dtype == FLOAT16)
            ):
                imprecise.append(param)

        if scaling is not None:
            if not gradients_are_finite(self._params_to_update()):
                self.t += 1
                scaling.after_overflow()
                return
            scaling.after_good_step()
        if imprecise:
            with in_full_precision(imprecise):
                self._step(params)
        else:
            self._step(params)
        if self._hooks:
            self.call_hooks("post")

    def _step(self, params: Iterable[Parameter]) -> None:
        if self._hooks:
            self.call_hooks("pre")
        self.t += 1
        for param in params:
            param.update_rule.update(param)


def _positive(name: str, value: Any, least: float = 0) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"loss_scaling: {name} must be a number, got {type(value).__name__}.")
    if not (0 < float(value) < math.inf and float(value) >= least):
        allowed = f"at least {least}" if least else "above 0"
        raise ValueError(f"loss_scaling: {name} must be finite and {allowed}, got {value}.")
    return float(value)
