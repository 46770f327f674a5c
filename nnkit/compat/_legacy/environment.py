"""Settings and GPU helpers for libraries that nnkit does not use, such as cuDNN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nnkit._base.configuration import LocalConfig
from nnkit.compat._members import add
from nnkit.compat._registry import provides
from nnkit.core import backend, cuda, initializers

# They can be read and set, and nothing depends on them.
add(
    LocalConfig,
    autotune=False,
    compute_mode=None,
    cudnn_deterministic=False,
    cudnn_fast_batch_normalization=False,
    lazy_grad_sum=False,
    schedule_func=None,
    use_cudnn="auto",
    use_cudnn_tensor_core="auto",
    use_ideep="never",
    use_static_graph=True,
    warn_nondeterministic=False,
)

provides("cuda.cudnn_enabled")(False)
provides("cuda.GpuDevice")(backend.GpuDevice)
provides("initializers._get_initializer")(initializers.as_initializer)


@provides("should_use_cudnn")
def should_use_cudnn(level: str, lowest_version: int = 0) -> bool:
    return False


@provides("cuda.init")
def init(device: Any = None) -> None:
    """Checks that there is a GPU, and selects ``device`` if one is given."""
    cuda.check_cuda_available()
    cuda.get_device(device).use()


def _float32_on_gpu(name: str) -> Callable[..., Any]:
    def make(shape: Any, dtype: Any = np.float32) -> Any:
        cuda.check_cuda_available()
        return getattr(cuda.cupy, name)(shape, dtype)

    return make


def _like_on_gpu(name: str) -> Callable[..., Any]:
    return lambda array: _float32_on_gpu(name)(array.shape, array.dtype)


for _name in ("empty", "ones", "zeros"):
    provides(f"cuda.{_name}")(_float32_on_gpu(_name))
    provides(f"cuda.{_name}_like")(_like_on_gpu(_name))
