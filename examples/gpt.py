"""Trains a small GPT from scratch to predict the next character of a text, and lets it write."""

import math
from pathlib import Path

import common
import numpy as np
from tqdm import trange

import nnkit
import nnkit.functions as F
import nnkit.links as L

CONTEXT = 64  # characters that the model sees
BATCH_SIZE, LEARNING_RATE = 16, 0.005
MIN_LENGTH = 20 * CONTEXT  # a tenth is held out


class Block(nnkit.Chain):
    def __init__(self, width: int) -> None:
        super().__init__()
        with self.init_scope():
            self.norm1, self.norm2 = L.RMSNormalization(width), L.RMSNormalization(width)
            self.attention = L.MultiHeadAttention(width, n_heads=4, rotary_base=10000)
            self.up = L.Linear(width, 4 * width, last_axis=True)
            self.down = L.Linear(4 * width, width, last_axis=True)

    def forward(self, h: nnkit.Variable, cache: L.KeyValueCache | None) -> nnkit.Variable:
        h = h + self.attention(self.norm1(h), causal=True, cache=cache)
        return h + self.down(F.gelu(self.up(self.norm2(h))))


class GPT(nnkit.Chain):
    def __init__(self, alphabet_size: int, width: int, depth: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(alphabet_size, width)
            self.blocks = nnkit.ChainList(*(Block(width) for _ in range(depth)))
            self.norm = L.RMSNormalization(width)
            self.scores = L.Linear(width, alphabet_size, last_axis=True)

    def forward(self, ids: np.ndarray, caches: list | None = None) -> nnkit.Variable:
        """Scores the character after each one: (N, T) -> (N, T, alphabet_size)."""
        h = self.embed(self.device.send(ids))
        for i, block in enumerate(self.blocks):
            h = block(h, caches[i] if caches else None)
        return self.scores(self.norm(h))


def bits_per_character(model: GPT, ids: np.ndarray, count: int) -> nnkit.Variable:
    """Returns the mean surprise in ``count`` random windows of a text."""
    windows = ids[np.random.randint(len(ids) - CONTEXT, size=(count, 1)) + np.arange(CONTEXT + 1)]
    scores, following = model(windows[:, :-1]), model.device.send(windows[:, 1:])
    return F.softmax_cross_entropy(scores.swapaxes(1, 2), following) / math.log(2)


def write(model: GPT, ids: list[int], length: int) -> list[int]:
    """Draws one character after another. With caches, each passes through the model once."""
    caches: list[L.KeyValueCache] = []
    for _ in range(length):
        unseen = ids[-1:]
        if not caches or caches[0].steps == CONTEXT:  # it has never seen a longer text
            caches, unseen = [L.KeyValueCache() for _ in model.blocks], ids[-CONTEXT // 2 :]
        scores = nnkit.cuda.to_cpu(model(np.array([unseen]), caches).array)[0, -1]
        # The largest score after Gumbel noise is a draw from the softmax. Less noise is tamer.
        ids = [*ids, int(np.argmax(scores + 0.7 * np.random.gumbel(size=len(scores))))]
    return ids


def main(argv: list[str] | None = None) -> None:
    parser = common.new_parser("gpt", __doc__)
    parser.add_argument(
        "--text", type=Path, metavar="FILE", help="a UTF-8 file (default: Python's reference)"
    )
    parser.add_argument("--steps", type=common.at_least(1), default=1000, help="updates")
    parser.add_argument("--width", type=int, choices=[32, 64, 128, 256, 512], default=128)
    parser.add_argument("--depth", type=common.at_least(1), default=3, help="blocks")
    args = common.set_up(parser, argv)
    with common.usage_errors(parser):
        text = common.read_text(args.text, MIN_LENGTH) if args.text else common.python_reference()
    alphabet, ids = np.unique(np.array(list(text)), return_inverse=True)
    training, held_out = np.split(ids, [len(ids) * 9 // 10])

    model = GPT(len(alphabet), args.width, args.depth).to_device(args.device)
    optimizer = nnkit.optimizers.AdamW(beta2=0.95, weight_decay=0.1).setup(model)
    optimizer.add_group(nnkit.optimizers.norms_and_biases, weight_decay=0)
    optimizer.add_hook(nnkit.optimizer_hooks.GradientClipping(1.0))
    for step in (progress := trange(args.steps, leave=False, disable=None)):
        optimizer.lr = LEARNING_RATE * min((step + 1) / 30, 1 - step / args.steps)
        model.cleargrads()
        loss = bits_per_character(model, training, BATCH_SIZE)
        loss.backward()
        optimizer.update()
        progress.set_postfix_str(f"{loss:.2f} bits", refresh=False)

    with nnkit.no_backprop_mode():
        print("".join(alphabet[write(model, ids[:8].tolist(), 300)]))
        print(f"\nheld-out bits per character {bits_per_character(model, held_out, 256):.2f}")
    nnkit.serializers.save_npz(args.out / "gpt.npz", model)
    print(f"wrote {args.out / 'gpt.npz'}")


if __name__ == "__main__":
    main()
