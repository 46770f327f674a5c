"""Images of every depth, read raw and as shades."""

import struct
import sys
import zlib

import imagecodecs
import numpy as np
import pytest

from nnkit import datasets as D
from tests.datasets.test_images import chw, write

GREY = np.uint8([[0, 1, 3, 2], [3, 0, 0, 1]])
DEEP = np.uint16([[0, 1, 258, 4095], [7, 4000, 300, 2]])
COLOUR = np.dstack([DEEP, DEEP[::-1] * 16, 65535 - DEEP])
ALPHA = np.dstack([COLOUR, COLOUR[..., 1]])


def packed(pixels, bits, order=">"):
    """Returns the bytes of each row."""
    rows = pixels.reshape(len(pixels), -1)
    if bits % 8 == 0:
        return [row.astype(row.dtype.newbyteorder(order)).tobytes() for row in rows]
    digits = rows[..., None] >> np.arange(bits)[::-1] & 1
    return [np.packbits(row).tobytes() for row in digits]


def png(pixels, bits, key=None):
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[len(chw(pixels))]
    chunks = [
        b"IHDR" + struct.pack(">2I5B", *pixels.shape[1::-1], bits, kind, 0, 0, 0),
        *([] if key is None else [b"tRNS" + np.array(key, ">u2").tobytes()]),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in packed(pixels, bits))),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


def tiff(pixels, bits, photometric=1, order="<", deflate=False, more=None):
    data = b"".join(packed(pixels, bits, order))
    data = zlib.compress(data) if deflate else data
    tags = {256: pixels.shape[1], 257: len(pixels), 258: bits, 259: 8 if deflate else 1}
    tags |= {262: photometric, 273: 8, 277: len(chw(pixels)), 279: len(data)}
    tags |= {339: "uif".index(pixels.dtype.kind) + 1} | (more or {})
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, tags[tag], 0) for tag in sorted(tags)]
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return head + data + struct.pack(f"{order}H", len(tags)) + b"".join(entries) + bytes(4)


def netpbm(pixels, top):
    head = b"P%d 4 2 %d\n" % (5 if pixels.ndim == 2 else 6, top)
    return head + b"".join(packed(pixels, 8 * pixels.itemsize))


def on_white(pixels):
    return 1 + (pixels[..., :-1] / 65535 - 1) * (pixels[..., -1:] / 65535)


def jpeg2000(pixels, bits):
    return imagecodecs.jpeg2k_encode(pixels, level=0, bitspersample=bits)


