"""Decodes image files into arrays."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from nnkit._base.files import PathLike
from nnkit._base.optional import require
from nnkit.datasets.images._samples import Samples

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
            Nothing is stretched or inverted, whatever the file's depth.
    """
    return decode(path, "raw") if raw else decode(path, "rgb", np.float32, 1)


def decode(path: PathLike, mode: str | None, dtype: Any = None, scale: int = 255) -> np.ndarray:
    """Returns an image in CHW. ``mode`` is as in ``ImageDataset``; white becomes ``scale``."""
    pillow = require("PIL.Image", "Reading images")
    if advice := why_unsupported(suffix_of(path)):
        raise ValueError(f"Cannot read the image {path}: {advice}.")
    with open(path, "rb") as file:
        try:
            image = _open(pillow, file)
            samples = Samples(image, file)
            if mode == "raw":
                pixels, white = samples.read(), scale
            else:
                pixels, white = _shades(pillow, image, samples, to_rgb=mode == "rgb")
            pixels = np.atleast_3d(_upright(pillow, pixels, image)).transpose(2, 0, 1)
        except MemoryError:
            raise
        except pillow.UnidentifiedImageError as error:
            raise ValueError(f"Cannot read the image {path}: {_why_unknown(path)}.") from error
        except ModuleNotFoundError as error:
            raise ValueError(f"Cannot read the image {path}: {error}") from None
        except Exception as error:  # decoders raise all kinds
            raise ValueError(
                f"Cannot read the image {path}: {error}. Replace it, or convert it to PNG."
            ) from error
    if mode == "raw":
        return _exactly_as(dtype or pixels.dtype.newbyteorder("="), pixels, path)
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


def _why_unknown(path: PathLike) -> str:
    if suffix_of(path) in (".tif", ".tiff"):
        return (
            "it is damaged, or a kind of TIFF that Pillow lacks, such as one of float64, of many "
            "bands, or big-endian with 12 bits or with zero as white. Convert it to PNG, or read "
            "it with tifffile"
        )
    return "it is damaged, or not an image that Pillow knows. Replace, convert or remove it"


def _open(pillow: Any, file: Any) -> Any:
    try:
        image = pillow.open(file)
    except pillow.UnidentifiedImageError:
        _enable_heif()  # phones also write HEIC under the name .jpg
        image = pillow.open(file)
    if image.format == "EPS":  # whatever its name, loading it would run Ghostscript
        raise ValueError("it is a PostScript program")
    return image


def _upright(pillow: Any, pixels: Any, image: Any) -> np.ndarray:
    """Turns ``pixels``, an array or a Pillow image, as the tag of ``image`` says.

    It comes after decoding, as Pillow turns a TIFF that it loads, and then drops the tag.
    """
    # ImageOps.exif_transpose also rewrites the tags, and fails on the odd ones of some cameras.
    try:
        turn = _UPRIGHT.get(image.getexif().get(_ORIENTATION))
    except SyntaxError:  # Pillow's word for damaged tags, which viewers ignore too
        turn = None
    if turn is None:
        return np.asarray(pixels)
    if not isinstance(pixels, np.ndarray):
        return np.asarray(pixels.transpose(pillow.Transpose[turn]))
    height, width, _ = pixels.shape
    places = pillow.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    return pixels.reshape(height * width, -1)[np.asarray(places.transpose(pillow.Transpose[turn]))]


def _exactly_as(dtype: Any, pixels: np.ndarray, path: PathLike) -> np.ndarray:
    with np.errstate(all="ignore"):
        result = pixels.astype(dtype, order="C")
    if not (np.can_cast(pixels.dtype, dtype) or np.array_equal(result, pixels, equal_nan=True)):
        raise ValueError(
            f"The image {path} has values that {result.dtype} cannot hold. Pass "
            f"dtype=np.{pixels.dtype.name}."
        )
    return result


def _shades(pillow: Any, image: Any, samples: Samples, to_rgb: bool) -> tuple[Any, int]:
    """Returns grey or RGB values, with alpha unless ``to_rgb``, and the value of white."""
    # Pillow's own conversion would clip these at 255, or leave them negatives, or miss their key.
    is_odd = samples.is_negative or samples.misread or 1 < samples.top < 255
    if image.mode[0] in "IF" or (is_odd and image.mode in ("1", "L")):
        pixels = _greys(image, samples, to_rgb)
        if pixels.dtype == np.uint8:
            return np.rint(pixels * (255 / samples.top)).astype(np.uint8), 255
        return pixels, samples.top
    if samples.misread and image.mode != "CMYK":
        return _colours(image, samples, to_rgb), samples.top
    image.load()
    if to_rgb and image.has_transparency_data:
        paper = pillow.new("RGBA", image.size, "white")
        image = pillow.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image, 255


def _greys(image: Any, samples: Samples, to_rgb: bool) -> np.ndarray:
    pixels = samples.read()[..., :1]
    if not 0 <= pixels.min() <= pixels.max() <= samples.top:
        raise ValueError(
            f"its values run from {pixels.min()} to {pixels.max()}, not within 0 to {samples.top} "
            f"(read_image with raw=True returns them unscaled)"
        )
    if to_rgb and "transparency" in image.info:
        pixels = np.where(pixels == image.info["transparency"], samples.top, pixels)
    return samples.top - pixels if samples.is_negative else pixels


def _colours(image: Any, samples: Samples, to_rgb: bool) -> np.ndarray:
    pixels, white = samples.read()[..., : len(image.mode)], samples.top
    if image.mode == "RGB":
        if to_rgb and "transparency" in image.info:
            pixels[(pixels == image.info["transparency"]).all(axis=2)] = white
        return pixels
    colours, alpha = pixels[..., :-1], pixels[..., -1:]
    opacity = alpha / np.float32(white)
    if samples.is_premultiplied:
        colours = np.minimum(colours / np.where(alpha, opacity, 1), white)
    return (
        white + (colours.astype(np.float32) - white) * opacity
        if to_rgb
        else np.dstack([colours, alpha])
    )
