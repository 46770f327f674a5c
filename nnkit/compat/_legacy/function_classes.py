"""The classes in ``chainer.functions``: links, which began there, and callable functions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from nnkit import functions, links
from nnkit._base.arrays import Array
from nnkit._kernels.window import per_axis
from nnkit.compat._registry import provides
from nnkit.core import Function, Variable, as_array, force_backprop_mode, grad
from nnkit.core.function import Arrays

_LINKS = "BatchNormalization Bilinear Convolution2D DilatedConvolution2D EmbedID Linear PReLU"
for _name in _LINKS.split():
    provides(f"functions.{_name}")(getattr(links, _name))

_STEPS = [step + where for step in ("forward", "backward") for where in ("", "_cpu", "_gpu")]


class Configured(Function):
    """A function whose settings are attributes. A subclass may replace either pass."""

    _function: Callable[..., Any]
    _order: Sequence[str] = ()  # the constructor's arguments
    _is_customized = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._is_customized = any(getattr(cls, s) is not getattr(Configured, s) for s in _STEPS)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(self._order) or not set(kwargs) <= set(self._order[len(args) :]):
            raise TypeError(f"{self.label} takes the arguments ({', '.join(self._order)}).")
        parameters = inspect.signature(self._function).parameters
        given = dict(zip(self._order, args), **kwargs)
        for name in self._order:
            default = parameters[name].default if name in parameters else None
            if name not in given and default is inspect.Parameter.empty:
                raise TypeError(f"{self.label} needs the argument {name}.")
            setattr(self, name, given.get(name, default))

    def _run(self, *inputs: Any) -> Any:
        settings = {name: getattr(self, name) for name in self._order if name != "use_cudnn"}
        return self._function(*inputs, **settings)

    def __call__(self, *inputs: Any) -> Any:
        is_a_node = self._is_customized or self._local_hooks  # hooks see only what is in the graph
        return super().__call__(*inputs) if is_a_node else self._run(*inputs)

    def apply(self, inputs: Sequence[Any]) -> tuple[Variable, ...]:
        if self._is_customized:
            raise NotImplementedError(
                f"{self.label} changes a built-in FunctionNode, whose insides differ in nnkit. "
                f"Derive it from FunctionNode, and write both forward and backward."
            )
        self._applied_to = tuple(inputs)
        return _as_tuple(Configured.__call__(self, *inputs))

    def backward(self, inputs: Any, grad_outputs: Any) -> Any:
        """Takes the input arrays as a ``Function``, or after ``apply`` their indexes as a node."""
        if not isinstance(inputs[0], int):
            return super().backward(inputs, grad_outputs)
        arrays = (tuple(map(as_array, each)) for each in (self._applied_to, grad_outputs))
        gradients = self.backward_cpu(*arrays)
        return tuple(None if gradients[i] is None else Variable(gradients[i]) for i in inputs)

    def forward_cpu(self, inputs: Arrays) -> Arrays:
        return tuple(map(as_array, _as_tuple(self._run(*inputs))))

    def backward_cpu(self, inputs: Arrays, grad_outputs: Arrays) -> Arrays:
        xs = [Variable(x) for x in inputs]
        with force_backprop_mode():
            ys = _as_tuple(self._run(*xs))
        used = [(y, Variable(gy)) for y, gy in zip(ys, grad_outputs) if gy is not None]
        return tuple(map(as_array, grad([y for y, _ in used], xs, [gy for _, gy in used])))

    forward_gpu, backward_gpu = forward_cpu, backward_cpu


def _as_tuple(outputs: Any) -> tuple[Variable, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


class Pooling2D(Function):
    """Holds a window as ``kh``, ``kw``, ``sy``, ``sx``, ``ph`` and ``pw``."""

    def __init__(
        self,
        ksize: Any,
        stride: Any = None,
        pad: Any = 0,
        cover_all: bool = True,
        use_cudnn: bool = True,
    ) -> None:
        stride = ksize if stride is None else stride
        self.kh, self.kw = per_axis(self.label, "ksize", ksize, 2, 1)
        self.sy, self.sx = per_axis(self.label, "stride", stride, 2, 1)
        self.ph, self.pw = per_axis(self.label, "pad", pad, 2, 0)
        self.cover_all, self.use_cudnn = cover_all, use_cudnn

    def _window(self) -> tuple[Any, Any, Any]:
        return (self.kh, self.kw), (self.sy, self.sx), (self.ph, self.pw)


class MaxPooling2D(Pooling2D, Configured):
    """``max_pooling_2d``. After a call, ``indexes`` is what ``upsampling_2d`` takes."""

    indexes: Array

    def _run(self, *inputs: Any) -> Any:
        y, self.indexes = functions.max_pooling_2d(inputs[0], *self._window(), self.cover_all, True)
        return y


class AveragePooling2D(Pooling2D, Configured):
    """``average_pooling_2d``, on which ``cover_all`` never had an effect."""

    def _run(self, *inputs: Any) -> Any:
        return functions.average_pooling_2d(inputs[0], *self._window())


def _concat(*xs: Any, axis: int = 1) -> Variable:
    return functions.concat(xs, axis)


def _max_pooling_nd(
    x: Any, ndim: int, ksize: Any, stride: Any = None, pad: Any = 0, cover_all: bool = True
) -> Any:
    return functions.max_pooling_nd(
        x, per_axis("MaxPoolingND", "ksize", ksize, ndim, 1), stride, pad, cover_all
    )


_CLASSES: dict[str, tuple[Callable[..., Any], str]] = {
    "Accuracy": (functions.accuracy, "ignore_label"),
    "BroadcastTo": (functions.broadcast_to, "shape"),
    "ClippedReLU": (functions.clipped_relu, "z"),
    "Concat": (_concat, "axis"),
    "ELU": (functions.elu, "alpha"),
    "Exp": (functions.exp, ""),
    "ExpandDims": (functions.expand_dims, "axis"),
    "Identity": (functions.identity, ""),
    "LSTM": (functions.lstm, ""),
    "LeakyReLU": (functions.leaky_relu, "slope"),
    "LocalResponseNormalization": (functions.local_response_normalization, "n k alpha beta"),
    "Log": (functions.log, ""),
    "MaxPoolingND": (_max_pooling_nd, "ndim ksize stride pad cover_all use_cudnn"),
    "MeanSquaredError": (functions.mean_squared_error, ""),
    "ReLU": (functions.relu, "use_cudnn"),
    "Reshape": (functions.reshape, "shape"),
    "Sigmoid": (functions.sigmoid, "use_cudnn"),
    "Softplus": (functions.softplus, "beta"),
    "Sum": (functions.sum, "axis keepdims"),
    "Tanh": (functions.tanh, "use_cudnn"),
    "Transpose": (functions.transpose, "axes"),
    "Unpooling2D": (functions.unpooling_2d, "ksize stride pad outsize cover_all"),
}
for _name, (_function, _order) in _CLASSES.items():
    _members = {"_function": staticmethod(_function), "_order": _order.split()}
    _class = type(_name, (Configured,), _members | {"__module__": "chainer.functions"})
    provides(f"functions.{_name}")(_class)
for _class in (Pooling2D, MaxPooling2D, AveragePooling2D):
    provides(f"functions.{_class.__name__}")(_class)