SIGNED, FLOATS = DEEP.astype(np.int16) - 5, np.float32(GREY / 4)
# The file, its stored values, and its shades unless they are out of range.
CASES = {
    "pbm": (b"P4 4 2\n" + b"".join(packed(GREY % 2, 1)), GREY % 2, 1 - GREY % 2),
    "pgm of 3": (netpbm(GREY, 3), GREY, GREY / 3),
    "plain pgm": (b"P2 4 2 5 0 1 3 2 3 0 0 1", GREY, GREY / 5),
    "pgm of 4095": (netpbm(DEEP, 4095), DEEP, DEEP / 4095),
    "16-bit pgm": (netpbm(DEEP, 65535), DEEP, DEEP / 65535),
    "16-bit ppm": (netpbm(COLOUR, 65535), COLOUR, COLOUR / 65535),
    "2-bit png": (png(GREY, 2), GREY, GREY / 3),
    "4-bit png": (png(GREY, 4), GREY, GREY / 15),
    "4-bit key": (png(GREY, 4, key=3), GREY, np.where(GREY == 3, 1, GREY / 15)),
    "16-bit colour png": (png(COLOUR, 16), COLOUR, COLOUR / 65535),
    "16-bit colour key": (
        png(COLOUR, 16, key=COLOUR[0, 1]),
        COLOUR,
        np.where(DEEP[..., None] == 1, 1, COLOUR / 65535),
    ),
    "16-bit rgba png": (png(ALPHA, 16), ALPHA, on_white(ALPHA)),
    "16-bit grey alpha": (png(COLOUR[..., :2], 16), COLOUR[..., :2], on_white(COLOUR[..., :2])),
    "12-bit tiff": (tiff(DEEP, 12), DEEP, DEEP / 4095),
    "16-bit colour tiff": (tiff(COLOUR, 16, 2), COLOUR, COLOUR / 65535),
    "turned tiff": (tiff(np.rot90(COLOUR), 16, 2, more={274: 6}), COLOUR, COLOUR / 65535),
    "turned grey tiff": (tiff(DEEP[::-1], 16, more={274: 4}), DEEP, DEEP / 65535),
    "fourth band": (tiff(ALPHA, 16, 2, more={338: 0}), ALPHA, COLOUR / 65535),
    "1-bit negative": (tiff(GREY % 2, 1, 0), GREY % 2, 1 - GREY % 2),
    "4-bit negative": (tiff(GREY, 4, 0), GREY, 1 - GREY / 15),
    "8-bit negative": (tiff(GREY, 8, 0), GREY, 1 - GREY / 255),
    "16-bit negative": (tiff(DEEP, 16, 0), DEEP, 1 - DEEP / 65535),
    "float negative": (tiff(FLOATS, 32, 0), FLOATS, 1 - FLOATS),
    "int8": (tiff(GREY.view(np.int8) - 2, 8), GREY.view(np.int8) - 2, None),
    "int16": (tiff(SIGNED, 16), SIGNED, None),
    "uint32": (tiff(np.uint32(DEEP) << 20, 32), np.uint32(DEEP) << 20, None),
    "big-endian int16": (tiff(SIGNED, 16, order=">", deflate=True), SIGNED, None),
    "big-endian float": (tiff(FLOATS, 32, order=">", deflate=True), FLOATS, FLOATS),
    "12-bit jpeg 2000": (jpeg2000(DEEP, 12), DEEP, DEEP / 4095),
    "16-bit colour jpeg 2000": (jpeg2000(COLOUR, 16), COLOUR, COLOUR / 65535),
}


@pytest.mark.parametrize("name", CASES)
def test_raw_is_what_is_stored_and_white_is_one(tmp_path, name):
    data, stored, shades = CASES[name]
    path = write(tmp_path, {"a": data}) / "a"
    np.testing.assert_array_equal(D.read_image(path, raw=True), chw(stored), strict=True)
    if shades is not None:
        expected = np.broadcast_to(chw(shades), (3, 2, 4))
        np.testing.assert_allclose(D.read_image(path), expected, atol=2e-7)
        np.testing.assert_allclose(D.ImageDataset([path], mode="rgb")[0] / 255, expected, atol=2e-7)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CASES["16-bit colour png"][0], "more than 8 bits.*pip install imagecodecs"),
        (CASES["16-bit ppm"][0], "more than 8 bits.*pip install netpbmfile"),
        (tiff(DEEP, 16, 0, ">"), "zero as white.*tifffile"),
        (tiff(ALPHA, 16, 5), "CMYK.*convert"),
    ],
    ids=range(4),
)
def test_values_that_cannot_be_had_are_refused(tmp_path, monkeypatch, data, message):
    for package in "imagecodecs", "netpbmfile":
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ValueError, match=rf"a\.tif.*{message}"):
        D.read_image(write(tmp_path, {"a.tif": data}) / "a.tif", raw=True)


def test_a_raw_value_is_never_wrapped(tmp_path):
    write(tmp_path, {"deep": png(DEEP, 16), "low": png(np.uint16(GREY), 16)})
    masks = D.ImageDataset(["deep", "low"], tmp_path, np.uint8, mode="raw")
    np.testing.assert_array_equal(masks[1], chw(GREY), strict=True)
    with pytest.raises(ValueError, match=r"uint8 cannot hold.*np\.uint16"):
        masks[0]
