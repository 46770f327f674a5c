"""Random shapes of a call: windows, layers, matrices and plain arrays.

Each function draws from a ``random.Random``.
"""

from typing import NamedTuple

from nnkit._kernels.cpu.algorithms import tiled
from nnkit._kernels.window import Window, output_length

# On both sides of every vector width and register tile.
CHANNELS = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 130]
LENGTHS = [0, 1, 2, 5, 6, 7, 12, 13, 16, 17, 33, 48, 64, 65, 100, 130, 300]
BATCHES = [0, *[1, 2, 3] * 4, 5]
RANKS = [*[1, 2, 2, 3] * 3, 4]

# By rank: the largest kernel, and how much longer than the window an axis may be.
_LIMITS = {1: (8, 60), 2: (5, 11), 3: (3, 4), 4: (2, 2)}


class Image(NamedTuple):
    """A batch of images under a window."""

    batch: int
    channels: int
    window: Window

    @property
    def x_shape(self):
        return self.batch, self.channels, *self.window.in_size

    @property
    def y_shape(self):
        return self.batch, self.channels, *self.window.out_size


class Layer(NamedTuple):
    """A convolution, and the value of ``config.winograd`` to run it with."""

    batch: int
    in_channels: int
    out_channels: int
    window: Window
    groups: int = 1
    bias: bool = True
    winograd: bool = True

    @property
    def x_shape(self):
        return self.batch, self.in_channels, *self.window.in_size

    @property
    def y_shape(self):
        return self.batch, self.out_channels, *self.window.out_size

    @property
    def weight_shape(self):
        return self.out_channels, self.in_channels // self.groups, *self.window.ksize

    @property
    def allows_winograd(self):
        return self.winograd and tiled(self.window) is not None


class Product(NamedTuple):
    """A matrix product. ``stack`` is () or one leading axis."""

    stack: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    bias: bool = True


def _axis(random, k, room, pooling):
    """One axis of a window, as the fields of ``Window``.

    Each axis has its own ``cover_all``, which gives every ``outsize`` of a deconvolution.
    """
    s = random.choice([1, 1, 1, 2, 2, 3, 4])
    p = random.randrange(k) if pooling else random.choice([0, 0, 1, k // 2, k - 1, k + 1])
    d = 1 if pooling else random.choice([1, 1, 1, 1, 2, 3])
    cover_all = random.choice([False, True])
    shortest = d * (k - 1) + 1 - 2 * p - (s - 1 if cover_all else 0)
    size = max(1, shortest) + random.randint(0, room)
    positions = output_length(size, k, s, p, cover_all, d)
    if pooling and (positions - 1) * s - p >= size:
        positions -= 1  # it would hold only padding
    return size, k, s, p, d, positions


def _window(random, ksize, room, pooling):
    return Window(*zip(*[_axis(random, k, room, pooling) for k in ksize]))


def _any_window(random, pooling=False):
    rank = random.choice(RANKS)
    largest, room = _LIMITS[rank]
    return _window(random, [random.randint(1, largest) for _ in range(rank)], room, pooling)


def _square_window(random, k, strides, pads):
    pad = random.choices(pads, k=2)
    size = tuple(random.randint(max(1, k - 2 * p), 18) for p in pad)
    return Window.over("test", size, k, random.choice(strides), pad)


def image(random):
    return Image(random.choice(BATCHES), random.choice(CHANNELS), _any_window(random))


def pooled_image(random):
    kind = random.choice(["any", "any", "any", "2x2", "wide"])
    if kind == "wide":  # around 256 cells, where the index of a cell stops fitting in a byte
        ksize = random.choice([(16, 16), (17, 16), (15, 21), (257,), (7, 7, 7)])
        return Image(1, random.choice([1, 3, 17]), _window(random, ksize, 3, pooling=True))
    window = _square_window(random, 2, [2], [0]) if kind == "2x2" else _any_window(random, True)
    return Image(random.choice(BATCHES), random.choice(CHANNELS), window)


def layer(random):
    kind = random.choice(["dense", "dense", "3x3", "3x3", "1x1", "grouped", "depthwise"])
    groups, channels = 1, random.choices(CHANNELS, k=2)
    if kind == "3x3":
        channels = random.choices([count for count in CHANNELS if count >= 16], k=2)
    elif kind == "grouped":
        groups = random.randint(2, 4)
        channels = random.choices([count for count in CHANNELS if count <= 33], k=2)
    elif kind == "depthwise":
        groups, channels = random.choice(CHANNELS), (1, random.choice([1, 1, 1, 2, 3]))

    if kind == "3x3" or (groups > 1 and random.random() < 0.3):
        window = _square_window(random, 3, [1], [0, 1, 1, 1, 2, 3, 4])
    elif kind == "1x1":
        window = _square_window(random, 1, [1, 1, 2], [0, 0, 0, 0, 0, 1])
    else:
        window = _any_window(random)
    inputs, outputs = (groups * count for count in channels)
    bias, winograd = random.random() < 0.5, random.random() < 0.75
    return Layer(random.choice(BATCHES), inputs, outputs, window, groups, bias, winograd)


def product(random):
    stack = random.choice(
        [*[(), (), (), (1,), (3,)] * 3, (0,), (2, 3), (3, 1, 2), (2, 2, 3), (0, 2)]
    )
    return Product(stack, *random.choices(LENGTHS, k=3), bias=random.random() < 0.5)


def activations(random):
    """(N, C, ...) with up to four more axes."""
    rank = random.choice([0, 0, 0, *RANKS])
    sizes = [random.randint(1, {1: 70, 2: 12}.get(rank, 4)) for _ in range(rank)]
    return random.choice(BATCHES), random.choice(CHANNELS), *sizes


def filled_activations(random):
    batch, *rest = activations(random)
    return max(batch, 1), *rest


def any_shape(random):
    if random.random() < 0.6:
        return activations(random)
    return tuple(random.choices(LENGTHS, k=random.choice([0, 1, 1, 2, 2])))


def rows_of_pairs(random):
    leading = [random.randint(1, 4) for _ in range(random.randint(0, 3))]
    return *leading, random.choice(LENGTHS), 2 * random.choice([0, 1, 3, 4, 8, 9, 16, 35])


def flat_images(random):
    return random.choice(BATCHES), random.choice(CHANNELS), *random.choices(range(1, 10), k=2)


def logits(random):
    if random.random() < 0.5:
        return activations(random)
    return random.choice(LENGTHS), random.choice([10, *CHANNELS])


class Sequences(NamedTuple):
    """A recurrent layer, and how many of its ``batch`` sequences reach each time step."""

    cell: str
    units: int
    batch: int
    sizes: list[int]
    reverse: bool = False

    @property
    def steps(self):
        steps = tuple((sum(self.sizes[:t]), size) for t, size in enumerate(self.sizes))
        return steps[::-1] if self.reverse else steps


def sequences(random):
    batch = random.choice([*BATCHES, 7, 13])
    sizes = [random.choice([batch, random.randint(0, batch)]) for _ in range(random.randint(1, 4))]
    cell, units = random.choice(["lstm", "gru", "tanh", "relu"]), random.choice(CHANNELS)
    return Sequences(cell, units, batch, sorted(sizes, reverse=True), random.random() < 0.5)
