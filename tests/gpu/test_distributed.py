"""Several ranks whose models are on a GPU."""

import pytest

from tests.distributed.launch import launch


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_with_synchronized_batch_norm_match_one_cpu_process(ranks):
    job = launch(ranks, "-m", "tests.distributed.batch_norm_ranks", "gpu", timeout=600)
    assert (job.returncode, job.stdout) == (0, f"passed on {ranks}\n"), job.stderr
