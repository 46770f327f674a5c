"""Files do not depend on the device, and what is loaded lands on the object's own."""

import io

import numpy as np
import pytest

import nnkit
from tests.serializers.parts import contents, each_format, lazy_run, train


def run_on(device):
    run = lazy_run()
    del run["model"][3]  # dropout
    run["model"].to_device(device)
    return run


@each_format
@pytest.mark.parametrize(("source", "target"), [(0, -1), (-1, 0), (0, 0)])
@pytest.mark.parametrize("steps", [0, 1])
def test_across_devices(save, load, source, target, steps):
    np.random.seed(0)
    run, other = train(run_on(source), 2), train(run_on(target), steps)
    save(file := io.BytesIO(), run)
    expected = contents(run)
    load(file, other)
    assert contents(other) == expected
    model = other["model"]
    for array in model[0].W.array, model[1].avg_mean, model[0].W.update_rule.state["m"]:
        assert nnkit.backend.get_device_from_array(array) == nnkit.get_device(target)
    resumed = contents(train(other, 1))
    if source == target:
        load(file, {"random": run["random"]}, strict=False)
        assert contents(train(run, 1)) == resumed


def test_a_failed_load_changes_nothing():
    nnkit.serializers.save_npz(file := io.BytesIO(), train(run_on(-1), 2))
    run = train(run_on(0), 1) | {"lost": nnkit.Summary()}
    before = contents(run)
    with pytest.raises(KeyError, match="lost/_x"):
        nnkit.serializers.load_npz(file, run)
    assert contents(run) == before
    assert train(run, 1)["optimizer"].t == 2
