"""Strategies for the shapes of a call: windows, layers, matrices and plain arrays."""

from typing import NamedTuple

from hypothesis import strategies as st

from nnkit._kernels.window import Window, output_length

# On both sides of every vector width and register tile.
channel_counts = st.sampled_from(
    [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 130]
)
batch_sizes = st.sampled_from([1, 2, 3, 1, 2, 3, 5, 0])
ranks = st.sampled_from([2, 1, 3, 2, 1, 3, 2, 2, 4])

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
        window = self.window
        return self.winograd and window.ksize == (3, 3) and window.stride == window.dilate == (1, 1)


class Product(NamedTuple):
    """A matrix product. ``stack`` is () or one leading axis."""

    stack: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    bias: bool = True


@st.composite
def _axis(draw, ksizes, room, pooling):
    """One axis of a window, as the fields of ``Window``."""
    k = draw(ksizes)
    s = draw(st.sampled_from([1, 2, 1, 2, 3, 4]))
    p = draw(st.integers(0, k - 1) if pooling else st.sampled_from([0, 1, k // 2, k - 1, k + 1]))
    d = 1 if pooling else draw(st.sampled_from([1, 1, 1, 2, 3]))
    cover_all = draw(st.booleans())
    shortest = d * (k - 1) + 1 - 2 * p - (s - 1 if cover_all and not pooling else 0)
    size = max(1, shortest) + draw(st.integers(0, room))
    positions = output_length(size, k, s, p, cover_all, d)
    if pooling and (positions - 1) * s - p >= size:
        positions -= 1  # it would hold only padding
    return size, k, s, p, d, positions


def _window(axes):
    return Window(*zip(*axes))


@st.composite
def windows(draw, pooling=False):
    """``cover_all`` is drawn for each axis, which gives every ``outsize`` of a deconvolution."""
    rank = draw(ranks)
    largest, room = _LIMITS[rank]
    return _window([draw(_axis(st.integers(1, largest), room, pooling)) for _ in range(rank)])


def _plain_windows(ksize, strides, pads, shortest):
    sizes = st.tuples(*[st.integers(shortest, 18)] * 2)
    return st.builds(Window.over, st.just("test"), sizes, st.just(ksize), strides, pads)


_any_pad = st.tuples(*[st.sampled_from([1, 0, 1, 2, 3, 4])] * 2)
_three_by_three = _plain_windows(3, st.just(1), _any_pad, 3)
_one_by_one = _plain_windows(1, st.sampled_from([1, 1, 2]), st.sampled_from([0, 0, 0, 1]), 1)
_two_by_two = _plain_windows(2, st.just(2), st.just(0), 2)
# Around 256 cells, where the index of a cell stops fitting in a byte.
_wide_pools = st.tuples(*[_axis(st.sampled_from([17, 16, 15, 20]), 3, True)] * 2).map(_window)

images = st.builds(Image, batch_sizes, channel_counts, windows())
pooled_images = st.one_of(
    st.builds(Image, batch_sizes, channel_counts, windows(pooling=True)),
    st.builds(Image, batch_sizes, channel_counts, windows(pooling=True) | _two_by_two),
    st.builds(Image, st.just(1), st.sampled_from([1, 3, 17]), _wide_pools),
)


@st.composite
def layers(draw):
    kind = draw(st.sampled_from(["dense", "3x3", "grouped", "depthwise", "1x1", "dense", "3x3"]))
    window = draw({"3x3": _three_by_three, "1x1": _one_by_one}.get(kind, windows()))
    groups, inputs, outputs = 1, channel_counts, channel_counts
    if kind == "3x3":
        inputs = outputs = channel_counts.filter(lambda count: count >= 16)
    elif kind == "grouped":
        groups = draw(st.integers(2, 4))
        inputs = outputs = channel_counts.filter(lambda count: count <= 33)
    elif kind == "depthwise":
        groups, inputs, outputs = draw(channel_counts), st.just(1), st.sampled_from([1, 1, 2, 3])
    if groups > 1 and draw(st.booleans()):
        window = draw(_three_by_three)
    return Layer(
        draw(batch_sizes),
        groups * draw(inputs),
        groups * draw(outputs),
        window,
        groups,
        bias=draw(st.booleans()),
        winograd=draw(st.sampled_from([True, True, False])),
    )


_lengths = st.sampled_from([1, 2, 5, 6, 7, 12, 13, 16, 17, 33, 48, 64, 65, 100, 130, 300, 0])
products = st.builds(
    Product, st.sampled_from([(), (), (1,), (3,), (0,)]), *[_lengths] * 3, st.booleans()
)


@st.composite
def activation_shapes(draw, batches=batch_sizes):
    """(N, C, ...) with up to four more axes."""
    rank = draw(st.sampled_from([2, 0, 1, 2, 3, 4]))
    sizes = st.integers(1, {1: 70, 2: 12}.get(rank, 4))
    return draw(batches), draw(channel_counts), *draw(st.tuples(*[sizes] * rank))


any_shapes = st.one_of(
    activation_shapes(), st.lists(_lengths, max_size=2).map(tuple), st.just(()) | st.just((1025,))
)
logit_shapes = st.tuples(_lengths, channel_counts | st.just(10))
