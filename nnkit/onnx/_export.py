"""From a model and an example to a checked file."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.configuration import using_config
from nnkit._base.devices import HOST, device_of, is_array
from nnkit._base.files import PathLike, replacing
from nnkit._base.optional import require
from nnkit._graph import Recorder, Session, Trace, callers, mapped
from nnkit.core.variable import as_array
from nnkit.functions._appending import Append
from nnkit.functions._attending import Attention
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.loss import SoftmaxCrossEntropy
from nnkit.onnx._axes import (
    DynamicAxes,
    Labels,
    example_sizes,
    free_axes,
    how_to_fix,
    labelled,
)
from nnkit.onnx._checking import Checker, ModelFailed
from nnkit.onnx._links import Links
from nnkit.onnx._nodes import ExportError
from nnkit.onnx._sequences import free_lengths
from nnkit.onnx._translating import translated
from nnkit.onnx._writing import Writer

Names = str | Sequence[str] | None


def export(
    model: Callable[..., Any],
    example_input: Any,
    path: PathLike,
    input_names: Names = None,
    output_names: Names = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
    unbatched: str | Sequence[str] = (),
    fixed_shapes: bool = False,
) -> None:
    """Writes what a model computes in evaluation mode as an ONNX file, for any batch size.

    The model is run a few times, at other sizes of its free axes, and is left as it was. This needs
    the ``onnx`` package.

    Args:
        model: A link or a function. It gets its arrays as Variables, and returns a Variable or a
            tuple, list or dict of them.
        example_input: An array of shape ``(batch, ...)``, a tuple or list of arguments, or a dict
            of keyword arguments. Every array in it becomes an input of the file. Anything else
            is passed on as it is.
        path: The file to write. It is replaced only once the new one has passed ``onnx.checker``.
        input_names: A name for each input, in order. The default is a dict's keys, or else
            ``input``, or ``input_0``, ``input_1`` and so on.
        output_names: Likewise, with ``output``.
        dynamic_axes: More axes to leave free, by the name of the input: a dict such as
            ``{1: "length"}``, or a list of axes. Axes of one name are equal. An entry for an
            output only names its axes.
        unbatched: The names of the inputs whose axis 0 is not the batch.
        fixed_shapes: Whether the file takes only the example's shapes, but for ``dynamic_axes``.

    Raises:
        ExportError: If an op has no ONNX form, if the model uses its input's values outside any
            op, or if it loops or branches on the size of a free axis. The message gives the
            file, the line and the fix, and no file is written.
    """
    onnx = require("onnx", "Exporting to ONNX")
    if not callable(model):
        raise TypeError(f"export: model must be a link or a function, got {type(model).__name__}.")
    runner = _Runner(model, example_input, input_names, output_names)
    given = {} if dynamic_axes is None else dynamic_axes
    runner.labels = free_axes(runner.examples, given, unbatched, fixed_shapes)
    # At size 1, the model might broadcast where it fails at every other.
    sizes = {axis: max(n, 2) for axis, n in example_sizes(runner.examples, runner.labels).items()}
    random_state = np.random.get_state(legacy=False)
    try:
        with np.errstate(all="ignore"):
            trace = runner.first_trace(sizes)
            labels = runner.labels | _output_labels(trace, given)
            graph = translated(trace)
            Checker(runner.trace, trace, graph).check()
    finally:
        np.random.set_state(random_state)
    contents = Writer(onnx, graph, labels).model().SerializeToString()
    del trace, graph, runner  # each holds a copy of the weights
    try:
        onnx.checker.check_model(contents, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"Cannot export a graph that onnx.checker rejects: {error}") from error
    with replacing(path) as draft:
        draft.write_bytes(contents)


def _output_labels(trace: Trace, given: DynamicAxes) -> Labels:
    if unknown := [name for name in given if name not in trace.inputs | trace.outputs]:
        raise ExportError(
            f"dynamic_axes names {unknown[0]!r}, but the inputs are {list(trace.inputs)} and the "
            f"outputs {list(trace.outputs)}."
        )
    return {name: labelled(name, y.ndim, given.get(name, ())) for name, y in trace.outputs.items()}


class _Runner:
    """Calls the model on the example, at any sizes, and returns the trace of each call."""

    def __init__(self, model: Any, example: Any, input_names: Names, output_names: Names) -> None:
        self.model, self.output_names = model, output_names
        self.arguments = example if isinstance(example, tuple | list | dict) else (example,)
        self.examples = _named(self.arguments, input_names, "input")
        self.labels: Labels = {}
        self.roots: dict = {}
        self.session = Session(
            composed={
                Append: Append._composed,
                Attention: Attention._composed,
                Recurrence: Recurrence._composed,
                SoftmaxCrossEntropy: SoftmaxCrossEntropy._composed,
            }
        )

    def first_trace(self, sizes: dict[str, int]) -> Trace:
        try:
            return self.trace(sizes)
        except ModelFailed as error:
            fix = f"\n{how_to_fix(list(sizes))}" if sizes else ""
            raise ExportError(f"{error}{fix}") from error.__cause__

    def trace(self, sizes: dict[str, int]) -> Trace:
        """Traces again while that can do without a read, such as the one in ``float(len(x))``."""
        while True:
            shadows = len(self.session.shadows)
            try:
                trace = self._trace(sizes)
            except ModelFailed:
                if len(self.session.shadows) == shadows:
                    raise
            if len(self.session.shadows) == shadows:
                return trace

    def _trace(self, sizes: dict[str, int]) -> Trace:
        arrays = {}
        for name, example in self.examples.items():
            x = HOST.send(example).copy()
            for axis, label in self.labels[name].items():
                x = x.take(np.arange(sizes[label]), axis, mode="wrap")
            arrays[name] = device_of(example).send(x)
        links = Links(self.model, self.roots)
        recorder = Recorder(self.session, links.innermost, links.weight_names)
        with (
            links.active(),
            using_config("debug", False),
            recorder.active(bool(sizes)),
            free_lengths(),
        ):
            inputs = iter(
                [recorder.add_input(name, x, self.labels[name]) for name, x in arrays.items()]
            )
            given = mapped(lambda x: next(inputs) if is_array(as_array(x)) else x, self.arguments)
            try:
                result = self.model(**given) if isinstance(given, dict) else self.model(*given)
            except ExportError:
                raise
            except Exception as error:
                shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
                raise ModelFailed(
                    f"The model failed at {callers.failed_line(error)}, on Variables of shapes "
                    f"{shapes}, with {type(error).__name__}: {error}"
                ) from error
            for name, array in _named(result, self.output_names, "output").items():
                if name in arrays:
                    raise ExportError(
                        f"An input and an output are both {name!r}. Pass output_names."
                    )
                recorder.add_output(name, array)
        return recorder.trace


def _leaves(tree: Any, keys: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """Yields what nested tuples, lists and dicts hold, each with the keys that lead to it."""
    if issubclass(type(tree), tuple | list | dict):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, as_array(tree)


def _named(tree: Any, given: Names, role: str) -> dict[str, Array]:
    arrays = {}
    for keys, leaf in _leaves(tree):
        if is_array(leaf):
            arrays[keys] = leaf
        elif role == "output" and leaf is not None:
            raise ExportError(f"The model must return Variables, got {type(leaf).__name__}.")
    if not arrays:
        raise ExportError(f"The model's {role} must hold at least one array or Variable.")
    if given is not None:
        names = [given] if isinstance(given, str) else list(given)
    elif isinstance(tree, dict):
        names = ["_".join(map(str, keys)) for keys in arrays]
    else:
        names = [f"{role}_{i}" for i in range(len(arrays))] if len(arrays) > 1 else [role]
    are_texts = all(isinstance(name, str) and name for name in names)
    if not (are_texts and len(set(names)) == len(names) == len(arrays)):
        raise ExportError(
            f"{role}_names must be {len(arrays)} different strings, one for each {role}, "
            f"got {names}."
        )
    return dict(zip(names, arrays.values()))
