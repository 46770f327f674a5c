"""Writes a graph as an ONNX model."""

import hashlib
from typing import Any

import numpy as np

from nnkit._base.version import __version__
from nnkit._graph import is_free
from nnkit.onnx._nodes import ExportError, Graph, Node, Port, Tensor

OPSET, IR_VERSION = 18, 8
MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes


class Writer:
    """Names the tensors, and keeps one copy of each constant.

    Args:
        onnx: The package.
        graph: What to write.
        labels: Names for free axes of the outputs, by output and axis.
    """

    def __init__(self, onnx: Any, graph: Graph, labels: dict[str, dict[int, str]]) -> None:
        self.onnx, self.graph, self.labels = onnx, graph, labels
        self.constants: dict[Any, tuple[str, np.ndarray]] = {}
        self.names = {port.tensor: port.name for port in graph.inputs + graph.outputs}
        self.taken = set(self.names.values())
        self.counts: dict[str, int] = {}
        self.size_names: dict[Any, str] = {}

    def model(self) -> Any:
        helper, graph = self.onnx.helper, self.graph
        nodes = list(map(self._node, graph.nodes))
        size = sum(data.nbytes for _, data in self.constants.values())
        if size > MOST_BYTES:
            raise ExportError(
                f"Cannot export {size:,} bytes of weights: an ONNX file holds 2 GB at most. "
                "Export the model in parts, or in float16."
            )
        inputs, outputs = (list(map(self._port, ports)) for ports in (graph.inputs, graph.outputs))
        model = helper.make_model(
            helper.make_graph(nodes, "model", inputs, outputs),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="nnkit",
            producer_version=__version__,
        )
        for name, data in self.constants.values():
            model.graph.initializer.append(self.onnx.numpy_helper.from_array(data, name))
        return model

    def _node(self, node: Node) -> Any:
        helper, attributes = self.onnx.helper, node.attributes
        inputs = [self.names[x] if x.data is None else self._constant(x) for x in node.inputs]
        for y in node.outputs:
            self.names[y] = self.names.get(y) or self._fresh(node.kind)
        outputs = [self.names[y] for y in node.outputs]
        if node.kind == "Cast":
            attributes = {"to": helper.np_dtype_to_tensor_dtype(attributes["to"])}
        return helper.make_node(node.kind, inputs, outputs, outputs[0], **attributes)

    def _constant(self, tensor: Tensor) -> str:
        data: Any = np.asarray(tensor.data, order="C")
        # Weights that merely hold equal values stay apart, under their own names.
        key = id(data) if tensor.name else (data.dtype, data.shape, hashlib.sha256(data).digest())
        if key not in self.constants:
            self.constants[key] = self._fresh(tensor.name or "constant"), data
        return self.constants[key][0]

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self.taken:
            self.counts[stem] = self.counts.get(stem, 0) + 1
            name = f"{stem}_{self.counts[stem]}"
        self.taken.add(name)
        return name

    def _port(self, port: Port) -> Any:
        helper, shape = self.onnx.helper, list(port.shape)
        for axis, size in enumerate(port.shape):
            if is_free(size):
                # A runtime takes axes of one name to be equal, so each formula has its own.
                name = self.labels.get(port.name, {}).get(axis)
                if name is None or name in self.size_names.values():
                    name = f"{port.name}_size_{axis}"
                shape[axis] = self.size_names.setdefault(size, name)
        dtype = helper.np_dtype_to_tensor_dtype(port.dtype)
        return helper.make_tensor_value_info(port.name, dtype, shape)
