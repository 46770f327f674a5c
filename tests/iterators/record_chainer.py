"""Writes to chainer.json what Chainer 7.8.1's SerialIterator does. Run it with Chainer."""

import json
from pathlib import Path

import numpy as np

RECORD = Path(__file__).with_name("chainer.json")
CASES = [
    (size, batch_size, repeat, shuffle)
    for size, batch_size in [(5, 2), (4, 2), (3, 7), (3, 6), (1, 1)]
    for repeat in (True, False)
    for shuffle in (True, False)
]


def observe(iterator_class, size, batch_size, repeat, shuffle):
    """The batches and attributes, with a draw from the global stream after each step."""
    np.random.seed(size)
    it = iterator_class(list(range(size)), batch_size, repeat, shuffle)
    steps = []
    for step in range(7):
        batch = it.reset() if step == 4 else next(it, None)
        place = [it.epoch, it.current_position, it.is_new_epoch]
        details = [it.epoch_detail, it.previous_epoch_detail]
        steps.append([batch, *place, *details, int(np.random.randint(10**6))])
    return steps


if __name__ == "__main__":
    from chainer.iterators import SerialIterator

    lines = [json.dumps(observe(SerialIterator, *case)) for case in CASES]
    RECORD.write_text("[\n" + ",\n".join(lines) + "\n]\n")
