import colorsys
import pickle
from collections import namedtuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nnkit import transforms as T

Image = pytest.importorskip("PIL.Image")
ImageEnhance = pytest.importorskip("PIL.ImageEnhance")

MOVING = [
    T.Resize(6),
    T.Resize((9, 12)),
    T.Resize((20, 7), "bicubic"),
    T.CenterCrop((9, 12)),
    T.RandomCrop(8, padding=2),
    T.RandomResizedCrop(8, interpolation="lanczos"),
    T.RandomFlip(vertical=True),
    T.Pad(0),
    T.Pad((1, 2), mode="reflect"),
    T.Rotate(0),
    T.RandomRotate(30),
]
EVERY = [*MOVING, T.ColorJitter(), T.ColorJitter(0.9, 0.9, 0.9, 0.5), T.Normalize(0, 2)]
sides = st.integers(5, 80)


@pytest.fixture(autouse=True)
def seed():
    np.random.seed(0)


def picture(*shape, dtype=np.float32):
    return np.random.default_rng(0).random(shape or (3, 9, 12)).astype(dtype)


def with_pillow(image, change):
    return np.stack([np.asarray(change(Image.fromarray(channel))) for channel in image])


@pytest.mark.parametrize("transform", EVERY, ids=repr)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("channels", [1, 3])
def test_what_every_transform_keeps(transform, dtype, channels):
    image = picture(9, 12, channels, dtype=dtype).transpose(2, 0, 1)
    image.flags.writeable = False
    out = transform(image)
    assert out.dtype == dtype and len(out) == channels and 0 <= out.min() <= out.max() <= 1
    assert out.flags.writeable and not np.shares_memory(out, image)
    np.random.seed(0)
    again, *rest = pickle.loads(pickle.dumps(T.Compose([transform])))((image.copy(), 7, "a"))
    assert rest == [7, "a"]
    assert_allclose(again, out, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("transform", MOVING, ids=repr)
def test_channels_move_alike(transform):
    out = transform(picture(1, 9, 12).repeat(5, axis=0))
    assert_array_equal(out, out[:1].repeat(5, axis=0))


@pytest.mark.parametrize("transform", MOVING, ids=repr)
@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float32, bool])
@pytest.mark.parametrize("channels", [(), (1,), (2,), (0,)])
def test_a_mask_moves_with_its_image(transform, dtype, channels):
    places = np.arange(1, 109, dtype=np.float32).reshape(1, 9, 12)
    mask = np.broadcast_to(places[0] % 5 * 50, (*channels, 9, 12)).astype(dtype)
    nearest = pickle.loads(pickle.dumps(transform))
    nearest.interpolation = "nearest"
    for seed in range(4):
        outs = []
        for function, item in (transform, places), (nearest, places), (transform, (places, mask)):
            np.random.seed(seed)
            outs.append(function(item))
        alone, sources, (image, moved) = outs
        assert_array_equal(image, alone)
        expected = np.broadcast_to(sources[0] % 5 * 50, (*channels, *alone.shape[1:]))
        assert_array_equal(moved, expected.astype(dtype), strict=True)
        assert not np.shares_memory(moved, mask)


def test_masks_are_found_among_labels_and_colours_leave_them_alone():
    Item = namedtuple("Item", "image label masks target")
    image, mask, labels = picture(), picture(9, 12), [np.arange(12), [1, 2], "a"]
    chain = T.Compose([T.ColorJitter(0.5), T.Rotate(180), T.Normalize(3, 2)])
    out = chain(Item(image, labels, [mask, mask], {"depth": mask, "id": 7}))
    assert out.label is labels and out.target["id"] == 7
    for moved in *out.masks, out.target["depth"], chain(((image, mask), 0))[0][1]:
        assert_array_equal(moved, mask[::-1, ::-1], strict=True)


@pytest.mark.parametrize(
    "transform, corners",
    [
        (T.Pad(1, fill=0.5), [0.5, 0]),
        (T.Pad(1, mask_fill=-1), [0, -1]),
        (T.RandomCrop((11, 14), 1, mask_fill=-1), [0, -1]),
        (T.Rotate(45, fill=0.5, mask_fill=255), [0.5, 255]),
        (T.RandomRotate((40, 50), mask_fill=-1), [0, -1]),
    ],
    ids=repr,
)
def test_a_mask_has_its_own_fill(transform, corners):
    assert [out[0, 0, 0] for out in transform((picture(), np.ones((1, 9, 12), int)))] == corners


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "lanczos"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(sides, sides, st.integers(1, 80), st.integers(1, 80))
def test_resize_matches_pillow(interpolation, height, width, new_height, new_width):
    image, method = picture(2, height, width), Image.Resampling[interpolation.upper()]
    expected = with_pillow(image, lambda p: p.resize((new_width, new_height), method))
    out = T.Resize((new_height, new_width), interpolation)(image)
    assert_allclose(out, expected.clip(image.min(), image.max()), atol=2e-6)


