"""The values that an image file stores, where Pillow would give others.

Pillow prepares an image for the screen. What it stretches or inverts is turned back, which is
exact. What it would cut to 8 bits, garble or leave out, another library decodes.
"""

import re
from typing import Any, BinaryIO

import numpy as np

from nnkit._base.optional import require

# TIFF tags
_BITS, _PHOTOMETRIC, _SAMPLES, _PLANAR, _EXTRA_SAMPLES, _FORMAT = 258, 262, 277, 284, 338, 339
# Pillow's names for grey that it stretches from 2 or 4 bits, or inverts.
_CHANGED_GREY = re.compile(r"[1L];(?P<bits>[24])?(?P<inverted>I)?R?")
# JPEG 2000's SIZ marker, up to the byte that has the sign and the depth of the first channel.
_JPEG2000_DEPTH = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.S)
_CODECS = {"PNG": "png", "TIFF": "tiff", "JPEG2000": "jpeg2k", "AVIF": "avif"}


class Samples:
    """Describes an image that Pillow has opened and not yet loaded.

    Attributes:
        top: The stored value of full intensity.
        is_negative: Whether that is black.
        is_premultiplied: Whether the colours have been multiplied by alpha.
        misread: Names the kind of image, if Pillow would get its values wrong.
    """

    def __init__(self, image: Any, file: BinaryIO) -> None:
        self._image, self._file = image, file
        self._tags: Any = image.tag_v2 if image.format == "TIFF" else {}
        tile: Any = image.tile[0] if image.tile else ("", 0, 0, None)
        self._decoder, arguments = tile[0], tile[3]
        self._arguments = arguments if isinstance(arguments, tuple) else (arguments,)
        self._layout = str(self._arguments[0])
        self._grey = _CHANGED_GREY.fullmatch(self._layout)
        self._pillows_top = {"1": 1, "F": 1, "I": 65535}.get(image.mode[0], 255)
        self._bits, self._is_signed = self._depth()
        self.top = self._top()
        self.is_negative = self._tags.get(_PHOTOMETRIC) == 0
        self.is_premultiplied = 1 in self._tags.get(_EXTRA_SAMPLES, ())
        self.misread = self._misread()

    def read(self) -> np.ndarray:
        """Returns the stored values as (H, W, C)."""
        has_more_channels = self._tags.get(_SAMPLES, 1) > len(self._image.getbands())
        if self.misread:
            pixels = self._decoded_elsewhere(self.misread)
        elif has_more_channels or self.is_premultiplied:
            pixels = self._decoded_elsewhere("a TIFF with extra channels")
        elif self._image.format == "AVIF":  # Pillow does not tell its depth
            pixels = self._decoded_elsewhere("reading AVIF raw", index=0)
        else:
            pixels = self._decoded_by_pillow()
        return np.atleast_3d(pixels)

    def _depth(self) -> tuple[int, bool]:
        """Returns the bits of a stored value, or 0 if Pillow's mode tells, and if it is signed."""
        if self._tags:
            return self._tags.get(_BITS, (1,))[0], self._tags.get(_FORMAT, (1,))[0] == 2
        if self._image.format == "JPEG2000" and (found := _JPEG2000_DEPTH.search(self._bytes())):
            return ord(found[1]) % 128 + 1, ord(found[1]) >= 128
        if self._grey and self._grey["bits"]:
            return int(self._grey["bits"]), False
        return 16 if self._image.format == "PNG" and ";16" in self._layout else 0, False

    def _top(self) -> int:
        if self._decoder in ("ppm", "ppm_plain") and self._image.mode != "1":
            return self._arguments[-1]
        is_narrow = 0 < self._bits <= 16 and self._image.mode[0] not in "PF"
        return 2**self._bits - 1 if is_narrow else self._pillows_top

    def _misread(self) -> str | None:
        mode = self._image.mode
        if self.top > self._pillows_top:
            return "colour of more than 8 bits"
        is_odd = self._is_signed or (self.top < 255 and mode != "L")
        if self._image.format == "JPEG2000" and is_odd:
            return "JPEG 2000 of this depth"
        if self._decoder == "libtiff" and mode in ("I", "F") and self._tags.prefix == b"MM":
            return "a compressed big-endian TIFF of this type"
        if mode == "LA" and self._tags.get(_PLANAR) == 2:
            return "a TIFF with a plane of alpha"
        return None

    def _bytes(self) -> bytes:
        self._file.seek(0)
        return self._file.read()

    def _decoded_elsewhere(self, cause: str, **options: Any) -> np.ndarray:
        image = self._image
        if image.format == "PPM":
            self._file.seek(0)
            return require("netpbmfile", cause).imread(self._file)
        if image.mode == "CMYK":
            raise ValueError("the stored values of this kind of CMYK cannot be read")
        decode = getattr(require("imagecodecs", cause), f"{_CODECS[image.format]}_decode")
        pixels = decode(self._bytes(), **options)
        if image.format == "PNG" and image.mode == "RGB":
            return pixels[..., :3]  # a colour key has become alpha
        is_planar = self._tags.get(_PLANAR) == 2 and pixels.ndim == 3
        return np.moveaxis(pixels, 0, -1) if is_planar else pixels

    def _decoded_by_pillow(self) -> np.ndarray:
        image = self._image
        is_packed = self._pillows_top == 255 and re.search(";1[56]", self._layout)
        if is_packed or self._decoder == "SGI16" or image.info.get("bit_depth", 8) > 8:
            raise ValueError(f"Pillow changes the values of a {image.format} file of this depth")
        image.load()  # asarray would hide some of its errors
        pixels = np.asarray(image)
        if image.mode == "1":
            pixels = np.where(pixels, np.uint8(1), np.uint8(0))
        elif image.format == "JPEG2000":
            pixels = pixels // ((self._pillows_top + 1) // (self.top + 1))
        elif self.top < self._pillows_top and (self._grey or image.format == "PPM"):
            pixels = np.rint(pixels * (self.top / self._pillows_top)).astype(pixels.dtype)
        if self._grey and self._grey["inverted"]:
            pixels = self.top - pixels
        # Pillow has no signed bytes, and holds most wider integers as int32.
        if image.format == "PPM" and image.mode == "I":
            return pixels.astype(np.uint16)
        if pixels.dtype.kind in "iu" and self._bits in (8, 16, 32):
            return pixels.astype(f"{'i' if self._is_signed else 'u'}{self._bits // 8}", copy=False)
        return pixels
