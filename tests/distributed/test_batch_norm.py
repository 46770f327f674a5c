"""Batch normalization over all ranks."""

import pytest

from tests.distributed.launch import launch


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_match_one_process_on_the_whole_batch(ranks):
    job = launch(ranks, "-m", "tests.distributed.batch_norm_ranks")
    assert (job.returncode, job.stdout) == (0, f"passed on {ranks}\n"), job.stderr
