"""The rarer optimizers, and layer-wise rate scaling."""

from typing import Any

from nnkit._base.arrays import Array, widen
from nnkit.compat._legacy import optimizers  # noqa: F401 (first, since it lists nnkit's optimizers)
from nnkit.compat._registry import provides, removes
from nnkit.core import Parameter
from nnkit.optimizers import hooks
from nnkit.optimizers._fused import FusedMethod, FusedRule
from nnkit.optimizers._rule import UpdateRule
from nnkit.optimizers._settings import BELOW_ONE, NOT_NEGATIVE


@provides("optimizers.smorms3.SMORMS3Rule")
class SMORMS3Rule(FusedRule):
    state_names = ("mem", "g", "g2")
    _ranges = {"lr": NOT_NEGATIVE, "eps": NOT_NEGATIVE}

    def init_state(self, param: Parameter) -> None:
        super().init_state(param)
        self.state["mem"] += 1

    def update_core(self, param: Any) -> None:
        hp, xp, grad = self.hyperparam, param.xp, widen(param.grad)
        mem, g, g2 = (self.state[name] for name in self.state_names)
        g += (grad - g) / (mem + 1)
        g2 += (grad * grad - g2) / (mem + 1)
        signal = g * g / (g2 + hp.eps)
        param.array -= grad * xp.minimum(signal, hp.lr) / (xp.sqrt(g2) + hp.eps)
        mem[...] = 1 + mem * (1 - signal)


@provides("optimizers.SMORMS3")
class SMORMS3(FusedMethod, rule=SMORMS3Rule):
    """RMSprop whose memory is long where the gradient is noisy (Funk, 2015)."""

    def __init__(self, lr: float = 0.001, eps: float = 1e-16) -> None:
        super().__init__(lr=lr, eps=eps)


@provides("optimizers.msvag.MSVAGRule")
class MSVAGRule(FusedRule):
    state_names = ("m", "v")
    _ranges = {
        "lr": NOT_NEGATIVE,
        "beta": BELOW_ONE,
        "eta": NOT_NEGATIVE,
        "weight_decay_rate": NOT_NEGATIVE,
    }

    beta_power = property(lambda self: self.hyperparam.beta ** (self.t + 1))  # for the next step

    def update_core(self, param: Any) -> None:
        hp, xp, grad = self.hyperparam, param.xp, widen(param.grad)
        m, v, power = self.state["m"], self.state["v"], hp.beta**self.t
        m += (1 - hp.beta) * (grad - m)
        v += (1 - hp.beta) * (grad * grad - v)
        mean = m / (1 - power)
        # The share of the gradients' variance that is left in their average: all, at first.
        left = min((1 - hp.beta) * (1 + power) / ((1 + hp.beta) * (1 - power)), 0.9999)
        total = mean * mean + left * (v / (1 - power) - mean * mean) / (1 - left)
        trust = xp.clip(mean * mean / xp.where(total == 0, 1, total), 0, 1)
        param.array -= hp.eta * (hp.lr * trust * mean + hp.weight_decay_rate * param.array)


@provides("optimizers.MSVAG")
class MSVAG(FusedMethod, rule=MSVAGRule):
    """Momentum that shortens each element's step by its variance (Balles and Hennig, 2018)."""

    def __init__(
        self, lr: float = 0.1, beta: float = 0.9, eta: float = 1.0, weight_decay_rate: float = 0
    ) -> None:
        super().__init__(lr=lr, beta=beta, eta=eta, weight_decay_rate=weight_decay_rate)


for _optimizer in SMORMS3, MSVAG:
    removes(_optimizer, "weight_decay")  # it is Chainer 1's method


@provides("optimizer_hooks.GradientLARS")
class GradientLARS(hooks._ParameterHook):
    """Scales each gradient, with its weight decay, to the norm of its parameter (You et al., 2017).

    A parameter whose norm is at most ``threshold`` gets only the decay.
    """

    name = "GradientLARS"
    _settings = ("threshold", "weight_decay", "eps")

    def __init__(self, threshold: float = 1e-2, weight_decay: float = 0.0, eps: float = 1e-9):
        self.threshold, self.weight_decay, self.eps = threshold, weight_decay, eps

    def _changed(self, rule: UpdateRule, param: Parameter, grad: Array) -> Array:
        xp, weights, grad = param.xp, widen(param.array), widen(grad)
        norm = xp.linalg.norm(weights.ravel())
        rate = norm / (self.eps + xp.linalg.norm(grad.ravel()) + self.weight_decay * norm)
        rate = xp.where(norm > self.threshold, rate, 1)
        return xp.asarray(rate * (grad + self.weight_decay * weights))
