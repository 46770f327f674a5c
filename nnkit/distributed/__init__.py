"""Data-parallel training across processes and machines, on MPI, with ChainerMN's names."""

from nnkit.distributed.batch_norm import MultiNodeBatchNormalization, create_mnbn_model
from nnkit.distributed.communicator import Communicator, create_communicator
from nnkit.distributed.data import scatter_dataset
from nnkit.distributed.evaluation import create_multi_node_evaluator
from nnkit.distributed.optimizer import create_multi_node_optimizer
from nnkit.distributed.snapshots import create_multi_node_checkpointer, multi_node_snapshot

__all__ = [
    "Communicator",
    "MultiNodeBatchNormalization",
    "create_communicator",
    "create_mnbn_model",
    "create_multi_node_checkpointer",
    "create_multi_node_evaluator",
    "create_multi_node_optimizer",
    "multi_node_snapshot",
    "scatter_dataset",
]
