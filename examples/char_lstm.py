"""Trains an LSTM to predict the next character of a text, and lets it write.

A text is too long to backpropagate through. So the state runs on from one window of characters
to the next, while the gradient stops at the window's start: truncated backpropagation.
"""

import math
from pathlib import Path

import common
import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import nnkit
import nnkit.functions as F
import nnkit.links as L

STREAMS = 32  # places in the text that are read side by side, as one batch
WINDOW = 32  # characters that a gradient flows back through
LEARNING_RATE = 0.01
MIN_LENGTH = 20 * STREAMS  # a tenth is held out, and each stream needs two characters


class CharLSTM(nnkit.Chain):
    def __init__(self, alphabet_size: int, units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(alphabet_size, 32)
            self.lstm = L.LSTM(32, units)  # keeps its state from call to call
            self.scores = L.Linear(units, alphabet_size)

    def forward(self, ids: np.ndarray) -> nnkit.Variable:
        """Reads a character of each stream, (N,), and scores the next, (N, alphabet_size)."""
        return self.scores(self.lstm(self.embed(self.device.send(ids))))


def as_streams(ids: np.ndarray) -> np.ndarray:
    """Cuts a text into equal pieces, one to a column: (time, STREAMS)."""
    return ids[: len(ids) // STREAMS * STREAMS].reshape(STREAMS, -1).T


def bits_per_character(model: CharLSTM, streams: np.ndarray) -> nnkit.Variable:
    """Returns the mean surprise at each row of streams, given the rows before it."""
    targets = model.device.send(streams[1:])
    losses = [F.softmax_cross_entropy(model(ids), t) for ids, t in zip(streams, targets)]
    return F.mean(F.stack(losses)) / math.log(2)


def unigram_bits(training: np.ndarray, held_out: np.ndarray, alphabet_size: int) -> float:
    """The same measure for a model that knows only how common each character is."""
    counts = np.bincount(training.ravel(), minlength=alphabet_size) + 1
    return float(-np.log2(counts / counts.sum())[held_out[1:]].mean())


def fresh(model: CharLSTM) -> CharLSTM:
    """Returns a model with the same weights and no state, so that training keeps its own."""
    twin = model.copy()
    twin.lstm.reset_state()
    return twin


def write(model: CharLSTM, alphabet: np.ndarray, first: int, length: int = 200) -> str:
    """Draws one character after another, and feeds each back in."""
    ids = [first]
    for _ in range(length):
        scores = nnkit.cuda.to_cpu(model(np.array(ids[-1:])).array)[0]
        # The largest score after Gumbel noise is a draw from the softmax. Less noise is tamer.
        ids.append(np.argmax(scores + 0.7 * np.random.gumbel(size=len(scores))))
    return "".join(alphabet[ids])


def plot(losses: list[float], held_out: dict[int, float], baseline: float, path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.add_subplot(xlabel="update", ylabel="bits per character")
    axes.plot(range(1, len(losses) + 1), losses, linewidth=0.5, label="training")
    axes.plot(list(held_out), list(held_out.values()), "o-", label="held out")
    axes.axhline(baseline, color="gray", linestyle="--", label="unigram baseline")
    axes.legend()
    figure.savefig(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("char_lstm", __doc__)
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="a UTF-8 file (default: Python's reference)"
    )
    parser.add_argument(
        "--steps", type=common.at_least(1), default=500, help="updates, one for each window"
    )
    parser.add_argument(
        "--units", type=common.at_least(1), default=128, help="the size of the LSTM's state"
    )
    args = common.set_up(parser, argv)
    with common.usage_errors(parser):
        text = common.read_text(args.text, MIN_LENGTH) if args.text else common.python_reference()

    alphabet, ids = np.unique(np.array(list(text)), return_inverse=True)
    training, held_out = map(as_streams, np.split(ids, [len(ids) * 9 // 10]))
    starts = range(0, len(training) - 1, WINDOW)

    model = CharLSTM(len(alphabet), args.units).to_device(args.device)
    optimizer = nnkit.optimizers.Adam().setup(model)
    optimizer.add_hook(nnkit.optimizer_hooks.GradientClipping(1.0))
    losses, held_out_bits = [], {}
    for step in (progress := trange(1, args.steps + 1, leave=False, disable=None)):
        start = starts[(step - 1) % len(starts)]
        if start == 0:
            model.lstm.reset_state()
        optimizer.alpha = LEARNING_RATE * (1 - (step - 1) / args.steps)

        model.cleargrads()
        loss = bits_per_character(model, training[start : start + WINDOW + 1])
        loss.backward()
        loss.unchain_backward()  # the truncation: the state keeps its value and loses its history
        optimizer.update()
        losses.append(float(loss.array))

        if step % 125 == 0 or step == args.steps:
            with nnkit.no_backprop_mode():
                held_out_bits[step] = float(bits_per_character(fresh(model), held_out).array)
                sample = write(fresh(model), alphabet, first=ids[0])
            progress.write(f"--- update {step}: {held_out_bits[step]:.2f} bits\n{sample}\n")

    baseline = unigram_bits(training, held_out, len(alphabet))
    print(f"held-out bits per character {held_out_bits[step]:.2f}, unigram baseline {baseline:.2f}")
    plot(losses, held_out_bits, baseline, args.out / "loss.png")
    print(f"wrote {args.out / 'loss.png'}")


if __name__ == "__main__":
    main()
