"""Settings refuse values that would be misread."""

import numpy as np
import pytest

import nnkit


@pytest.mark.parametrize("config", [nnkit.config, nnkit.global_config])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("train", "False"),
        ("winograd", "never"),
        ("dtype", np.int32),
        *[("max_workspace_size", size) for size in (0, -1, np.nan, None, "1 GB")],
    ],
)
def test_a_bad_value_changes_nothing(config, name, value):
    before = getattr(config, name)
    with pytest.raises((TypeError, ValueError), match=f"config(.|: ){name} must be"):
        setattr(config, name, value)
    assert getattr(config, name) is before
