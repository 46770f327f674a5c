"""Convolution, and attention in float16, by cuDNN, where its front end is installed.

It takes the first algorithm that cuDNN's heuristics offer among those that give the same bits in
every run. Timing them would let the choice, and with it the rounding, change between runs.
"""

import functools
import importlib
import importlib.util
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import cupy
import numpy as np

from nnkit._base.arrays import FLOAT16, FLOAT32, Array, Shape
from nnkit._base.configuration import config
from nnkit._kernels.gpu import layout
from nnkit._kernels.gpu.cuda_source import INT32_MAX
from nnkit._kernels.gpu.handles import Handles
from nnkit._kernels.gpu.map import channels_last
from nnkit._kernels.reference.attention import Weighing
from nnkit._kernels.window import Window

Plan: TypeAlias = tuple[Any, int]  # a graph that is ready to run, and its workspace's size

_IDS = {"x": 1, "W": 2, "y": 3}
_ALIGNMENT = 16  # bytes
_WIDEST_HEAD = 128


@functools.cache
def frontend() -> Any:
    """Returns the module of ``nvidia-cudnn-frontend``, or None."""
    if importlib.util.find_spec("cudnn") is None:
        return None
    try:
        module = importlib.import_module("cudnn")
        module.backend_version()
    except (ImportError, OSError, RuntimeError) as error:
        raise RuntimeError(
            f"nvidia-cudnn-frontend is installed, but cannot load cuDNN ({error}). Install "
            f"nvidia-cudnn-cu13 or nvidia-cudnn-cu12, whichever suits CuPy, or set "
            f'nnkit.global_config.use_cudnn = "never".'
        ) from error
    return module


@functools.cache
def _handles() -> Handles:
    return Handles(frontend().create_handle, frontend().destroy_handle)


def _is_wanted() -> bool:
    return config.use_cudnn not in ("never", False) and frontend() is not None


def _new_graph(dtype: np.dtype, device: int) -> Any:
    types = frontend().data_type
    return frontend().pygraph(
        io_data_type=types.HALF if dtype == FLOAT16 else types.FLOAT,
        intermediate_data_type=types.FLOAT,
        compute_data_type=types.FLOAT,
        handle=_handles().of(device),
    )


def _set_output(tensor: Any, uid: int, dim: list[int], stride: list[int]) -> Any:
    return tensor.set_output(True).set_uid(uid).set_dim(dim).set_stride(stride)


def _built(graph: Any, refused: list[str], workspace: float) -> Plan | None:
    """Returns None if cuDNN has no algorithm without one of those numerical notes."""
    cudnn = frontend()
    try:
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        graph.deselect_numeric_notes([getattr(cudnn.numerical_note, name) for name in refused])
        graph.deselect_workspace_greater_than(int(min(workspace, 2**62)))
        graph.check_support()
        graph.build_plans()
    except cudnn.cudnnGraphNotSupportedError:
        return None
    return graph, graph.get_workspace_size()


def _run(plan: Plan, arrays: Sequence[Array]) -> None:
    """The arrays' ids in the graph count from 1."""
    (graph, size), handle = plan, _handles().of(arrays[0].data.device_id)
    workspace = cupy.cuda.alloc(size)
    frontend().set_stream(handle, cupy.cuda.get_current_stream().ptr)
    graph.execute({i: x.data.ptr for i, x in enumerate(arrays, 1)}, workspace.ptr, handle)


def _laid_out(shape: Shape) -> dict[str, list[int]]:
    """Describes a channels-last array. cuDNN has no 1-d images, so those get one row."""
    sizes = [*shape[:2], 1, shape[2]] if len(shape) == 3 else list(shape)
    steps = layout.dense(tuple(sizes), 1, layout.channels_last_order(len(sizes)))[1]
    return {"dim": sizes, "stride": list(steps)}


def _with_row(values: Sequence[int], filler: int) -> list[int]:
    return [filler, *values] if len(values) == 1 else list(values)


