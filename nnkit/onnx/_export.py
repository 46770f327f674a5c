"""From a model and an example to a checked file."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nnkit._base.arrays import Array
from nnkit._base.configuration import using_config
from nnkit._base.devices import HOST, device_of, is_array
from nnkit._base.files import PathLike, replacing
from nnkit._base.optional import require
from nnkit._graph import Recorder, Session, Trace, mapped
from nnkit.core.variable import as_array
from nnkit.functions._appending import Append
from nnkit.functions._attending import Attention
from nnkit.functions._recurrence import Recurrence
from nnkit.functions.loss import SoftmaxCrossEntropy
from nnkit.onnx._clamping import reach
from nnkit.onnx._links import Links
from nnkit.onnx._merging import FIX_SHAPES, Merger, check_same_ops, check_single_sample
from nnkit.onnx._nodes import ExportError
from nnkit.onnx._translating import translated

Names = str | Sequence[str] | None

MOST_ELEMENTS = 2**25  # in the inputs of one run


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

    The model is run a few times, at other batch sizes, and is left as it was. This needs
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
        unbatched: The names of the inputs whose axis 0 is not the batch.
        fixed_shapes: Whether the file takes only the example's shapes.

    Raises:
        ExportError: If an op has no ONNX form, if the model uses its input's values outside any
            op, or if it loops or branches on the batch size. The message gives the file, the
            line and the fix, and no file is written.
    """
    onnx = require("onnx", "Exporting to ONNX")
    if not callable(model):
        raise TypeError(f"export: model must be a link or a function, got {type(model).__name__}.")
    runner = _Runner(model, example_input, input_names, output_names)
    batched = _batched(runner.examples, unbatched, fixed_shapes)
    random_state = np.random.get_state(legacy=False)
    try:
        traces = runner.traces(batched)
        graphs = [translated(trace) for trace in reversed(traces)][::-1]  # the last noticed most
        single = runner.if_it_runs(1, batched) if batched else None
    finally:
        np.random.set_state(random_state)
    check_same_ops(traces)
    with np.errstate(all="ignore"):
        proto = Merger(onnx, graphs, batched[0] if batched else None).model()
        if single:
            check_single_sample(translated(single), *graphs[:2])
    contents = proto.SerializeToString()
    del proto, traces, graphs, single, runner  # each holds a copy of the weights
    try:
        onnx.checker.check_model(contents, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ExportError(f"Cannot export a graph that onnx.checker rejects: {error}") from error
    with replacing(path) as draft:
        draft.write_bytes(contents)


class _ModelFailed(ExportError):
    """The model itself raised an error."""


class _Runner:
    """Calls the model on the example, at any batch size, and returns the trace of each call."""

    def __init__(self, model: Any, example: Any, input_names: Names, output_names: Names) -> None:
        self.model, self.output_names = model, output_names
        self.arguments = example if isinstance(example, tuple | list | dict) else (example,)
        self.examples = _named(self.arguments, input_names, "input")
        self.session = Session(
            composed={
                Append: Append._composed,
                Attention: Attention._composed,
                Recurrence: Recurrence._composed,
                SoftmaxCrossEntropy: SoftmaxCrossEntropy._composed,
            }
        )

    def traces(self, batched: list[str]) -> list[Trace]:
        """Two runs show which sizes are free, and a third notices what the model does with them.

        Batch size 1 is left out, because ops skip work there, such as a broadcast. With no free
        size there are still two runs, which differ if the model draws random numbers.
        """
        if not batched:
            return [self._settled(0, batched), self._settled(0, batched)]
        small = [self._settled(batch, batched) for batch in (2, 3)]
        large, sample = 5 + reach(*small), sum(self.examples[name][0].size for name in batched)
        if large > 5 and large * sample > MOST_ELEMENTS:
            raise ExportError(
                f"Cannot export a model that slices the batch as far as {large - 5:,} samples: "
                f"a run of that size is too large to check. {FIX_SHAPES}"
            )
        last = self.if_it_runs(large, batched, small) if large > 5 else None
        return [*small, last or self._settled(5, batched, small)]

    def if_it_runs(self, batch: int, batched: list[str], others: Sequence[Trace] = ()) -> Any:
        try:
            return self._settled(batch, batched, others)
        except _ModelFailed:
            return None

    def _settled(self, batch: int, batched: list[str], others: Sequence[Trace] = ()) -> Trace:
        """Traces again while that can do without a read, such as the one in ``float(len(x))``."""
        while True:
            shadowed = len(self.session.builtins)
            trace = self._trace(batch, batched, others)
            if len(self.session.builtins) == shadowed:
                return trace

    def _trace(self, batch: int, batched: list[str], others: Sequence[Trace] = ()) -> Trace:
        arrays = {}
        for name, example in self.examples.items():
            x = HOST.send(example)
            x = x[np.arange(batch) % len(x)] if name in batched else x.copy()
            arrays[name] = device_of(example).send(x)
        links = Links(self.model)
        recorder = Recorder(self.session, batch, others, links.innermost, links.weight_names)
        with (
            links.active(),
            using_config("debug", False),
            np.errstate(all="ignore"),
            recorder.active(),
        ):
            inputs = iter([recorder.add_input(name, x) for name, x in arrays.items()])
            given = mapped(lambda x: next(inputs) if is_array(as_array(x)) else x, self.arguments)
            try:
                result = self.model(**given) if isinstance(given, dict) else self.model(*given)
            except ExportError:
                raise
            except Exception as error:
                shapes = ", ".join(f"{name} {x.shape}" for name, x in arrays.items())
                raise _ModelFailed(
                    f"The model failed on Variables of shapes {shapes}, with "
                    f"{type(error).__name__}: {error}" + (f"\n{FIX_SHAPES}" if batched else "")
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
