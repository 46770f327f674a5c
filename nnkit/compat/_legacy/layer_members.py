"""Members of Chainer's built-in links that nnkit's do without, and the names of their bases."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from nnkit import functions as F
from nnkit import links
from nnkit._kernels.reference.recurrent import CELLS
from nnkit.compat._members import Computed, add, method_of
from nnkit.compat._registry import patches, provides
from nnkit.core import Link, as_array
from nnkit.functions._op import Operand
from nnkit.links import n_step, recurrent
from nnkit.links.vision import DeformableSampler

Specs = Iterator[tuple[str, Any]]


def _weights(cls: type, W: Operand, b: Operand | None, nobias: bool) -> dict[str, Any]:
    if b is not None and b.size != len(W):
        raise ValueError(
            f"{cls.__name__}.from_params: W of shape {W.shape} needs {len(W)} biases, got b of "
            f"shape {b.shape}."
        )
    return {"nobias": nobias, "initialW": as_array(W), "initial_bias": as_array(b)}


def _linear_from(cls: Any, W: Operand, b: Operand | None = None, nobias: bool = False) -> Link:
    """Returns a layer with copies of W, (out_size, in_size), and b, (out_size,)."""
    out_size, in_size = W.shape
    return cls(in_size, out_size, **_weights(cls, W, b, nobias))


def _convolution_from(
    cls: Any,
    W: Operand,
    b: Operand | None = None,
    stride: Any = 1,
    pad: Any = 0,
    nobias: bool = False,
    **options: Any,
) -> Link:
    """Returns a layer with copies of W, (out, in / groups, *ksize), and b, (out,)."""
    out_channels, in_channels, *ksize = W.shape
    is_sized = issubclass(cls, (links.Convolution1D, links.Convolution2D, links.Convolution3D))
    sizes = in_channels * options.get("groups", 1), out_channels, tuple(ksize), stride, pad
    rank = () if is_sized else (len(ksize),)
    return cls(*rank, *sizes, **_weights(cls, W, b, nobias), **options)


def _embedding_from(cls: Any, W: Operand, ignore_label: int | None = None) -> Link:
    """Returns a layer with a copy of W, (in_size, out_size)."""
    in_size, out_size = W.shape
    return cls(in_size, out_size, as_array(W), ignore_label)


add(links.Linear, from_params=classmethod(_linear_from))
add(links.ConvolutionND, from_params=classmethod(_convolution_from))
add(links.EmbedID, from_params=classmethod(_embedding_from), ignore_label=None)

# What ``str`` shows. A name is an attribute, unless it is computed.
_PRINTED = {
    links.BatchNormalization: "size decay eps dtype use_gamma use_beta",
    links.Convolution2D: "in_channels out_channels ksize stride pad nobias dilate groups",
    links.Linear: "in_size out_size nobias",
}
_COMPUTED = {
    "dtype": lambda link: link._dtype,
    "nobias": lambda link: link.b is None,
    "size": lambda link: None if link.avg_mean is None else len(link.avg_mean),
    "use_beta": lambda link: link.beta is not None,
    "use_gamma": lambda link: link.gamma is not None,
}


def _specs(names: str) -> property:
    def printable_specs(link: Link) -> Specs:
        for name in names.split():
            yield name, _COMPUTED[name](link) if name in _COMPUTED else getattr(link, name)

    return property(printable_specs)


for _class, _names in _PRINTED.items():
    add(_class, printable_specs=_specs(_names))

add(links.Convolution2D, cudnn_fast=False, x_layout=None)
add(links.DepthwiseConvolution2D, nobias=Computed(_COMPUTED["nobias"]))


@method_of(links.Bilinear)
def zero_grads(self: Link) -> None:
    self.zerograds()


@method_of(recurrent.Stateful)
def device_resident_accept(self: Any, visitor: Any) -> None:
    super(recurrent.Stateful, self).device_resident_accept(visitor)
    for name in self._states:
        if (state := getattr(self, name)) is not None:
            visitor.visit_variable(state)


@provides("links.connection.deformable_convolution_2d.DeformableConvolution2DSampler")
class DeformableConvolution2DSampler(DeformableSampler):
    """The second half of ``DeformableConvolution2D``, whose filters start at 0."""

    def __init__(
        self,
        in_channels: int | None,
        out_channels: int,
        ksize: Any,
        stride: Any = 1,
        pad: Any = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
    ) -> None:
        weights = {"initialW": 0 if initialW is None else initialW, "initial_bias": initial_bias}
        super().__init__(in_channels, out_channels, ksize, stride, pad, nobias=nobias, **weights)


def argsort_list_descent(lst: Sequence[Any]) -> np.ndarray:
    """The order that puts the longest first."""
    return np.argsort([-len(each) for each in lst], kind="stable").astype(np.int32)


def permutate_list(lst: Sequence[Any], indices: Sequence[int], inv: bool) -> list[Any]:
    """Puts a list in the order ``indices``, or with ``inv`` undoes that."""
    return [lst[i] for i in (np.argsort(indices) if inv else indices)]


@method_of(n_step.NStep)
def rnn(self: n_step.NStep, *args: Any) -> Any:
    """Calls the ``n_step`` function that the link stands for."""
    prefix = "n_step_bi" if self.direction == 2 else "n_step_"
    if self._cell in ("lstm", "gru"):
        return getattr(F, prefix + self._cell)(*args)
    return getattr(F, prefix + "rnn")(*args, activation=self._cell)


@patches(n_step.NStep, "_run")
def _calling_subclass_rnn(original: Any) -> Any:
    """A subclass's ``rnn`` takes time steps, with the longest sequence first."""

    def _run(self: Any, states: Any, xs: Any) -> Any:
        if getattr(self.rnn, "__func__", None) is rnn:
            return original(self, states, xs)
        order: Any = argsort_list_descent(xs)
        states = [self.init_hx(xs) if s is None else F.permutate(s, order, 1) for s in states]
        steps = F.transpose_sequence(permutate_list(xs, order, inv=False))
        *states, steps = self.rnn(self.n_layers, self.dropout, *states, self.ws, self.bs, steps)
        states = [F.permutate(s, order, 1, inv=True) for s in states]
        return *states, permutate_list(F.transpose_sequence(steps), order, inv=True)

    return _run


