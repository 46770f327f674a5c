import re

import numpy as np
import pytest

pytest.importorskip("matplotlib", reason="the example needs matplotlib")
gymnasium = pytest.importorskip("gymnasium", reason="the example needs gymnasium")

from examples import dqn  # noqa: E402


def constant_network(values):
    network = dqn.QNetwork(4, len(values))
    network.values.W.array[:] = 0
    network.values.b.array[:] = values
    return network


def test_it_beats_random_play(tmp_path, capsys):
    dqn.main(["--steps", "4000", "--out", str(tmp_path)])
    output = capsys.readouterr().out
    greedy, random = re.search(r"return ([\d.]+).*baseline ([\d.]+)", output).groups()
    assert float(greedy) > 3 * float(random)
    assert (tmp_path / "return.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("terminated", "goal"), [(False, 1 + dqn.DISCOUNT * 10), (True, 1)])
def test_the_online_network_chooses_and_the_target_values(terminated, goal):
    online, target = constant_network([-2, 0]), constant_network([20, 10])
    buffer = dqn.ReplayBuffer(1, 4)
    buffer.add(np.zeros(4), 0, 1.0, np.ones(4), terminated)
    loss = dqn.double_dqn_loss(online, target, buffer.sample(3))
    assert float(loss.array) == pytest.approx((goal + 2) ** 2)


@pytest.mark.parametrize(("time_limit", "falls"), [(3, False), (500, True)])
def test_only_a_fall_is_stored_as_an_end(monkeypatch, time_limit, falls):
    buffer = dqn.ReplayBuffer(200, 4)
    monkeypatch.setattr(dqn, "ReplayBuffer", lambda *sizes: buffer)
    np.random.seed(0)
    env = gymnasium.make(dqn.TASK, max_episode_steps=time_limit)
    ends = list(dqn.train(dqn.QNetwork(4, 2), env, steps=200, seed=0))
    assert ends
    assert (np.flatnonzero(buffer.rows["terminated"]) + 1).tolist() == (ends if falls else [])


@pytest.mark.parametrize(("added", "kept"), [(2, {1, 2}), (5, {3, 4, 5})])
def test_the_buffer_gives_only_the_latest_transitions(added, kept):
    np.random.seed(0)
    buffer = dqn.ReplayBuffer(3, 4)
    for reward in range(1, added + 1):
        buffer.add(np.zeros(4), 0, reward, np.zeros(4), False)
    assert set(buffer.sample(100)[2]) == kept
