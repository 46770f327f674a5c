"""Teaches a cart to balance a pole, by Double DQN (van Hasselt, Guez and Silver, 2016).

A network learns Q(state, action), the discounted reward to come. Gymnasium's CartPole-v1 pays 1
for each step until the pole falls or the cart leaves the track, and stops the clock at 500.
"""

from pathlib import Path

import common
import gymnasium
import numpy as np
from gymnasium.wrappers import TransformObservation
from matplotlib.figure import Figure
from tqdm import trange

import nnkit
import nnkit.functions as F
import nnkit.links as L

TASK = "CartPole-v1"
STATE_SCALE = np.float32([1, 1, 0.1, 1])  # typical position, speed, angle and angular speed
DISCOUNT = 0.99
BATCH_SIZE = 64
LEARNING_RATE = 0.001
BUFFER_SIZE = 20_000
WARM_UP = 500  # steps that only fill the buffer
UPDATE_EVERY = 2  # steps
SYNC_EVERY = 100  # steps between copies to the target network


class QNetwork(nnkit.Chain):
    def __init__(self, features: int, actions: int, units: int = 128) -> None:
        super().__init__()
        with self.init_scope():
            self.hidden1 = L.Linear(features, units)
            self.hidden2 = L.Linear(units, units)
            self.values = L.Linear(units, actions)

    def forward(self, states: np.ndarray) -> nnkit.Variable:
        """(N, features) -> (N, actions)."""
        return self.values(F.relu(self.hidden2(F.relu(self.hidden1(states)))))

    def best_action(self, state: np.ndarray) -> int:
        with nnkit.no_backprop_mode():
            return int(self(self.device.send(state[None])).array.argmax())


class ReplayBuffer:
    """Keeps the latest transitions. A random batch of them is far less alike than a run of them."""

    def __init__(self, capacity: int, features: int) -> None:
        state = (np.float32, (features,))
        fields = [("state", *state), ("action", np.int32), ("reward", np.float32)]
        self.rows = np.zeros(capacity, [*fields, ("next_state", *state), ("terminated", bool)])
        self.added = 0

    def add(self, *transition: object) -> None:
        self.rows[self.added % len(self.rows)] = transition
        self.added += 1

    def sample(self, count: int) -> list[np.ndarray]:
        """Returns an array for each field."""
        rows = self.rows[np.random.randint(min(self.added, len(self.rows)), size=count)]
        return [rows[field].copy() for field in rows.dtype.names]


def double_dqn_loss(online: QNetwork, target: QNetwork, batch: list[np.ndarray]) -> nnkit.Variable:
    states, actions, rewards, next_states, terminated = map(online.device.send, batch)
    with nnkit.no_backprop_mode():
        # One network chooses and the other values: the largest of noisy values is too large.
        next_values = F.select_item(target(next_states), F.argmax(online(next_states), axis=1))
    goals = rewards + DISCOUNT * next_values.array * ~terminated
    # Not Huber's loss: it would discount the large errors at the rare falls, which teach the most.
    return F.mean_squared_error(F.select_item(online(states), actions), goals)


def train(online: QNetwork, env: gymnasium.Env, steps: int, seed: int) -> dict[int, float]:
    """Returns each episode's return, by the step at which it ended."""
    target = online.copy("copy")  # lags behind, so that the goals hold still for a while
    optimizer = nnkit.optimizers.Adam().setup(online)
    buffer = ReplayBuffer(BUFFER_SIZE, *env.observation_space.shape)
    returns, earned = {}, 0.0
    state, _ = env.reset(seed=seed)
    for step in trange(1, steps + 1, leave=False, disable=None):
        # The share of random actions falls from 100% to 5% over the first fifth of the run.
        explore = np.random.rand() < max(0.05, 1 - 5 * step / steps)
        action = np.random.randint(env.action_space.n) if explore else online.best_action(state)
        next_state, reward, terminated, truncated, _ = env.step(action)
        # Only a fall ends the rewards. When the clock runs out, the next state still has its value.
        buffer.add(state, action, reward, next_state, terminated)
        state, earned = next_state, earned + reward
        if terminated or truncated:
            returns[step], earned = earned, 0.0
            state, _ = env.reset()

        if step > WARM_UP and step % UPDATE_EVERY == 0:
            optimizer.alpha = LEARNING_RATE * (1 - step / steps)
            online.cleargrads()
            double_dqn_loss(online, target, buffer.sample(BATCH_SIZE)).backward()
            optimizer.update()
        if step % SYNC_EVERY == 0:
            target.copyparams(online)
    return returns


def play(policy, env: gymnasium.Env, episodes: int = 20) -> list[float]:
    """Returns what a policy, a function from a state to an action, earns in each episode."""
    returns = []
    for _ in range(episodes):
        (state, _), earned, over = env.reset(), 0.0, False
        while not over:
            state, reward, terminated, truncated, _ = env.step(policy(state))
            earned, over = earned + reward, terminated or truncated
        returns.append(earned)
    return returns


def plot(returns: dict[int, float], greedy: float, path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(title=TASK, xlabel="step", ylabel="return")
    axes.plot(list(returns), list(returns.values()), ".", label="an episode, while exploring")
    axes.axhline(greedy, color="C1", linestyle="--", label="the greedy mean, after training")
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("dqn", __doc__)
    parser.add_argument(
        "--steps", type=common.at_least(WARM_UP + 1), default=20_000, help="actions in training"
    )
    args = common.set_up(parser, argv)

    task = gymnasium.make(TASK)
    with TransformObservation(task, lambda state: state / STATE_SCALE, None) as env:
        model = QNetwork(*env.observation_space.shape, env.action_space.n).to_device(args.device)
        returns = train(model, env, args.steps, args.seed)
        greedy = play(model.best_action, env)
        random = play(lambda state: np.random.randint(env.action_space.n), env)
    print(
        f"greedy return {np.mean(greedy):.1f} (the worst of {len(greedy)} episodes: "
        f"{min(greedy):.0f}), random baseline {np.mean(random):.1f}"
    )
    plot(returns, np.mean(greedy), args.out / "return.png")
    print(f"wrote {args.out / 'return.png'}")


if __name__ == "__main__":
    main()
