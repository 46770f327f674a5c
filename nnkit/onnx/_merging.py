"""Merges the graphs of several runs into one ONNX model, or finds that none can stand for all.

What differs between the runs follows the batch size, and becomes an expression of it. The traces
have shown that the model computed it by sums and products, so three sizes tell if it is linear.
"""

import hashlib
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from nnkit._base.version import __version__
from nnkit._graph import Trace, same
from nnkit.onnx._nodes import ExportError, Graph, Node, Port, Tensor

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes
FIX_SHAPES = "Name the inputs that have no batch axis in `unbatched`, or pass fixed_shapes=True."


def _outline(node: Node | None) -> Any:
    return node and (node.kind, node.attributes, len(node.inputs), len(node.outputs))


def _changes(origin: str, what: str, is_batched: bool) -> ExportError:
    if not is_batched:
        return ExportError(f"Cannot export {origin}: {what} from run to run, as if at random.")
    return ExportError(
        f"Cannot export {origin}: {what} at random, or with the batch size in a way that the file "
        f"cannot follow. {FIX_SHAPES}"
    )


def check_same_ops(traces: list[Trace]) -> None:
    """Raises if the runs differ even in ops that no output needs: the model may count them."""
    for ops in zip_longest(*(trace.ops for trace in traces)):
        if len({op and (type(op.function), len(op.inputs), len(op.outputs)) for op in ops}) > 1:
            origin = next(filter(None, ops)).origin
            raise _changes(origin, "which ops run there changes", traces[0].batch > 0)


def _out_of_line(one: Tensor, two: Tensor, three: Tensor) -> bool:
    """Tells whether a number at batch size 1 is not where those at 2 and 3 point."""
    a, b, c = one.data, two.data, three.data
    if a is None or b is None or c is None or a.dtype.kind != "f" or a.size > 1:
        return False
    if not a.shape == b.shape == c.shape:
        return False
    return not (same(a, b) if same(b, c) else np.allclose(a, 2 * b - c, rtol=1e-5))


def check_single_sample(single: Graph, general: Graph, larger: Graph) -> None:
    """Raises if the model treats a batch of one as a special case. The others have 2 and 3."""
    skippable = ("Reshape", "Expand", "Cast")
    runs = [
        [n for n in graph.nodes if n.kind not in skippable] for graph in (single, general, larger)
    ]
    culprits = [(b or a).origin for a, b in zip_longest(*runs[:2]) if _outline(a) != _outline(b)]
    culprits += [
        b.origin for a, b, c in zip(*runs) if any(map(_out_of_line, a.inputs, b.inputs, c.inputs))
    ]
    for usual, port in zip(general.outputs, single.outputs):
        if len(usual.shape) != len(port.shape):
            culprits.append(f"output {port.name!r}")
    if culprits:
        raise ExportError(
            f"Cannot export {culprits[0]}: the model does something else there at batch size 1. "
            f"If F.squeeze is the cause, give it an axis. {FIX_SHAPES}"
        )


