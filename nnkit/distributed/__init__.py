"""Data-parallel training across processes and machines, on MPI, with ChainerMN's names."""

from nnkit.distributed.communicator import Communicator, create_communicator
from nnkit.distributed.optimizer import create_multi_node_optimizer

__all__ = [
    "Communicator",
    "create_communicator",
    "create_multi_node_optimizer",
]
