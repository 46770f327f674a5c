"""The old arguments of built-in links, and what their subclasses rely on."""

import copy
import functools
import math
from typing import Any

from nnkit import links
from nnkit._base.numbers import integers
from nnkit._kernels.window import per_axis
from nnkit.compat._legacy.arguments import with_old_arguments
from nnkit.compat._members import add, method_of
from nnkit.compat._registry import patches
from nnkit.core import initializers
from nnkit.links._weighted import WeightedLink
from nnkit.links.convolution import SlidingLayer
from nnkit.links.n_step import NStep, WithOneState, WithTwoStates

_WINDOW = "in_channels out_channels ksize stride pad"
_WEIGHTS = "use_cudnn initialW initial_bias"

_OLD_CONSTRUCTORS: dict[type, str] = {
    links.BatchNormalization: "size decay eps dtype use_gamma use_beta initial_gamma initial_beta "
    "use_cudnn",
    links.Convolution2D: f"{_WINDOW} wscale bias nobias {_WEIGHTS} deterministic",
    links.ConvolutionND: f"ndim {_WINDOW} initialW initial_bias use_cudnn cover_all",
    links.Deconvolution2D: f"{_WINDOW} wscale bias nobias outsize {_WEIGHTS} deterministic",
    links.DeconvolutionND: f"ndim {_WINDOW} outsize initialW initial_bias use_cudnn",
    links.DilatedConvolution2D: f"{_WINDOW} dilate wscale bias nobias {_WEIGHTS}",
    links.Linear: "in_size out_size wscale bias nobias initialW initial_bias",
    links.MLPConvolution2D: f"{_WINDOW} wscale activation use_cudnn conv_init bias_init",
    links.Maxout: "in_size out_size pool_size wscale initialW initial_bias",
    NStep: "n_layers in_size out_size dropout use_cudnn",
}
_OLD_CALLS: dict[type, str] = {
    links.BatchNormalization: "x test finetune",
    WithOneState: "hx xs train",
    WithTwoStates: "hx cx xs train",
}

for _method, _orders in (("__init__", _OLD_CONSTRUCTORS), ("forward", _OLD_CALLS)):
    for _class, _order in _orders.items():
        _label = "NStep link" if issubclass(_class, NStep) else _class.__name__
        patches(_class, _method)(functools.partial(with_old_arguments, _label, f"self {_order}"))

add(SlidingLayer, use_cudnn=True, deterministic=False)
add(links.BatchNormalization, use_cudnn=True)


def _keeping_ksize_as_given(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        given = dict(zip(("in_channels", "out_channels", "ksize"), args)) | kwargs
        self.ksize = given["out_channels"] if given.get("ksize") is None else given["ksize"]
        if getattr(self, "outsize", ()) is None:
            self.outsize = None, None
        _let_subclass_initialize(self, self.in_channels)

    return __init__


def _taking_any_ksize(original: Any) -> Any:
    def _weight_shape(self: Any, in_channels: int) -> Any:
        twin = copy.copy(self)
        twin.ksize = per_axis(type(self).__name__, "ksize", self.ksize, self.ndim, 1)
        return original(twin, in_channels)

    return _weight_shape


for _class in (links.Convolution2D, links.Deconvolution2D):
    patches(_class, "__init__")(_keeping_ksize_as_given)
    patches(_class, "_weight_shape")(_taking_any_ksize)


@patches(WeightedLink, "__init__")
def _with_a_bias_of_its_own_dtype(original: Any) -> Any:
    """The dtype of ``initialW`` does not reach the bias, which must suit the input."""

    def __init__(self: Any, outputs: Any, nobias: Any, W: Any, b: Any, shape: Any = None) -> None:
        if getattr(W, "dtype", None) is not None and callable(W):
            b = initializers.as_initializer(0 if b is None else b)
            if isinstance(b, initializers.Initializer) and b.dtype is None:
                b = copy.copy(b)
                b.dtype = initializers.dtype_of(None)
        original(self, outputs, nobias, W, b, shape)

    return __init__


@method_of(links.Linear, SlidingLayer)
def _initialize_params(self: Any, size: int) -> None:
    """Shapes ``W`` for ``size`` input features or channels."""
    is_linear = isinstance(self, links.Linear)
    self.W.initialize((self.out_size, size) if is_linear else self._weight_shape(size))


def _let_subclass_initialize(link: Any, size: int | None) -> None:
    """A subclass may extend ``_initialize_params`` to make more parameters of that size."""
    if size is not None and type(link)._initialize_params is not _initialize_params:
        link._initialize_params(size)


@patches(links.Linear, "__init__")
def _calling_subclass_at_once(original: Any) -> Any:
    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        _let_subclass_initialize(self, self.in_size)

    return __init__


@patches(links.Linear, "forward")
def _calling_subclass_for_features(original: Any) -> Any:
    def forward(self: Any, x: Any, n_batch_axes: int = 1) -> Any:
        if self.W._array is None and hasattr(x, "shape"):
            _let_subclass_initialize(self, math.prod(x.shape[n_batch_axes:]))
        return original(self, x, n_batch_axes)

    return forward


@patches(SlidingLayer, "forward")
def _calling_subclass_for_channels(original: Any) -> Any:
    def forward(self: Any, x: Any) -> Any:
        if self.W._array is None and getattr(x, "ndim", 0) > 1:
            _let_subclass_initialize(self, x.shape[1])
        return original(self, x)

    return forward


def _initialize_statistics(self: links.BatchNormalization, shape: Any) -> None:
    self._initialize(integers("BatchNormalization", "size", shape))


def _initialize_scale_and_shift(self: Any, size: int) -> None:
    self.gamma.initialize(size)
    self.beta.initialize(size)


add(links.BatchNormalization, _initialize_params=_initialize_statistics)
add(links.LayerNormalization, _initialize_params=_initialize_scale_and_shift)
