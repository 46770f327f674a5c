"""Image files, folders and lists as people have them."""

import io
import os
import pickle
import re
import sys

import numpy as np
import pytest
from PIL import Image

from nnkit import datasets
from nnkit import datasets as D
from tests import pages
from tests.kernels.process import ROOT

RGB = np.random.RandomState(0).randint(0, 256, (2, 3, 3), np.uint8)
GREY = np.array([[0, 1, 255]], np.uint8)


def chw(pixels):
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def palette():
    image = Image.frombytes("P", (3, 1), bytes([2, 0, 1]))
    image.putpalette([1, 1, 1, 255, 255, 255, 0, 0, 0])
    return image


DEEP = GREY.astype(np.uint16) * 257
ALPHA = np.uint8([[[0, 255], [1, 255], [7, 0]]])
# Each of these looks like GREY.
KINDS = {
    "grey": encoded(GREY),
    "rgb": encoded(np.dstack([GREY] * 3), "BMP"),
    "palette": encoded(palette()),
    "gif": encoded(palette(), "GIF"),
    "cmyk": encoded(Image.fromarray(GREY).convert("CMYK"), "TIFF"),
    "16-bit": encoded(DEEP),
    "16-bit big-endian": encoded(DEEP.astype(">u2"), "TIFF"),
    "16-bit pgm": b"P5 3 1 65535\n" + DEEP.astype(">u2").tobytes(),
    "16-bit key": encoded(np.uint16([[0, 257, 9]]), transparency=9),
    "float": encoded(GREY / np.float32(255), "TIFF"),
    "grey alpha": encoded(ALPHA),
    "rgba": encoded(ALPHA[..., [0, 0, 0, 1]]),
    "colour key": encoded(np.uint8([[0, 1, 9]]), transparency=9),
    "palette alpha": encoded(Image.fromarray(ALPHA[..., 0]).convert("P"), transparency=7),
    "damaged tags": encoded(GREY, exif=b"nonsense"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_image_gives_the_same_array(tmp_path, kind):
    path = write(tmp_path, {"a.PNG": KINDS[kind]}) / "a.PNG"
    image, expected = D.read_image(path), np.stack([GREY] * 3)
    np.testing.assert_array_equal(image, expected / np.float32(255), strict=True)
    assert image.flags.c_contiguous and image.flags.writeable
    listed = D.ImageDataset([path], dtype=np.uint8, mode="rgb")[0]
    np.testing.assert_array_equal(listed, expected, strict=True)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [
        (1, RGB),
        (2, RGB[:, ::-1]),
        (3, RGB[::-1, ::-1]),
        (4, RGB[::-1]),
        (5, RGB.swapaxes(0, 1)),
        (6, np.rot90(RGB)),
        (7, RGB[::-1, ::-1].swapaxes(0, 1)),
        (8, np.rot90(RGB, -1)),
    ],
)
def test_a_photo_is_turned_upright(tmp_path, format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    write(tmp_path, {"a": encoded(stored, format, exif=exif, lossless=True)})
    np.testing.assert_array_equal(D.ImageDataset(["a"], tmp_path)[0], chw(RGB))


@pytest.mark.parametrize(
    ("data", "raw", "listed"),
    [
        (KINDS["grey"], GREY, GREY),
        (KINDS["palette"], np.uint8([[2, 0, 1]]), np.dstack([GREY] * 3)),
        (KINDS["16-bit big-endian"], DEEP, GREY),
        (KINDS["grey alpha"], ALPHA, ALPHA),
        (encoded(GREY > 0), np.uint8([[0, 1, 1]]), [[0, 255, 255]]),
    ],
    ids=range(5),
)
def test_raw_values_and_stored_channels(tmp_path, data, raw, listed):
    path = write(tmp_path, {"a.png": data}) / "a.png"
    np.testing.assert_array_equal(D.read_image(path, raw=True), chw(raw), strict=True)
    np.testing.assert_array_equal(D.ImageDataset([path], mode="raw")[0], chw(raw))
    np.testing.assert_array_equal(D.ImageDataset([path])[0], chw(np.float32(listed)), strict=True)


CLEAN = {"cat/1.png": encoded(RGB), "cat/2.png": encoded(GREY), "dog/1.png": encoded(RGB[::-1])}
PHOTO = encoded(np.random.RandomState(0).randint(0, 256, (64, 64, 3), np.uint8), "JPEG")


def contents(data):
    return [(image.tolist(), int(label)) for image, label in data]


def test_a_clean_folder(tmp_path):
    data = pickle.loads(pickle.dumps(D.ImageFolder(write(tmp_path, CLEAN), np.negative)))
    assert data.classes == ["cat", "dog"] and data.labels.tolist() == [0, 0, 1]
    assert data.paths == [str(tmp_path / name) for name in CLEAN]
    np.testing.assert_array_equal(data[0][0], -(chw(RGB) / np.float32(255)), strict=True)
    assert data[-1][1].dtype == np.int32


def renamed(*names):
    return dict(zip(names, CLEAN.values()))


@pytest.mark.parametrize(
    "files",
    [
        renamed("cat/1.PNG", "cat/2.Jpeg", "dog/my dog.png"),
        renamed("cat/a/b/1.png", "cat/b.png/2.png", "dog/old/1.png"),
        renamed("cat/1", "cat/2.jpg_large", "dog/é.png"),
        CLEAN | dict.fromkeys([".git/1.png", "cat/._1.png", "cat/.old/1.png"], PHOTO),
        CLEAN | dict.fromkeys(["__MACOSX/cat/1.png", "cat/@eaDir/1.png", "cat/1.png.bak"], PHOTO),
        CLEAN | dict.fromkeys(["README", "cat/Thumbs.db", "cat/1.xmp", "dog/a.mov"], b"text"),
        CLEAN | dict.fromkeys(["cat/1.CR2", "cat/2.heic"], b"the original"),
    ],
)
def test_an_untidy_folder_gives_the_clean_result(tmp_path, files):
    data = D.ImageFolder(write(tmp_path / "untidy", files))
    assert data.classes == ["cat", "dog"]
    assert contents(data) == contents(D.ImageFolder(write(tmp_path / "clean", CLEAN)))


def test_links_are_followed_and_loops_end(tmp_path):
    clean = write(tmp_path / "clean", CLEAN)
    root = write(tmp_path / "root", {"cat/1.png": CLEAN["cat/1.png"]})
    links = {"dog": clean / "dog", "cat/2.png": clean / "cat/2.png", "all": "."}
    for name, target in (links | {"cat/me": ".", "cat/up": "..", "cat/top": "../.."}).items():
        os.symlink(target, root / name)
    assert contents(D.ImageFolder(root)) == contents(D.ImageFolder(clean))
    os.symlink("gone", root / "bird")
    with pytest.raises(FileNotFoundError, match="bird is a link to gone"):
        D.ImageFolder(root)


@pytest.mark.parametrize(("name", "warning"), [("bird/a.txt", "label: bird"), ("a.jpg", r"a\.jpg")])
def test_what_is_left_out_is_named(tmp_path, name, warning):
    with pytest.warns(UserWarning, match=warning):
        data = D.ImageFolder(write(tmp_path, CLEAN | {name: b"text"}))
    assert data.classes == ["cat", "dog"] and data.labels.tolist() == [0, 0, 1]


def test_given_classes_keep_their_labels(tmp_path):
    write(tmp_path, CLEAN | {"bird/a.txt": b"", "e\u0301mu/1.jpg": PHOTO})
    data = D.ImageFolder(tmp_path, classes=["ant", "bird", "cat", "dog", "\xe9mu"])
    assert data.labels.tolist() == [2, 2, 3, 4]
    with pytest.raises(ValueError, match="has images in dog"):
        D.ImageFolder(tmp_path, classes=["cat"])


def test_a_train_can_be_a_class(tmp_path):
    write(tmp_path, dict.fromkeys(["bus/1.jpg", "train/steam/1.jpg", "toy_train/1.jpg"], PHOTO))
    assert D.ImageFolder(tmp_path).classes == ["bus", "toy_train", "train"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no image"),
        ({"1.jpg": PHOTO}, r"1\.jpg.*a folder for each class"),
        ({"train/cat/1.jpg": PHOTO, "val/cat/1.jpg": PHOTO}, "such as .*train"),
        ({"pets/cat/1.jpg": PHOTO, "pets/dog/1.jpg": PHOTO}, "such as .*pets"),
        (CLEAN | {"cat/x.HEIC": b"?"}, r"x\.HEIC.*pillow-heif"),
        (CLEAN | {"cat/x.nef": PHOTO, "dog/y.jpg": b""}, r"x\.nef.*raw.*\n.*y\.jpg.*empty"),
        (CLEAN | {"cat/x.jpg": PHOTO[:-500]}, r"x\.jpg.*truncated"),
        (CLEAN | {"cat/x.jpg": b"<html>"}, r"x\.jpg.*not an image"),
        (CLEAN | {"cat/x.jpg": encoded(RGB, "EPS")}, r"x\.jpg.*PostScript"),
        (CLEAN | {"cat/x.pgm": b"P5 99999 99999 255\n"}, r"x\.pgm.*bomb"),
        (CLEAN | {"cat/x.tif": encoded(np.float32(GREY), "TIFF")}, r"x\.tif.*255\.0.*raw=True"),
    ],
)
def test_a_folder_that_cannot_work_is_explained(tmp_path, monkeypatch, files, message):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ValueError, match=message):
        list(D.ImageFolder(write(tmp_path, files)))