@patches(n_step.NStep, "__init__")
def _shaped_as_a_subclass_says(original: Any) -> Any:
    """A stack derived from a base class sets ``use_bi_direction``, and perhaps ``n_weights``."""

    @functools.wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if getattr(self, "use_bi_direction", False):
            vars(self)["direction"] = 2
        if not hasattr(self, "_cell"):
            vars(self)["_cell"] = {2: "tanh", 6: "gru", 8: "lstm"}[getattr(self, "n_weights", 8)]
        original(self, *args, **kwargs)

    return __init__


add(n_step.NStep, use_cudnn=True, forward=n_step.WithOneState.forward)
add(n_step.WithOneState, n_cells=1)
add(n_step.WithTwoStates, n_cells=2)
for _name in n_step.__all__:
    _stack = getattr(links, _name)
    add(_stack, n_weights=2 * CELLS[_stack._cell].gates, use_bi_direction=_stack.direction == 2)


class NStepGRUBase(n_step.WithOneState):
    """nnkit's stacks of GRUs have no base of their own, so they are registered with this one."""

    _cell = "gru"


NStepGRUBase.register(links.NStepGRU)
NStepGRUBase.register(links.NStepBiGRU)

_RECURRENT = {
    "gru.GRUBase": recurrent._GRUBase,
    "lstm.LSTMBase": recurrent._LSTMBase,
    "n_step_gru.NStepGRUBase": NStepGRUBase,
    "n_step_lstm.NStepLSTMBase": n_step.WithTwoStates,
    "n_step_rnn.NStepRNNBase": n_step.NStep,
    "n_step_rnn.argsort_list_descent": argsort_list_descent,
    "n_step_rnn.permutate_list": permutate_list,
}
for _path, _value in _RECURRENT.items():
    provides(f"links.rnn.{_path}", f"links.connection.{_path}")(_value)
