"""Decodes image files into arrays, with Pillow."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit._files import PathLike
from nnkit._optional import require

PILLOW_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".bmp", ".dib", ".webp"}
    | {".tif", ".tiff", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".jp2", ".j2k", ".jpx", ".tga"}
    | {".pcx", ".qoi", ".psd"}
)
HEIF_SUFFIXES = frozenset({".heic", ".heif", ".hif"})
# Pillow reads these only in some builds, or with a plugin.
PLUGIN_SUFFIXES = HEIF_SUFFIXES | {".avif", ".jxl", ".jxr", ".exr", ".hdr", ".dcm", ".svg"}
# Pillow would take many of these for TIFF files, and return their thumbnails.
CAMERA_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"}
)
IMAGE_SUFFIXES = PILLOW_SUFFIXES | PLUGIN_SUFFIXES | CAMERA_SUFFIXES

_ORIENTATION = 0x0112  # the EXIF tag
_UPRIGHT = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}


def read_image(path: PathLike, *, raw: bool = False) -> np.ndarray:
    """Returns an image as ``ImageFolder`` does: float32 RGB from 0 to 1, of shape (3, H, W).

    It is turned upright by its EXIF tag, and what is transparent becomes white.

    Args:
        path: The file. Of an animation, the first frame is read.
        raw: Returns the stored values instead, in their own dtype and with their own channels,
            (C, H, W). A segmentation mask so gives its class numbers, not its palette's colours.
    """
    return decode(path, "raw") if raw else decode(path, "rgb", np.float32, 1)


def decode(path: PathLike, mode: str | None, dtype: Any = None, scale: int = 255) -> np.ndarray:
    """Returns an image in CHW. ``mode`` is as in ``ImageDataset``; white becomes ``scale``."""
    pillow = require("PIL.Image", "Reading images")
    if advice := why_unsupported(suffix_of(path)):
        raise ValueError(f"Cannot read the image {path}: {advice}.")
    with open(path, "rb") as file:
        try:
            image = _upright(pillow, _load(pillow, file))
            if mode == "raw":
                return _stored(image, dtype)
            pixels, white = _shades(pillow, image, to_rgb=mode == "rgb")
        except MemoryError:
            raise
        except Exception as error:  # Pillow's decoders raise all kinds
            unknown = isinstance(error, pillow.UnidentifiedImageError)
            reason = "it is damaged, or not an image that Pillow knows" if unknown else error
            raise ValueError(
                f"Cannot read the image {path}: {reason}. Replace, convert or remove it."
            ) from error
    pixels = _channels_first(pixels)
    if mode == "rgb" and len(pixels) == 1:
        pixels = pixels.repeat(3, axis=0)
    if white != scale:
        pixels = np.divide(pixels, white / scale, dtype=np.float32, order="C")
        pixels = pixels if np.dtype(dtype).kind == "f" else pixels.round()
    return np.require(pixels, dtype, ["C", "W"])


def suffix_of(path: PathLike) -> str:
    return os.path.splitext(path)[1].lower().rstrip()


def why_unsupported(suffix: str) -> str | None:
    """Returns what to do about a format that cannot be read here, and else None."""
    if suffix in CAMERA_SUFFIXES:
        return "Pillow cannot develop a camera's raw file; export it as JPEG or PNG"
    if suffix not in PLUGIN_SUFFIXES:
        return None
    pillow = require("PIL.Image", "Reading images")
    if suffix in HEIF_SUFFIXES and suffix not in pillow.registered_extensions():
        _enable_heif()
    if suffix in pillow.registered_extensions():
        return None
    fix = "run `pip install pillow-heif`, or " if suffix in HEIF_SUFFIXES else ""
    return f"this Pillow cannot read {suffix} files; {fix}convert it to JPEG or PNG"


def _enable_heif() -> None:
    with suppress(ModuleNotFoundError):
        require("pillow_heif", "Reading HEIC").register_heif_opener()


def _load(pillow: Any, file: Any) -> Any:
    try:
        image = pillow.open(file)
    except pillow.UnidentifiedImageError:
        _enable_heif()  # phones also write HEIC under the name .jpg
        image = pillow.open(file)
    if image.format == "EPS":  # whatever its name, loading it would run Ghostscript
        raise ValueError("it is a PostScript program")
    image.load()
    return image


def _upright(pillow: Any, image: Any) -> Any:
    # ImageOps.exif_transpose also rewrites the tags, and fails on the odd ones of some cameras.
    try:
        turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION))
    except SyntaxError:  # Pillow's word for damaged tags, which viewers ignore too
        turn = None
    return image.transpose(pillow.Transpose[turn]) if turn else image


def _channels_first(pixels: np.ndarray) -> np.ndarray:
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def _stored(image: Any, dtype: Any) -> np.ndarray:
    pixels = np.asarray(image)
    if image.mode == "1":
        pixels = np.where(pixels, np.uint8(1), np.uint8(0))
    return _channels_first(pixels).astype(dtype or pixels.dtype.newbyteorder("="), order="C")


def _shades(pillow: Any, image: Any, to_rgb: bool) -> tuple[np.ndarray, int]:
    """Returns grey or RGB values, with alpha unless ``to_rgb``, and the value of white."""
    if image.mode[0] in "IF":  # Pillow's own conversion would clip these at 255
        pixels, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= pixels.min() <= pixels.max() <= white:
            raise ValueError(
                f"its values run from {pixels.min()} to {pixels.max()}, not within 0 to {white} "
                f"(read_image with raw=True returns them unscaled)"
            )
        if to_rgb and "transparency" in image.info:
            pixels = np.where(pixels == image.info["transparency"], white, pixels)
        return pixels, white
    if to_rgb and image.has_transparency_data:
        paper = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.asarray(image), 255