LIST = "my cats/tom 1.png 0\ncafé.png 12\n#3.png -1\n"
LISTED = dict(zip(["my cats/tom 1.png", "café.png", "#3.png"], CLEAN.values()))


def separated(form):
    return re.sub(r"(.*) (\S+)\n", form, LIST)


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        LIST.rstrip(),
        *(LIST.encode(name) for name in ["utf-8-sig", "utf-16", "utf-32", "cp1252"]),
        *(LIST.replace("\n", end) for end in ["\r\n", "\r", " \n\n\t\n", "\n\ufeff", ",,\n,,\n"]),
        *(separated(rf"\1{gap}\2\n") for gap in ["\t", "   ", ",", "; ", "\xa0"]),
        separated(r'"\1","\2"\n'),
        separated(r"  \1 \2.0\n"),
        "sep=,\n" + separated(r"\1,\2.000e+00\n"),
        LIST.replace("/", "\\"),
        "# made in 2020\nfile_name,label\n" + LIST + "#old.png 3\n",
    ],
)
def test_an_untidy_list_gives_the_clean_result(tmp_path, text):
    write(tmp_path, LISTED | {"list": text if isinstance(text, bytes) else text.encode()})
    data = D.LabeledImageDataset(tmp_path / "list", tmp_path)
    expected = [(chw(RGB), 0), (chw(GREY), 12), (chw(RGB[::-1]), -1)]
    assert contents(data) == [(image.tolist(), label) for image, label in expected]
    assert [part.dtype for part in data[0]] == [np.float32, np.int32]