@pytest.mark.parametrize("size", [(3, 4), (27, 24), (7, 11)])
def test_nearest_keeps_a_masks_labels(size):
    mask = np.arange(9 * 13, dtype=np.int32).reshape(1, 9, 13)
    expected = with_pillow(mask, lambda p: p.resize(size[::-1], Image.Resampling.NEAREST))
    assert_array_equal(T.Resize(size, "nearest")(mask), expected, strict=True)


@pytest.mark.parametrize("shape, expected", [((9, 14), (6, 9)), ((20, 5), (24, 6))])
def test_an_int_is_the_shorter_side(shape, expected):
    assert T.Resize(6)(picture(3, *shape)).shape == (3, *expected)


@pytest.mark.parametrize("interpolation", ["bilinear", "nearest"])
@pytest.mark.parametrize("shape", [(9, 13), (10, 10), (200, 190)])
@pytest.mark.parametrize("degrees", [17, -100, 90, 180, 360])
def test_rotate_matches_pillow(interpolation, shape, degrees):
    image, method = picture(2, *shape), Image.Resampling[interpolation.upper()]
    expected = with_pillow(image, lambda p: p.rotate(degrees, method, fillcolor=2))
    wrong = abs(T.Rotate(degrees, interpolation, fill=2)(image) - expected) > 1e-6
    # Pillow's nearest steps in 16.16 fixed point, which moves some points across a pixel's edge.
    assert wrong.mean() <= (0.005 if interpolation == "nearest" else 0)


def test_random_rotate_draws_its_angle():
    expected = T.Rotate(np.random.RandomState(0).uniform(-30, 30))(picture())
    assert_array_equal(T.RandomRotate(30)(picture()), expected)


def test_center_crop_and_pad():
    image = picture()
    assert_array_equal(T.CenterCrop((4, 8))(image), image[:, 2:6, 2:10])
    expected = np.pad(image, [(0, 0), (1, 1), (2, 2)], constant_values=0.5)
    assert_array_equal(T.Pad((1, 2), fill=0.5)(image), expected)


def outcomes(transform, image):
    return {transform(image).tobytes() for _ in range(200)}


def test_random_crop_reaches_every_place():
    image = picture(1, 5, 6)
    padded = np.pad(image, [(0, 0), (1, 1), (1, 1)])
    windows = {padded[:, y : y + 5, x : x + 5].tobytes() for y in range(3) for x in range(4)}
    assert outcomes(T.RandomCrop(5, padding=1), image) == windows


def test_random_flip_directions():
    image = picture()
    same, mirrored, upended = (a.tobytes() for a in (image, image[..., ::-1], image[:, ::-1]))
    assert outcomes(T.RandomFlip(), image) == {same, mirrored}
    assert outcomes(T.RandomFlip(False, True), image) == {same, upended}
    assert len(outcomes(T.RandomFlip(True, True), image)) == 4


@pytest.mark.parametrize("shape, scale", [((20, 20), 0.25), ((5, 200), 1)])
def test_random_resized_crop_keeps_the_ratio(shape, scale):
    places = np.indices(shape)
    crop = T.RandomResizedCrop(40, (scale, scale), (4, 4), "nearest")
    assert np.ptp(crop(places), axis=(1, 2)).tolist() == [4, 19]


@pytest.mark.parametrize("factor", [0.4, 1.6])
@pytest.mark.parametrize(
    "setting, name",
    [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")],
)
def test_color_jitter_matches_pillow(setting, name, factor):
    pixels = (picture(9, 12, 3) * 255).astype(np.uint8)
    expected = np.asarray(getattr(ImageEnhance, name)(Image.fromarray(pixels)).enhance(factor))
    out = T.ColorJitter(**{setting: (factor, factor)})(pixels.transpose(2, 0, 1) / 255)
    assert_allclose(out.transpose(1, 2, 0) * 255, expected, atol=1.5)  # Pillow rounds twice.


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.3])
def test_hue_matches_colorsys(turn):
    image = picture().round(1)  # With ties and greys.
    image[:, 0, 0] = 0
    colors = (colorsys.rgb_to_hsv(*rgb) for rgb in image.reshape(3, -1).T.tolist())
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in colors]
    assert_allclose(T.ColorJitter(hue=(turn, turn))(image).reshape(3, -1).T, expected, atol=2e-6)


