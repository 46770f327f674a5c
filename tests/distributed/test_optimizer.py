import numpy as np
import pytest

from nnkit import optimizers
from nnkit.distributed import Communicator, create_multi_node_optimizer
from tests.distributed import ranks_optimizer
from tests.distributed.launch import launch
from tests.distributed.ranks_optimizer import BATCHES, Net, optimizer_for, train


@pytest.mark.parametrize("ranks", [2, 3])
def test_real_ranks(ranks):
    job = launch(ranks, "-W", "error", "-m", ranks_optimizer.__name__)
    assert (job.returncode, job.stdout.count("passed")) == (0, ranks), job.stderr


def test_a_world_of_one_changes_nothing():
    plain, wrapped = (
        train(optimizer_for(Net(0, lazy=True), comm), BATCHES[:2], plain=False)
        for comm in (None, Communicator(None))
    )
    np.testing.assert_array_equal(wrapped, plain)


def test_settings_reach_the_optimizer():
    actual = optimizers.Adam()
    optimizer = create_multi_node_optimizer(actual, Communicator(None))
    optimizer.alpha = 0.5
    assert actual.hyperparam.alpha == optimizer.alpha == 0.5


def test_bad_arguments():
    comm = Communicator(None)
    with pytest.raises(TypeError, match="needs an optimizer"):
        create_multi_node_optimizer(comm, optimizers.SGD())
    with pytest.raises(TypeError, match="what create_communicator returns"):
        create_multi_node_optimizer(optimizers.SGD(), None)
    with pytest.raises(RuntimeError, match="call setup"):
        create_multi_node_optimizer(optimizers.SGD(), comm).update()
