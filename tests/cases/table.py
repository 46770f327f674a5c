"""What a row of the case table is made of, and how to run it.

A row is a call whose array arguments are replaced by their descriptions::

    case("convolution_1d", normal(2, 3, 7), normal(4, 3, 2), stride=2)
    case("accuracy", distinct(5, 3), labels(5, classes=3)).but(differentiable=False)
    expression("2 / x", lambda F, x: 2 / x, positive(3))
    link("Linear", None, 3).on(normal(2, 4))
    link("LSTM", 4, 3).on(normal(2, 4)).but(body=lambda layer, x: [layer(x), layer(x)])

``run`` takes the toolkit as an argument: ``nnkit`` in the tests and ``chainer`` when recording.
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True, repr=False)
class Input:
    """An array argument. ``draw`` makes it from a ``RandomState``.

    Its role is "variable" (differentiated), "constant" (passed as a bare array) or "state" (a
    bare array that the call updates in place, and so one of its results).
    """

    description: str
    draw: Callable
    role: str = "variable"

    def __repr__(self):
        return self.description if self.role == "variable" else f"{self.role}:{self.description}"


def normal(*shape):
    return Input(f"normal{shape}", lambda rng: rng.standard_normal(shape))


def positive(*shape):
    return Input(f"positive{shape}", lambda rng: rng.uniform(0.5, 2, shape))


def uniform(*shape, low, high):
    return Input(f"uniform{shape}[{low},{high}]", lambda rng: rng.uniform(low, high, shape))


def away_from(kinks, *shape):
    """Values that a finite difference cannot carry across any of ``kinks``."""

    def draw(rng):
        values = np.asarray(rng.uniform(min(kinks) - 2, max(kinks) + 2, shape))
        for kink in kinks:
            values = np.where(abs(values - kink) < 0.1, kink + 0.15, values)
        return values

    return Input(f"away_from{tuple(kinks)}{shape}", draw)


def nonzero(*shape):
    return away_from([0], *shape)


def distinct(*shape):
    """Well separated values of both signs, so that a maximum is never in doubt."""
    size = math.prod(shape)
    return Input(
        f"distinct{shape}", lambda rng: (rng.permutation(size).reshape(shape) - size / 2) / 32
    )


def labels(*shape, classes, ignore=None):
    """Integers in ``range(classes)``. With ``ignore``, every third one has that value."""

    def draw(rng):
        values = rng.randint(classes, size=shape).astype(np.int32)
        if ignore is not None:
            values.flat[1::3] = ignore
        return values

    return Input(f"labels{shape}[{classes},{ignore}]", draw, "constant")


def probabilities(batch, classes, *rest):
    """Sixteenths, which sum to exactly 1 along axis 1 in every dtype."""

    def draw(rng):
        return np.moveaxis(rng.multinomial(16, [1 / classes] * classes, (batch, *rest)), -1, 1) / 16

    return Input(f"probabilities{(batch, classes, *rest)}", draw)


def booleans(*shape):
    return Input(f"booleans{shape}", lambda rng: rng.uniform(size=shape) < 0.5, "constant")


def constant(spec):
    return replace(spec, role="constant")


def state(spec):
    return replace(spec, role="state")


def _draw(spec, rng, dtype):
    array = np.asarray(spec.draw(rng))
    # Through float16, so that every dtype starts from the very same numbers.
    return array.astype(np.float16).astype(dtype) if array.dtype.kind == "f" else array


def _unchanged(array):
    return array


def _as_tuple(outputs):
    """Flattens nested tuples and lists."""
    if isinstance(outputs, tuple | list):
        return tuple(y for part in outputs for y in _as_tuple(part))
    return (outputs,)


def float_variables(toolkit, outputs):
    """Returns the outputs that can have a gradient."""
    return [y for y in outputs if isinstance(y, toolkit.Variable) and y.dtype.kind == "f"]


def _describe(args, kwargs):
    return ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])


@dataclass(frozen=True)
class Row:
    name: str
    args: tuple
    kwargs: dict
    train: bool = True  # the value of config.train during the call
    oracle: str | None = "chainer"  # or "torch", or None if neither can give the same numbers

    def but(self, **fields):
        """Returns the row with other values for some of its fields."""
        return replace(self, **fields)

    @property
    def seed(self):
        """Depends on the row alone: a new row leaves the others' recordings valid."""
        return zlib.crc32(self.id.encode())

    def arrays(self, dtype=np.float64):
        """Returns a fresh array for each of ``inputs``."""
        rng = np.random.RandomState(self.seed)
        return [_draw(spec, rng, dtype) for spec in self.inputs]

    def output_gradient(self, index, shape, dtype=np.float64):
        return _draw(normal(*shape), np.random.RandomState(self.seed ^ (index + 1)), dtype)

    def wrap(self, variable, arrays):
        """Makes a ``variable`` of each array that is differentiated."""
        pairs = zip(self.inputs, arrays)
        return [variable(array) if spec.role == "variable" else array for spec, array in pairs]

    def _differentiate(self, toolkit, outputs, targets, prepare):
        """Returns the gradients of ``targets``, by name, for fixed gradients of ``outputs``."""
        ys = float_variables(toolkit, outputs)
        gys = [prepare(self.output_gradient(i, y.shape, y.dtype)) for i, y in enumerate(ys)]
        grads = toolkit.grad(ys, list(targets.values()), [toolkit.Variable(gy) for gy in gys])
        return {f"grad_{name}": g.array for name, g in zip(targets, grads) if g is not None}

    def _differentiate_in_torch(self, torch, ys, targets):
        ys = [y for y in ys if y.is_floating_point()]
        gys = [torch.from_numpy(self.output_gradient(i, y.shape)) for i, y in enumerate(ys)]
        grads = torch.autograd.grad(ys, list(targets.values()), gys)
        return {f"grad_{name}": grad for name, grad in zip(targets, grads)}

    def _variables(self, values):
        return {f"x{i}": v for i, v in enumerate(values) if self.inputs[i].role == "variable"}