def test_a_list_without_labels(tmp_path):
    write(tmp_path, LISTED | {"list": "\ufeffmy cats/tom 1.png\r\n\r\ncafé.png ".encode()})
    assert [len(image) for image in D.ImageDataset(str(tmp_path / "list"), tmp_path)] == [3, 1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "lists no image"),
        (b"a.png 0\n\nb.png\n", "Line 3"),
        (b"image.png cat\nb.png 1", "Line 1.*whole number"),
        (b"a.png 0.5", "whole number"),
        (b"a.png 0,5", "whole number"),
        (b"a.png 1 2", "several columns"),
        (b"a.png 99999999999", "does not fit int32"),
        (b"\x83\x4c.png 1", "UTF-8"),
        (b"\xff\xfea\0b", "UTF-16"),
        (b"a" * 5000, "lists no image"),
        (PHOTO, "binary"),
    ],
    ids=range(11),
)
def test_a_bad_list_is_explained(tmp_path, data, message):
    with pytest.raises(ValueError, match=message):
        D.LabeledImageDataset(write(tmp_path, {"list": data}) / "list", tmp_path)


def test_the_manual_runs(tmp_path, monkeypatch):
    for part in "train", "val":
        write(tmp_path / "photos" / part, CLEAN)
    write(tmp_path, {"labels.txt": b"cat/1.png 0\ndog/1.png 1\n"})
    os.symlink(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = pages.run(pages.blocks_of("docs/data.md"))
    assert names["x"].shape == (8, 1, 28, 28) and len(names["listed"]) == 2


@pytest.mark.parametrize("label", [1.7, [0.2, 0.8], np.nan, np.int64(2**40)])
def test_a_label_is_never_rounded(label):
    with pytest.raises(ValueError, match=r"a\.png.*does not fit int32.*label_dtype"):
        datasets.LabeledImageDataset([("a.png", label)])
