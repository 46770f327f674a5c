"""Writes models as ONNX files, which run without nnkit."""

from nnkit.onnx._export import export
from nnkit.onnx._nodes import ExportError

__all__ = ["ExportError", "export"]