def _named_arrays(toolkit, prefix, outputs):
    arrays = [y.array if isinstance(y, toolkit.Variable) else y for y in outputs]
    return {f"{prefix}{i}": array for i, array in enumerate(arrays)}


@dataclass(frozen=True)
class Case(Row):
    """A call of the function ``name``, or of ``body(F, *args, **kwargs)`` if there is a body."""

    body: Callable | None = None
    differentiable: bool = True
    torch: Callable | None = None  # torch(torch, *args, **kwargs): the call, for that oracle

    @property
    def id(self):
        return f"{self.name}({_describe(self.args, self.kwargs)})" + ("" if self.train else " eval")

    @property
    def inputs(self):
        return [value for value in (*self.args, *self.kwargs.values()) if isinstance(value, Input)]

    def call(self, namespace, values, body=None):
        """Returns the outputs as a tuple. ``values`` stand in for ``inputs``."""
        supply = iter(values)

        def fill(value):
            return next(supply) if isinstance(value, Input) else value

        args = [fill(value) for value in self.args]
        kwargs = {key: fill(value) for key, value in self.kwargs.items()}
        np.random.seed(self.seed)  # a random function draws the same at each call
        body = body or self.body
        if body is not None:
            return _as_tuple(body(namespace, *args, **kwargs))
        return _as_tuple(getattr(namespace, self.name)(*args, **kwargs))

    def run(self, toolkit, dtype=np.float64, prepare=_unchanged):
        """Returns outputs, updated state and gradients as arrays, by name.

        ``prepare`` sees every input and output gradient first, to change its layout or device.
        """
        values = self.wrap(toolkit.Variable, map(prepare, self.arrays(dtype)))
        with toolkit.using_config("train", self.train):
            outputs = self.call(toolkit.functions, values)
        results = _named_arrays(toolkit, "y", outputs)
        results |= {f"state{i}": v for i, v in enumerate(values) if self.inputs[i].role == "state"}
        if self.differentiable:
            results |= self._differentiate(toolkit, outputs, self._variables(values), prepare)
        return results

    def run_torch(self, torch):
        """Like ``run``, in float64."""
        values = [torch.from_numpy(array) for array in self.arrays()]
        variables = {name: x.requires_grad_() for name, x in self._variables(values).items()}
        ys = self.call(torch, values, self.torch)
        results = {f"y{i}": y for i, y in enumerate(ys)}
        if self.differentiable:
            results |= self._differentiate_in_torch(torch, ys, variables)
        return {name: tensor.detach().numpy() for name, tensor in results.items()}


