"""From a model and an example to a checked file."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnkit._arrays import Array
from nnkit._devices import HOST, device_of, is_array
from nnkit._files import PathLike, replacing
from nnkit._optional import require
from nnkit.configuration import using_config
from nnkit.core.function_node import no_backprop_mode
from nnkit.core.variable import Variable, as_array, as_variable
from nnkit.onnx._graph import ExportError, Graph, Value
from nnkit.onnx._links import Links
from nnkit.onnx._merging import FIX_SHAPES, Merger, check_single_sample
from nnkit.onnx._probes import MARKERS, large_batch, resized, varied
from nnkit.onnx._tracing import Tracer
from nnkit.reporter import Discarding

Names = str | Sequence[str] | None


def export(
    model: Callable[..., Any],
    example_input: Any,
    path: PathLike,
    input_names: Names = None,
    output_names: Names = None,
    *,
    unbatched: str | Sequence[str] = (),
    fixed_shapes: bool = False,
) -> None:
    """Writes what a model computes in evaluation mode as an ONNX file, for any batch size.

    The model is run up to six times, with other values and batch sizes, and is left as it was.
    This needs the ``onnx`` package.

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
        unbatched: The names of the inputs whose axis 0 is not the batch.
        fixed_shapes: Whether the file takes only the example's shapes.

    Raises:
        ExportError: If an op has no ONNX form, or if the model computes from its input's values
            outside any op. The message names the op and the layer, and no file is written.
    """
    onnx = require("onnx", "Exporting to ONNX")
    if not callable(model):
        raise TypeError(f"export: model must be a link or a function, got {type(model).__name__}.")
    runner = _Runner(model, example_input, input_names, output_names)
    batched = _batched(runner.examples, unbatched, fixed_shapes)
    # 1 is checked apart, because ops skip work at that size, such as a broadcast.
    large = large_batch([runner.examples[name] for name in batched]) if batched else 0
    batches = [2, 2, 3, large, 2] if batched else [0] * 5
    random_state = np.random.get_state(legacy=False)
    try:
        graphs = [runner.probe(run, batch, batched) for run, batch in enumerate(batches)]
        single = runner.single_sample(batched) if batched else None
    finally:
        np.random.set_state(random_state)
    with np.errstate(all="ignore"):
        proto = Merger(onnx, graphs, batches, batched[0] if batched else None).model()
        if single:
            check_single_sample(single, graphs[0], graphs[2])
    contents = proto.SerializeToString()
    del proto, graphs, single, runner  # each holds a copy of the weights
    try:
        onnx.checker.check_model(contents, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"Cannot export a graph that onnx.checker rejects: {error}") from error
    with replacing(path) as draft:
        draft.write_bytes(contents)


class _Runner:
    """Calls the model on stand-ins for the example, and returns the graph of each call."""

    def __init__(self, model: Any, example: Any, input_names: Names, output_names: Names) -> None:
        self.model, self.output_names = model, output_names
        self.arguments = example if isinstance(example, tuple | list | dict) else (example,)
        self.examples = _named(self.arguments, input_names, "input")
        self.weights: dict[int, Value] = {}
        self.rng = np.random.default_rng(0)

    def probe(self, run: int, batch: int, batched: list[str]) -> Graph:
        """Run 0 has the example's values, and the others have new ones."""
        inputs = {
            name: resized(HOST.send(example), batch if name in batched else None)
            for name, example in self.examples.items()
        }
        for markers in MARKERS if run else [()]:
            try:
                with np.errstate(all="ignore"):
                    if not run:
                        return self._trace(inputs)
                    return self._trace(
                        {name: varied(x, run, markers, self.rng) for name, x in inputs.items()}
                    )
            except ExportError:
                raise
            except Exception as error:
                if not markers:
                    shapes = ", ".join(f"{name} {x.shape}" for name, x in inputs.items())
                    raise ExportError(
                        f"The model failed on Variables of shapes {shapes}, with "
                        f"{type(error).__name__}: {error}" + (f"\n{FIX_SHAPES}" if batched else "")
                    ) from error
        raise AssertionError("the last set of markers is empty")

    def single_sample(self, batched: list[str]) -> Graph | None:
        """Returns the graph at batch size 1, unless the model does not run at that size."""
        try:
            return self.probe(0, 1, batched)
        except ExportError as error:
            if error.__cause__ is None:
                raise
            return None

    def _trace(self, inputs: dict[str, np.ndarray]) -> Graph:
        links = Links(self.model)
        tracer = Tracer(links, self.weights)
        arrays = [device_of(self.examples[name]).send(x) for name, x in inputs.items()]
        for name, array in zip(inputs, arrays):
            tracer.add_input(name, array)
        arguments = _replaced(self.arguments, map(as_variable, arrays))
        args, kwargs = ((), arguments) if isinstance(arguments, dict) else (arguments, {})
        with (
            using_config("train", False),
            using_config("debug", False),
            no_backprop_mode(),
            Discarding(),
            tracer.active(),
            links.watched(),
        ):
            result = self.model(*args, **kwargs)
        for name, array in _named(result, self.output_names, "output").items():
            if name in inputs:
                raise ExportError(f"An input and an output are both {name!r}. Pass output_names.")
            tracer.add_output(name, array)
        tracer.graph.prune()
        return tracer.graph


def _leaves(tree: Any, keys: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    """Yields what nested tuples, lists and dicts hold, each with the keys that lead to it."""
    if isinstance(tree, tuple | list | dict):
        for key, part in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(part, (*keys, key))
    else:
        yield keys, as_array(tree)


def _replaced(tree: Any, supply: Iterator[Variable]) -> Any:
    if isinstance(tree, dict):
        return {key: _replaced(part, supply) for key, part in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([_replaced(part, supply) for part in tree])
    return next(supply) if is_array(as_array(tree)) else tree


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


def _batched(examples: dict[str, Array], unbatched: str | Sequence[str], fixed: bool) -> list[str]:
    """Returns the names of the inputs whose axis 0 is the batch."""
    excluded = {unbatched} if isinstance(unbatched, str) else set(unbatched)
    if not excluded <= set(examples):
        raise ExportError(f"unbatched must be among {list(examples)}, got {unbatched!r}.")
    if fixed:
        return []
    sizes = {name: len(x) for name, x in examples.items() if x.ndim and name not in excluded}
    if len(set(sizes.values())) > 1 or 0 in sizes.values():
        raise ExportError(f"The inputs need one batch size above 0, got {sizes}. {FIX_SHAPES}")
    return list(sizes)