@functools.lru_cache(maxsize=4096)
def _convolution(
    result: str,
    shapes: tuple[Shape, ...],
    dtype: np.dtype,
    window: Window,
    tf32: bool,
    workspace: float,
    device: int,
) -> Plan | None:
    graph, forms = _new_graph(dtype, device), dict(zip(_IDS, map(_laid_out, shapes)))
    x, W, y = (
        None if name == result else graph.tensor(**forms[name], uid=_IDS[name]) for name in _IDS
    )
    # With cover_all, the last window may reach beyond the padding.
    after = [
        max(p, (n - 1) * s + (k - 1) * d + 1 - size - p) for size, k, s, p, d, n in zip(*window)
    ]
    geometry = {
        "pre_padding": _with_row(window.pad, 0),
        "post_padding": _with_row(after, 0),
        "stride": _with_row(window.stride, 1),
        "dilation": _with_row(window.dilate, 1),
    }
    if result == "y":
        output = graph.conv_fprop(image=x, weight=W, **geometry)
    elif result == "x":
        output = graph.conv_dgrad(loss=y, filter=W, **geometry)
    else:
        output = graph.conv_wgrad(image=x, loss=y, **geometry)
    _set_output(output, _IDS[result], **forms[result])
    refused = ["NONDETERMINISTIC", "REDUCED_PRECISION_REDUCTION", "DOWN_CONVERT_INPUTS"]
    refused += ["FFT", "WINOGRAD"]  # which would spread a NaN to outputs that do not see it
    return _built(graph, refused + ["TENSOR_CORE"] * (dtype == FLOAT32 and not tf32), workspace)


def _aligned_image(x: Array) -> Array:
    x = channels_last(x)
    return x.copy("K") if x.data.ptr % _ALIGNMENT else x


def convolve(result: str, x: Array, W: Array, y: Array, window: Window) -> bool:
    """Computes one of "x", "W" and "y", which is channels-last, from the others, if cuDNN can."""
    if x.dtype not in (FLOAT16, FLOAT32) or not _is_wanted():
        return False
    if window.rank > 3 or not 0 < max(x.size, y.size) <= INT32_MAX:
        return False
    settings = config.use_tf32 != "never", config.max_workspace_size, x.data.device_id
    plan = _convolution(result, (x.shape, W.shape, y.shape), x.dtype, window, *settings)
    if plan is not None:
        _run(plan, [a if name == result else _aligned_image(a) for name, a in zip(_IDS, (x, W, y))])
    return plan is not None


def takes_attention(query: Array, key: Array, value: Array, weighing: Weighing) -> bool:
    """Its dropout would not be the CPU's, and a causal mask may let a later step's NaN through."""
    widths = query.shape[3], value.shape[3]
    is_usual = query.dtype == FLOAT16 and all([n % 8 == 0 and n <= _WIDEST_HEAD for n in widths])
    may_hide = config.use_cudnn == "always" and query.shape[2] == key.shape[2]
    is_plain = not weighing.dropout_ratio and (may_hide or not weighing.causal)
    return is_usual and is_plain and query.shape[2] > 1 and _is_wanted()


@functools.lru_cache(maxsize=1024)
def _attention(forms: tuple, scale: float, causal: bool, device: int) -> Plan | None:
    """The arrays are q, k, v, y and the logarithms of the sums. Going back, gy, gq, gk, gv too."""
    graph, wide = _new_graph(FLOAT16, device), frontend().data_type.FLOAT
    described = [(uid, list(shape), list(steps)) for uid, (shape, steps) in enumerate(forms, 1)]
    count = 3 if len(forms) == 5 else 6
    q, k, v, *others = [graph.tensor(dim, steps, uid=uid) for uid, dim, steps in described[:count]]
    options = {"q": q, "k": k, "v": v, "attn_scale": scale, "use_causal_mask": causal}
    if others:
        y, sums, gy = others
        outputs = graph.sdpa_backward(
            o=y, dO=gy, stats=sums, use_deterministic_algorithm=True, **options
        )
    else:
        _, sums = outputs = graph.sdpa(generate_stats=True, **options)
    sums.set_data_type(wide)
    for tensor, form in zip(outputs, described[count:]):
        _set_output(tensor, *form)
    return _built(graph, [], math.inf)


def _aligned_rows(x: Array) -> Array:
    *outer, inner = x.strides
    is_aligned = all([n > 0 and n % _ALIGNMENT == 0 for n in (x.data.ptr, *outer)])
    return x if is_aligned and inner == x.itemsize else x.copy("C")


def attend(
    inputs: Sequence[Array], sums: Array, others: Sequence[Array], weighing: Weighing
) -> bool:
    """Runs ``_attention`` on the arrays before ``sums`` and after it, if cuDNN can."""
    arrays = [*map(_aligned_rows, inputs), sums, *map(_aligned_rows, others)]
    forms = tuple([(x.shape, tuple([n // x.itemsize for n in x.strides])) for x in arrays])
    plan = _attention(forms, float(weighing.scale), weighing.causal, sums.data.device_id)
    if plan is not None:
        _run(plan, arrays)
    return plan is not None