class Merger:
    """Writes the nodes that all runs share."""

    def __init__(self, onnx: Any, graphs: list[Graph], batched_input: str | None) -> None:
        self.onnx, self.graphs, self.batched_input = onnx, graphs, batched_input
        self.batches = [graph.batch for graph in graphs]
        self.nodes: list[Any] = []
        self.constants: dict[Any, tuple[str, np.ndarray]] = {}
        self.names: dict[Tensor, str] = {}  # of the inputs and the nodes' outputs, in every run
        self.taken = {port.name for port in graphs[0].inputs + graphs[0].outputs}
        self.counts: dict[str, int] = {}
        self.batch: str | None = None

    def model(self) -> Any:
        helper, graphs = self.onnx.helper, self.graphs
        for graph in graphs:
            self.names |= {port.tensor: port.name for port in graph.inputs + graph.outputs}
        for nodes in zip_longest(*(graph.nodes for graph in graphs)):
            self._merge(nodes)
        size = sum(data.nbytes for _, data in self.constants.values())
        if size > MOST_BYTES:
            raise ExportError(
                f"Cannot export {size:,} bytes of weights: an ONNX file holds 2 GB at most. "
                "Export the model in parts, or in float16."
            )
        inputs = [self._port(ports) for ports in zip(*(graph.inputs for graph in graphs))]
        outputs = [self._port(ports) for ports in zip(*(graph.outputs for graph in graphs))]
        model = helper.make_model(
            helper.make_graph(self.nodes, "model", inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="nnkit",
            producer_version=__version__,
        )
        for name, data in self.constants.values():
            model.graph.initializer.append(self.onnx.numpy_helper.from_array(data, name))
        return model

    def _merge(self, nodes: Sequence[Node]) -> None:
        first = next(node for node in nodes if node)
        self._require_equal([_outline(node) for node in nodes], first)
        operands = zip(*(node.inputs for node in nodes))
        inputs = [self._operand(values, first, i) for i, values in enumerate(operands)]
        outputs = []
        for values in zip(*(node.outputs for node in nodes)):
            outputs.append(self.names.get(values[0]) or self._fresh(first.kind))
            self.names |= dict.fromkeys(values, outputs[-1])
        self._add(first.kind, inputs, outputs, first.attributes)

    def _require_equal(self, traits: list[Any], node: Node) -> None:
        if any(trait != traits[0] for trait in traits):
            raise _changes(node.origin, "which ops run there changes", self.batches[0] > 0)

    def _operand(self, values: Sequence[Tensor], node: Node, position: int) -> str:
        self._require_equal([self.names.get(value) for value in values], node)
        arrays = [value.data for value in values if value.data is not None]
        if not arrays:
            return self.names[values[0]]
        if all(same(arrays[0], array) for array in arrays[1:]):
            return self._constant(arrays[0], values[0].name)
        if self.batched_input is not None and len({(a.ndim, a.dtype) for a in arrays}) == 1:
            if len({array.shape for array in arrays}) > 1:
                name = self._growing(arrays)
            elif (node.kind, position) == ("Reshape", 1):
                name = self._with_free_size(arrays) or self._linear(arrays)
            else:
                name = self._linear(arrays)
            if name is not None:
                return name
        raise _changes(node.origin, "it uses a number or array that changes", self.batches[0] > 0)

    def _with_free_size(self, shapes: list[np.ndarray]) -> str | None:
        """Writes -1 for the only size that varies."""
        varies = np.ptp(shapes, axis=0) > 0
        if varies.sum() > 1 or np.min(shapes) < 1:
            return None
        return self._constant(np.where(varies, -1, shapes[0]))

    def _linear(self, arrays: list[np.ndarray]) -> str | None:
        """Writes numbers as ``slope * batch + offset``, if that holds in every run."""
        dtype, batches = arrays[0].dtype, self.batches
        if dtype.kind not in "if" or arrays[0].ndim > 1:
            return None
        wide = np.dtype(np.int64 if dtype.kind == "i" else np.float64)
        slope = arrays[1].astype(wide) - arrays[0]  # these two batch sizes differ by 1
        offset = arrays[0] - slope * batches[0]
        tolerance = 0 if dtype.kind == "i" else 1e-6
        for n, array in zip(batches, arrays):
            if not np.all(abs(slope * n + offset - array) <= tolerance * abs(array)):
                return None
        batch = self._op("Cast", self._batch_size(), to=wide)
        scaled = self._op("Mul", batch, self._constant(slope))
        return self._op("Cast", self._op("Add", scaled, self._constant(offset)), to=dtype)

    def _growing(self, arrays: list[np.ndarray]) -> str | None:
        """Writes an array whose shape follows the batch: a count, or copies of one slice."""
        first = arrays[0]
        if all(same(a.ravel(), np.arange(n).astype(a.dtype)) for n, a in zip(self.batches, arrays)):
            zero, one = (self._constant(np.array(n, np.int64)) for n in (0, 1))
            count = self._op("Range", zero, self._batch_size(), one)
            shaped = self._constant(np.array([1 if n == 1 else -1 for n in first.shape], np.int64))
            return self._op("Cast", self._op("Reshape", count, shaped), to=first.dtype)
        shapes = [np.array(array.shape, np.int64) for array in arrays]
        part = first[tuple(slice(1 if grows else None) for grows in np.ptp(shapes, axis=0))]
        if not first.size or not all(same(np.broadcast_to(part, a.shape), a) for a in arrays):
            return None
        shape = self._linear(shapes)
        return shape and self._op("Expand", self._constant(part), shape)

    def _batch_size(self) -> str:
        if self.batch is None:
            shape = self._op("Shape", str(self.batched_input))
            self.batch = self._op("Gather", shape, self._constant(np.array(0, np.int64)))
        return self.batch

    def _constant(self, data: Any, weight_name: str | None = None) -> str:
        data = np.asarray(data, order="C")
        # Weights that merely hold equal values stay apart, under their own names.
        key = id(data) if weight_name else (data.dtype, data.shape, hashlib.sha256(data).digest())
        if key not in self.constants:
            self.constants[key] = self._fresh(weight_name or "constant"), data
        return self.constants[key][0]

    def _op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = self._fresh(kind)
        self._add(kind, inputs, [name], attributes)
        return name

    def _add(self, kind: str, inputs: Sequence[str], outputs: list[str], attributes: dict) -> None:
        helper = self.onnx.helper
        if kind == "Cast":
            attributes = {"to": helper.np_dtype_to_tensor_dtype(attributes["to"])}
        self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            name = f"{stem}_{self.counts[stem]}"
        self.taken.add(name)
        return name

    def _port(self, ports: Sequence[Port]) -> Any:
        helper, name = self.onnx.helper, ports[0].name
        shape: list[int | str] = []
        for axis, sizes in enumerate(zip(*(port.shape for port in ports))):
            if len(set(sizes)) == 1:
                shape.append(sizes[0])
            else:
                shape.append("batch" if list(sizes) == self.batches else f"{name}_size_{axis}")
        dtype = helper.np_dtype_to_tensor_dtype(ports[0].dtype)
        return helper.make_tensor_value_info(name, dtype, shape)