@dataclass(frozen=True)
class LinkCase(Row):
    """The link ``name``, built from ``args`` and ``kwargs``, and called on ``inputs``."""

    inputs: tuple = ()
    call_kwargs: dict = field(default_factory=dict)
    body: Callable | None = None  # body(layer, *inputs, **call_kwargs), for more than a plain call
    factory: Callable | None = None  # factory(L, *args, **kwargs), for a link made of others
    torch: Callable | None = None  # torch(torch, params, *inputs, **call_kwargs); params by path
    batched: bool = True  # whether every input and output has the batch on axis 0

    @property
    def id(self):
        built, called = _describe(self.args, self.kwargs), _describe(self.inputs, self.call_kwargs)
        return f"{self.name}({built})({called})"

    def on(self, *inputs, **call_kwargs):
        return replace(self, inputs=inputs, call_kwargs=call_kwargs)

    def build(self, toolkit, dtype=np.float64):
        np.random.seed(self.seed)
        with toolkit.using_config("dtype", np.dtype(dtype)):
            if self.factory is not None:
                return self.factory(toolkit.links, *self.args, **self.kwargs)
            return getattr(toolkit.links, self.name)(*self.args, **self.kwargs)

    def call(self, layer, values):
        """Returns the outputs as a tuple. ``values`` stand in for ``inputs``."""
        if self.body is not None:
            return _as_tuple(self.body(layer, *values, **self.call_kwargs))
        return _as_tuple(layer(*values, **self.call_kwargs))

    def run(self, toolkit, dtype=np.float64, prepare=_unchanged, prepare_link=_unchanged):
        """Returns, by name, the parameters, the outputs and gradients of a second call in
        training, and the outputs of a third in evaluation, which show the link's state.
        """
        layer = prepare_link(self.build(toolkit, dtype))
        values = self.wrap(toolkit.Variable, map(prepare, self.arrays(dtype)))
        with toolkit.using_config("dtype", np.dtype(dtype)):
            self.call(layer, values)
            outputs = self.call(layer, values)
            params = dict(layer.namedparams())
            results = _named_arrays(toolkit, "y", outputs) | {k: p.array for k, p in params.items()}
            targets = self._variables(values) | params
            results |= self._differentiate(toolkit, outputs, targets, prepare)
            with toolkit.using_config("train", False):
                evaluated = self.call(layer, values)
        return results | _named_arrays(toolkit, "evaluated", evaluated)

    def run_torch(self, torch):
        """Like ``run``, in float64, for a link without state. nnkit draws the parameters."""
        import nnkit

        layer = self.build(nnkit)
        self.call(layer, self.arrays())
        params = {k: torch.from_numpy(p.array).requires_grad_() for k, p in layer.namedparams()}
        values = [torch.from_numpy(array) for array in self.arrays()]
        variables = {name: x.requires_grad_() for name, x in self._variables(values).items()}
        ys = _as_tuple(self.torch(torch, params, *values, **self.call_kwargs))
        results = {f"{prefix}{i}": y for prefix in ("y", "evaluated") for i, y in enumerate(ys)}
        results |= params | self._differentiate_in_torch(torch, ys, variables | params)
        return {name: tensor.detach().numpy() for name, tensor in results.items()}


def case(name, /, *args, **kwargs):
    return Case(name, args, kwargs)


def expression(name, body, /, *args, **kwargs):
    """A row for what one call cannot say: an operator, or a list of arrays as one argument."""
    return Case(name, args, kwargs, body=body)


def link(name, /, *args, **kwargs):
    return LinkCase(name, args, kwargs)
