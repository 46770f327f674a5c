"""An optimizer that steps along the mean of all ranks' gradients.

A step is right only if every rank computed its gradients from the same weights. In a plain loop
that happens before ``update`` is called, so the weights are made equal as early as can be: at
``setup``, or as a lazy parameter gets its shape. The first update then checks that they still are.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Self

from nnkit.core import Link
from nnkit.core.serializer import AbstractSerializer, Deserializer
from nnkit.distributed import _replicas
from nnkit.distributed._lazy import share_first_draws
from nnkit.distributed._team import Ranks
from nnkit.distributed.communicator import Communicator, checked_communicator
from nnkit.optimizers._optimizer import Optimizer

__all__ = ["create_multi_node_optimizer"]


def create_multi_node_optimizer(
    actual_optimizer: Optimizer,
    communicator: Communicator,
    double_buffering: bool = False,
    zero_fill: bool = True,
) -> Any:
    """Wraps an optimizer so that it averages gradients over the ranks, before its hooks run.

    All ranks start from rank 0's parameters and persistent values. With shards of equal size they
    take, from the first on, the steps that one process takes on the whole batch. Every rank must
    call ``setup`` and ``update``.

    A gradient that only some ranks have counts as zero on the others. A parameter that has no
    gradient on any rank is skipped.

    Args:
        actual_optimizer: The optimizer, before or after its ``setup``.
        communicator: The result of ``create_communicator``.
        double_buffering: ChainerMN's, and without effect: gradients are never a step late.
        zero_fill: ChainerMN's, and without effect.
    """
    if not isinstance(actual_optimizer, Optimizer):
        raise TypeError(
            f"create_multi_node_optimizer: needs an optimizer of one process first, got "
            f"{type(actual_optimizer).__name__}."
        )
    checked_communicator("create_multi_node_optimizer", communicator)
    return _MultiNodeOptimizer(actual_optimizer, communicator)


class _MultiNodeOptimizer:
    """Reads and writes of all other attributes go to ``actual_optimizer``."""

    __slots__ = ("__weakref__", "_checked", "_number", "actual_optimizer", "communicator")

    def __init__(self, actual_optimizer: Optimizer, communicator: Communicator) -> None:
        self.actual_optimizer, self.communicator = actual_optimizer, communicator
        # The parameters at the last check, and whether each had a shape. None before the first.
        self._checked: list[tuple[int, bool]] | None = None
        self._number = 0  # tells it from the job's other optimizers
        if actual_optimizer.target is not None:
            self._start()

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.actual_optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self.actual_optimizer, name, value)

    def setup(self, link: Link) -> Self:
        self.actual_optimizer.setup(link)
        self._checked = None
        self._start()
        return self

    def serialize(self, serializer: AbstractSerializer) -> None:
        self.actual_optimizer.serialize(serializer)
        if isinstance(serializer, Deserializer):
            self._checked = None

    def update(self, lossfun: Callable[..., Any] | None = None, *args: Any, **kwds: Any) -> None:
        if self.communicator.size == 1 or self.target is None:
            self.actual_optimizer.update(lossfun, *args, **kwds)
            return
        if lossfun is not None:
            self._make_equal(has_gradients=False)
            self.actual_optimizer._compute_gradients(loss := lossfun(*args, **kwds))
        params = self.actual_optimizer._take_params()
        self._make_equal(has_gradients=True)
        self.communicator.multi_node_mean_grad(self.target)
        if lossfun is not None:  # after the mean: one rank alone may have nothing to learn from
            self.actual_optimizer._check_trained_by(loss, params)
            del loss
        has_hooks = self._hooks or any(p.update_rule and p.update_rule._hooks for p in params)
        with _replicas.drawing_alike(self.communicator._channel) if has_hooks else nullcontext():
            self.actual_optimizer.update()

    def _make_team(self) -> Ranks:
        """A ``Trainer`` calls this, and then logs and saves as one with those of the others."""
        return Ranks(self.communicator)

    def _start(self) -> None:
        channel, model = self.communicator._channel, self.target
        if channel.size == 1:
            return
        self._number = channel._begun
        # Gradients that are there already belong to the weights as they are, and a resumed job's
        # ranks may each have running statistics of their own. The first update sees to both.
        is_underway = self.t > 0 or any(param._grad is not None for param in model.params())
        if not any(channel.share(is_underway, "the optimizer's setup")):
            _replicas.synchronize(channel, model)
        share_first_draws(channel, model)

    def _make_equal(self, has_gradients: bool) -> None:
        """Checks the models at the first update, and whenever they seem to have changed."""
        channel, model = self.communicator._channel, self.target
        is_first = self._checked is None
        is_changed, sample = self._census() != self._checked, _replicas.fingerprint(model)
        mine = is_first, is_changed, self.t, sample, repr(getattr(self, "hyperparam", None))
        purpose = (
            f"{'the' if has_gradients else 'the start of an'} update (optimizer {self._number})"
        )
        firsts, changes, counts, samples, settings = zip(*channel.share(mine, purpose), strict=True)
        if len(set(counts)) > 1:
            raise ValueError(
                f"update: the ranks' optimizers have taken different numbers of steps, {counts}. "
                f"To resume a job, load the snapshot on every rank."
            )
        if len(set(settings)) > 1:
            raise ValueError(
                f"update: the ranks' optimizers differ: {' and '.join(dict.fromkeys(settings))}. "
                f"Set the rate, or add its schedule, on every rank."
            )
        if not any(changes) and len(set(samples)) == 1:
            return

        params, shapes = _replicas.distinct_params(model), _replicas.compare(channel, model)
        unequal = _replicas.unequal_params(channel, params)
        if unequal and has_gradients:
            raise ValueError(
                f"update: the ranks computed their gradients from different values of parameter "
                f"{unequal[0]}, so the step would be wrong. After you load, change or add "
                f"parameters, call comm.bcast_data(model) before the next forward pass."
            )
        behind = {path: p for path, p in params.items() if path in unequal or None in shapes[path]}
        _replicas.copy_params(channel, behind, shapes)
        if any(firsts) and not has_gradients and (unequal or self.t == 0):
            _replicas.copy_persistents(channel, model)
        share_first_draws(channel, model)
        self._checked = self._census()

    def _census(self) -> list[tuple[int, bool]]:
        return [(id(param), param.is_initialized) for param in self.target.params()]