def test_normalize():
    out = T.Normalize([1, 2, 3], [1, 2, 4])(np.full((3, 1, 1), 5.0))
    assert out.ravel().tolist() == [4, 1.5, 0.5]


@pytest.mark.parametrize(
    "transform, image, error, message",
    [
        (T.RandomFlip(), picture(9, 12, 3), ValueError, r"transpose\(2, 0, 1\)"),
        (T.RandomFlip(), picture(9, 12), ValueError, r"image\[None\]"),
        (T.RandomFlip(), picture(2, 3, 9, 12), ValueError, "one image"),
        (T.RandomFlip(), picture(3, 0, 12), ValueError, "empty"),
        (T.RandomFlip(), Image.new("RGB", (5, 5)), TypeError, "PIL image"),
        (T.RandomFlip(), ("a.png", 1), TypeError, "got str"),
        (T.Resize(4), picture(dtype=np.uint8), TypeError, "uint8.*255.*nearest"),
        (T.RandomFlip(), (picture(), picture(9, 12, 1)), ValueError, r"\(9, 12, 1\).*mask must"),
        (T.RandomFlip(), (picture(), {"boxes": picture(2, 4)}), ValueError, "image alone"),
        (T.RandomFlip(), (picture(), Image.new("L", (12, 9))), ValueError, "PIL.*NumPy"),
        (T.Pad(1, mask_fill=-1), (picture(), picture() > 0), ValueError, "mask_fill.*bool"),
        (T.Resize(4), picture() * np.nan, ValueError, "NaN"),
        (T.Normalize(0, 1), picture(dtype=np.uint8), TypeError, "uint8.*255"),
        (T.Normalize([0, 0, 0], 1), picture(1, 5, 5), ValueError, "mean must be one number"),
        (T.CenterCrop(10), picture(), ValueError, r"\(9, 12\).*Resize\(10\)"),
        (T.RandomCrop(12, padding=1), picture(), ValueError, r"\(11, 14\)"),
        (T.Pad(1, fill=-1), picture(dtype=np.uint8), ValueError, "uint8 can hold"),
        (T.ColorJitter(0.1), picture() * 255, ValueError, "from 0 to 1"),
        (T.ColorJitter(0.1), picture(4, 5, 5), ValueError, "1 or 3 channels"),
    ],
)
def test_bad_images(transform, image, error, message):
    with pytest.raises(error, match=message):
        transform(image)


@pytest.mark.parametrize(
    "kind, arguments, error, message",
    [
        (T.Resize, [0], ValueError, "size must be"),
        (T.Resize, [(3, 8, 8)], ValueError, "size has 3 values"),
        (T.Resize, [8, "area"], ValueError, "interpolation must be"),
        (T.CenterCrop, [2.5], TypeError, "size must be"),
        (T.Pad, [-1], ValueError, "padding must be"),
        (T.Pad, [1, 0, "mirror"], ValueError, "mode must be"),
        (T.RandomFlip, [0.5], TypeError, "horizontal must be"),
        (T.RandomResizedCrop, [8, (0.5, 2)], ValueError, "scale must be"),
        (T.RandomResizedCrop, [8, (0.5, 1), 1], ValueError, "ratio must be"),
        (T.Rotate, [np.nan], ValueError, "degrees must be"),
        (T.RandomRotate, [-5], ValueError, "degrees must be"),
        (T.ColorJitter, [-0.1], ValueError, "brightness must be"),
        (T.ColorJitter, [0, 0, 0, 0.6], ValueError, "hue must be"),
        (T.Normalize, [0, [1, 0, 1]], ValueError, "std must be"),
    ],
)
def test_bad_settings(kind, arguments, error, message):
    with pytest.raises(error, match=f"{kind.__name__}: {message}"):
        kind(*arguments)


@pytest.mark.parametrize("transforms", [T.RandomFlip(), [T.RandomFlip], [None]])
def test_compose_wants_a_list_of_instances(transforms):
    with pytest.raises(TypeError, match="Compose takes"):
        T.Compose(transforms)
