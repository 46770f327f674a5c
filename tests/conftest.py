import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("nnkit", derandomize=True, deadline=None)
settings.load_profile("nnkit")


@pytest.fixture(autouse=True)
def seed_numpy():
    np.random.seed(0)
