"""Shards, and evaluation over them."""

import pytest

from tests.distributed.launch import launch


@pytest.mark.parametrize("ranks", [2, 3])
def test_shards_cover_the_data_and_evaluation_counts_each_example_once(ranks):
    job = launch(ranks, "-m", "tests.distributed.data_ranks")
    assert (job.returncode, job.stdout) == (0, f"passed on {ranks}\n"), job.stderr
