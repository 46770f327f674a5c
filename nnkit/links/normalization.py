"""The batch normalization layer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import FLOATS, Array, Shape, array_module, wide_dtype
from nnkit._base.checks import check_device
from nnkit._base.configuration import config
from nnkit._base.devices import on_device_of
from nnkit._base.numbers import flag, integers
from nnkit.core import Link, Parameter, Variable, initializers
from nnkit.core.parameter import initializing
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.functions._arguments import dtype_error, variable
from nnkit.functions._op import Axes, Operand
from nnkit.functions._shapes import axes_of
from nnkit.functions.normalization import batch_normalization, fixed_batch_normalization

__all__ = ["BatchNormalization"]


class BatchNormalization(Link):
    """Normalizes each channel, then scales it by ``gamma`` and shifts it by ``beta``.

    In training it uses the batch's statistics and keeps running averages of them. When
    ``config.train`` is false it uses those averages.

    Args:
        size: The number of channels, or the shape of the axes that are not averaged over. Give
            ``axis`` instead to take it from the first input.
        decay: The share of the running averages that each batch keeps.
        eps: Added to the variance.
        dtype: The dtype of the parameters. The default is ``config.dtype``.
        use_gamma: Whether to learn a scale.
        use_beta: Whether to learn a shift.
        initial_gamma: An initializer, number or array. The default is 1.
        initial_beta: Likewise, 0.
        axis: The axes to average over, such as (0, 2, 3) for images.
        initial_avg_mean: Like ``initial_gamma``, 0.
        initial_avg_var: Likewise, 1.

    Attributes:
        gamma: The scale, or None.
        beta: The shift, or None.
        avg_mean: The running mean. For a float16 layer it is float32.
        avg_var: The running unbiased variance, likewise.
        N: How many batches fine-tuning has seen.

    >>> layer = L.BatchNormalization(1)
    >>> y = layer(np.array([[4.0], [6.0]], np.float32))
    >>> layer.avg_mean
    array([0.5], dtype=float32)
    """

    gamma: Parameter | None = None
    beta: Parameter | None = None
    avg_mean: Array
    avg_var: Array
    N: int

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: Axes = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        use_gamma, use_beta = flag(op, "use_gamma", use_gamma), flag(op, "use_beta", use_beta)
        if size is None and axis is None:
            raise ValueError(
                f"{op}: needs size or axis. Give the number of channels, or axis=(0, 2, 3) to "
                f"take it from the first batch of images."
            )
        self.decay, self.eps = decay, eps
        self.axis = None if axis is None else integers(op, "axis", axis)
        self._dtype = initializers.dtype_of(None, dtype)
        if self._dtype not in FLOATS:
            raise TypeError(f"{op}: dtype must be float16, float32 or float64, got {self._dtype}.")
        if use_gamma:
            self.add_param("gamma", None, self._dtype, initializer_or(initial_gamma, 1))
        if use_beta:
            self.add_param("beta", None, self._dtype, initializer_or(initial_beta, 0))
        self._initial_averages = {
            "avg_mean": initializer_or(initial_avg_mean, 0),
            "avg_var": initializer_or(initial_avg_var, 1),
        }
        for name in self._initial_averages:
            self.add_persistent(name, None)
        self.add_persistent("N", 0)
        if size is not None:
            self._initialize(integers(op, "size", size, minimum=1))

    def _initialize(self, shape: Shape) -> None:
        """Makes the arrays that are missing: a user may have set some already."""
        for param in self.params():
            if param.array is None:
                param.initialize(shape)
        device, dtype = self.device, wide_dtype(self._dtype)
        for name, initializer in self._initial_averages.items():
            if getattr(self, name) is None:
                array = initializers.generate_array(initializer, shape, device.xp, dtype, device)
                self._set_persistent(name, array)

    def _infer_shape(self, x: Operand) -> None:
        op = type(self).__name__
        x = variable(op, "x", x)
        if self._dtype not in (x.dtype, wide_dtype(x.dtype)):
            raise dtype_error(op, "x", x.dtype, "the layer", self._dtype)
        check_device(op, "x", x._array, "the layer", self.device)
        averaged = axes_of(op, self.axis, x.shape)
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in averaged)
        with initializing.held:
            self._initialize(shape)

    def forward(self, x: Operand, *, finetune: bool = False) -> Variable:
        """Returns a Variable of the shape of ``x``.

        With ``finetune``, training makes the running statistics the plain average of all
        batches since ``start_finetuning``.
        """
        if self.avg_mean is None or self.avg_var is None:
            self._infer_shape(x)
        mean, var, gamma, beta = self.avg_mean, self.avg_var, self.gamma, self.beta
        if gamma is None or beta is None:
            with on_device_of(mean):
                gamma = array_module(mean).ones_like(mean) if gamma is None else gamma
                beta = array_module(mean).zeros_like(mean) if beta is None else beta
        if not config.train:
            if config.enable_backprop:  # a call in training may update them before our backward
                with on_device_of(mean):
                    mean, var = mean.copy(), var.copy()
            return fixed_batch_normalization(x, gamma, beta, mean, var, self.eps, self.axis)
        decay = 1 - 1 / (self.N + 1) if finetune else self.decay
        y, has_values = self._normalize_batch(x, gamma, beta, decay)
        if finetune and has_values and not config.in_recomputing:
            self.N += 1
        return y

    def _normalize_batch(
        self, x: Operand, gamma: Operand, beta: Operand, decay: float
    ) -> tuple[Variable, bool]:
        """Returns the result in training, and whether the batch had any values."""
        y = batch_normalization(
            x,
            gamma,
            beta,
            eps=self.eps,
            running_mean=self.avg_mean,
            running_var=self.avg_var,
            decay=decay,
            axis=self.axis,
        )
        return y, y.size > 0

    def serialize(self, serializer: AbstractSerializer) -> None:
        """Saves or loads the layer. One that has no size yet takes the file's."""
        was_lazy = self.avg_mean is None or self.avg_var is None
        super().serialize(serializer)
        if not (was_lazy and isinstance(serializer, Deserializer)) or serializer._is_undoing:
            return
        arrays = {name: param.array for name, param in self._own_params()}
        arrays |= {name: getattr(self, name) for name in self._initial_averages}
        shapes = {name: np.shape(array) for name, array in arrays.items() if array is not None}
        if len(set(shapes.values())) > 1:
            serializer._refuse("avg_mean", f"and the others must have one shape, got {shapes}")
        elif shapes:
            self._initialize(shapes.popitem()[1])
            with on_device_of(self.avg_mean):
                for name in self._initial_averages:
                    setattr(self, name, getattr(self, name).astype(wide_dtype(self._dtype)))

    def start_finetuning(self) -> None:
        """Starts the averages of ``finetune=True`` afresh."""
        self.N = 0


def initializer_or(given: Any, default: float) -> Any:
    return initializers.as_initializer(default if given is None else given)
