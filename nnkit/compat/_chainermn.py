"""ChainerMN's modules, as views of ``nnkit.distributed``."""

import importlib
from typing import Any

_COMMUNICATORS = ["CommunicatorBase", "create_communicator"]
_CHECKPOINTER, _EVALUATOR = "create_multi_node_checkpointer", "create_multi_node_evaluator"
_OPTIMIZER = "create_multi_node_optimizer"

# By path below ``chainermn``: the names that nnkit has.
MODULES = {
    "": [*_COMMUNICATORS, _CHECKPOINTER, _EVALUATOR, _OPTIMIZER, "scatter_dataset"],
    "communicators": _COMMUNICATORS,
    "communicators.communicator_base": ["CommunicatorBase"],
    "datasets": ["scatter_dataset"],
    "datasets.scatter": ["scatter_dataset"],
    "extensions": [_CHECKPOINTER, _EVALUATOR, "multi_node_snapshot"],
    "extensions.checkpoint": [_CHECKPOINTER],
    "extensions.multi_node_evaluator": [_EVALUATOR],
    "functions": [],
    "global_except_hook": ["add_hook"],
    "iterators": [],
    "links": ["MultiNodeBatchNormalization", "create_mnbn_model"],
    "links.batch_normalization": ["MultiNodeBatchNormalization"],
    "optimizers": [_OPTIMIZER],
}


def add_hook() -> None:
    """Has nothing to add: ``create_communicator`` makes an error on one rank end the job."""


def value_of(name: str) -> Any:
    if name == "add_hook":
        return add_hook
    distributed = importlib.import_module("nnkit.distributed")  # only for programs that use it
    return getattr(distributed, "Communicator" if name == "CommunicatorBase" else name)
