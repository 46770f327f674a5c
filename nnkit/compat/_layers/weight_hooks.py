"""Link hooks that put a function of a weight in its place, for the length of each call."""

import math
from typing import Any, NoReturn

import numpy as np

from nnkit import functions as F
from nnkit._base.arrays import Array, widen
from nnkit._base.configuration import config
from nnkit._base.devices import using_device
from nnkit._base.numbers import integer
from nnkit.compat._registry import provides
from nnkit.core import Parameter, Variable
from nnkit.core.cuda import to_cpu
from nnkit.core.hooks import LinkCall, LinkHook
from nnkit.links import DeconvolutionND, Linear


class _WeightHook(LinkHook):
    original_weight: Any = None
    _stand_in: Variable | None = None  # the link's weight, during a call

    def __init__(self, eps: float, weight_name: str, name: str | None) -> None:
        self.eps, self.weight_name, self._initialized = eps, weight_name, False
        if name is not None:
            self.name = name

    def __enter__(self) -> NoReturn:
        raise NotImplementedError(f"{self.name} belongs to one link: call link.add_hook.")

    def added(self, link: Any) -> None:
        if not hasattr(link, self.weight_name):
            raise ValueError(
                f"{self.name}: {type(link).__name__} has no {self.weight_name!r}. Pass weight_name."
            )
        if getattr(link, self.weight_name).array is not None:
            self._prepare(link)

    def deleted(self, link: Any) -> None:
        self._restore(link)

    def _prepare(self, link: Any) -> None:
        """Is called once, when the weight has a shape."""
        self._initialized = True

    def normalize_weight(self, link: Any) -> Variable:
        raise NotImplementedError

    def forward_preprocess(self, args: LinkCall) -> None:
        link = args.link
        self._restore(link)  # the last call may have failed
        if getattr(link, self.weight_name).array is None:
            link._initialize_params(self._input_size(args))
        if not self._initialized:
            self._prepare(link)
        self.original_weight = getattr(link, self.weight_name)
        with using_device(self.original_weight.device):
            self._stand_in = vars(link)[self.weight_name] = self.normalize_weight(link)

    def forward_postprocess(self, args: LinkCall) -> None:
        self._restore(args.link)

    def _restore(self, link: Any) -> None:
        if getattr(link, self.weight_name) is self._stand_in:
            vars(link)[self.weight_name] = self.original_weight
        self._stand_in = None

    def _input_size(self, call: LinkCall) -> int:
        x = call.args[0] if call.args else call.kwargs.get("x")
        if x is None:
            raise ValueError(f"{self.name}: {self.weight_name} needs an input for its shape.")
        if not isinstance(call.link, Linear):
            return x.shape[1]
        batch_axes = call.args[1] if call.args[1:] else call.kwargs.get("n_batch_axes", 1)
        return math.prod(x.shape[-1 if call.link.last_axis else batch_axes :])


@provides("link_hooks.WeightStandardization")
class WeightStandardization(_WeightHook):
    """Gives each slice along a weight's first axis mean 0 and variance 1 (Qiao et al., 2019)."""

    name = "WeightStandardization"

    def __init__(self, *, eps: float = 1e-5, weight_name: str = "W", name: Any = None) -> None:
        super().__init__(eps, weight_name, name)

    def normalize_weight(self, link: Any) -> Variable:
        W = getattr(link, self.weight_name)
        rows = F.cast(F.reshape(W, (len(W), -1)), np.promote_types(W.dtype, np.float32))
        centered = rows - F.mean(rows, 1, keepdims=True)
        deviation = F.sqrt(F.mean(centered**2, 1, keepdims=True) + self.eps)
        return F.cast(F.reshape(centered / deviation, W.shape), W.dtype)


@provides("link_hooks.spectral_normalization.l2normalize")
def l2normalize(xp: Any, v: Array, eps: float) -> Array:
    return (v / (xp.linalg.norm(widen(v)) + eps)).astype(v.dtype)


@provides("link_hooks.spectral_normalization.update_approximate_vectors")
def update_approximate_vectors(
    weight_matrix: Variable, u: Array, n_power_iteration: int, eps: float
) -> tuple[Array, Array]:
    """Takes steps from ``u`` towards the first singular vectors of (m, n): (m,) and (n,)."""
    xp, matrix = weight_matrix.xp, weight_matrix.array
    for _ in range(n_power_iteration):
        v = l2normalize(xp, u @ matrix, eps)
        u = l2normalize(xp, matrix @ v, eps)
    return u, v


@provides("link_hooks.spectral_normalization.calculate_max_singular_value")
def calculate_max_singular_value(weight_matrix: Variable, u: Array, v: Array) -> Variable:
    return F.sum(F.linear(v[None], weight_matrix) * u)


@provides("link_hooks.SpectralNormalization")
class SpectralNormalization(_WeightHook):
    """Divides a weight by its largest singular value over ``factor`` (Miyato et al., 2018).

    The link keeps the estimate of the singular vector under ``vector_name``, and each call in
    training improves it. With ``use_gamma`` it also learns a scale, ``gamma``.
    """

    name = "SpectralNormalization"
    v: Array = None  # the latest estimate of the other singular vector

    def __init__(
        self,
        n_power_iteration: int = 1,
        eps: float = 1e-6,
        use_gamma: bool = False,
        factor: float | None = None,
        weight_name: str = "W",
        name: str | None = None,
    ) -> None:
        super().__init__(eps, weight_name, name)
        self.n_power_iteration = integer(self.name, "n_power_iteration", n_power_iteration, 1)
        self.use_gamma, self.factor, self.vector_name = use_gamma, factor, f"{weight_name}_u"

    def added(self, link: Any) -> None:
        self.axis = int(isinstance(link, DeconvolutionND))  # that of the outputs
        super().added(link)

    def deleted(self, link: Any) -> None:
        super().deleted(link)
        if self._initialized:
            delattr(link, self.vector_name)
            if self.use_gamma:
                del link.gamma
        self._initialized = False

    def _prepare(self, link: Any) -> None:
        W = getattr(link, self.weight_name)
        u = np.random.normal(size=W.shape[self.axis]).astype(W.dtype)
        setattr(link, self.vector_name, W.device.send(u))
        link.register_persistent(self.vector_name)
        if self.use_gamma:
            norm = np.linalg.norm(widen(to_cpu(self.reshape_W(W).array)), 2)
            with link.init_scope():
                link.gamma = Parameter(W.device.send(np.array(norm, W.dtype)))
        super()._prepare(link)

    def reshape_W(self, W: Any) -> Variable:
        """Returns the weight as a matrix with a row for each output."""
        return F.reshape(F.swapaxes(W, 0, self.axis), (W.shape[self.axis], -1))

    def normalize_weight(self, link: Any) -> Variable:
        W, kept = getattr(link, self.weight_name), getattr(link, self.vector_name)
        matrix = self.reshape_W(W)
        if self.v is None or not config.in_recomputing:  # which must repeat the first pass
            self._u, self.v = update_approximate_vectors(
                matrix, kept, self.n_power_iteration, self.eps
            )
            if config.train:
                kept[...] = self._u
        sigma = calculate_max_singular_value(matrix, self._u, self.v)
        normalized = W / (sigma if self.factor is None else sigma / self.factor)
        return link.gamma * normalized if self.use_gamma else normalized
