"""Evaluates a shard on each rank, and merges the results."""

from collections.abc import Iterable, Sized
from typing import Any

from nnkit.core import as_array
from nnkit.core.statistics import DictSummary, is_number
from nnkit.datasets import SubDataset
from nnkit.datasets._reachable import reachable
from nnkit.distributed.communicator import Communicator
from nnkit.distributed.data import Shard

__all__ = ["create_multi_node_evaluator"]


def create_multi_node_evaluator(actual_evaluator: Any, communicator: Communicator) -> Any:
    """Makes an evaluator report the means over all ranks' examples. Run it on every rank.

    An example that ``scatter_dataset`` repeated to fill a shard counts once. If a subclass
    computes its own results in ``evaluate``, they are averaged by the ranks' numbers of examples.

    Args:
        actual_evaluator: An ``extensions.Evaluator``. It and its iterators are changed, and it is
            returned.
        communicator: The communicator.
    """
    evaluator, comm = actual_evaluator, communicator
    if not hasattr(evaluator, "evaluate"):
        raise TypeError(
            f"create_multi_node_evaluator: needs an Evaluator and then the communicator, got "
            f"{type(evaluator).__name__}."
        )
    counts = {name: _drop_padding(it) for name, it in getattr(evaluator, "_iterators", {}).items()}
    count = counts.get("main", sum(counts.values()) if counts else 1)
    evaluate, summarize = evaluator.evaluate, getattr(evaluator, "_summarize", None)

    def summarize_all(observations: Iterable[dict[str, Any]]) -> DictSummary:
        assert summarize is not None
        summaries = summarize(observations)._summaries.items()
        mine = {
            key: (float(s.compute_mean()), float(s._weight)) for key, s in summaries if s._weight
        }
        merged = DictSummary()
        for pairs in comm.allgather_obj(mine if count else {}):
            merged.add(pairs)
        return merged

    def evaluate_all(*args: Any, **kwargs: Any) -> dict[str, Any]:
        result = evaluate(*args, **kwargs)
        mine = {key: (float(as_array(v)), count) for key, v in result.items() if is_number(v)}
        return {**result, **_means(comm.allgather_obj(mine if count else {}))}

    evaluator._summarize, evaluator.evaluate = summarize_all, evaluate_all
    if comm.rank > 0:
        evaluator._progress_bar = False
    return evaluator


def _means(everyones: Iterable[dict[str, tuple[float, int]]]) -> dict[str, float]:
    """A value that is merged already, and so the same on all ranks, keeps its bits."""
    columns: dict[str, list[tuple[float, int]]] = {}
    for pairs in everyones:
        for key, pair in pairs.items():
            columns.setdefault(key, []).append(pair)
    return {
        key: pairs[0][0]
        if all(value == pairs[0][0] for value, _ in pairs)
        else sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        for key, pairs in columns.items()
    }


def _drop_padding(iterator: Any) -> int:
    """Returns how many examples are this rank's own, or 1 if the iterator does not tell."""
    dataset = getattr(iterator, "dataset", None)
    if not isinstance(dataset, Sized):
        return 1
    # It may lie inside wrappers of the same length, such as TransformDataset and TupleDataset.
    shards = (part for part in reachable(dataset, through_code=False) if type(part) is Shard)
    own = next((shard.own for shard in shards if len(shard) == len(dataset)), len(dataset))
    if len(dataset) == 0:
        iterator.repeat = False  # or else it raises an error
    elif 0 < own < len(dataset):  # a rank with only padding evaluates it, and has no weight
        iterator.dataset = SubDataset(dataset, 0, own)
        if hasattr(iterator, "reset"):
            iterator.reset()
    return own
