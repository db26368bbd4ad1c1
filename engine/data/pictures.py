"""The one path from a file, PIL image or array to the pixels that a network sees.

Exported prediction scripts reuse this source, so it needs only Pillow and numpy.
"""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from bangforbuck.engine.errors import UserError

Size = tuple[int, int]  # height, width
# The values that mean black and white in pictures deeper than 8 bits; None for data that has none.
Levels = tuple[float, float] | None
Source = Path | str | Image.Image | NDArray[Any]
Samples = NDArray[Any]  # (height, width, 1 or 3): uint8, or float32 on the 16-bit scale if deeper

FULL_RANGE = (0.0, 65535.0)
MAX_PIXELS = 250_000_000  # the largest phone sensors have 200 million
# Small inputs are made from a working copy of at most this size, so one decoding serves them all.
WORKING_SIZE: Size = (128, 128)

# Pillow knows more, but some of those run other programs or take any bytes for a picture.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "HEIF", "AVIF", "JPEG2000", "QOI")
_TWELVE_BITS = 4095
_WIDENED = 257  # what 8-bit values are multiplied by, to be saved in 16 bits
_FILTER = Image.Resampling.BICUBIC
_ORIENTATION, _PHOTOMETRIC = 0x0112, 0x0106


class UnreadablePicture(UserError):
    """The message gives the reason, without the file's name."""


def read_picture(
    source: Source, size: Size, channels: int, levels: Levels = FULL_RANGE
) -> NDArray[np.uint8]:
    """Return (height, width, channels). `levels` are those of the data that trained the model."""
    samples, _ = decode(source, working_size(size))
    copy = working_copy(samples, working_size(size))
    if samples.dtype != np.uint8:
        _check_scale(samples, levels)
    pixels: NDArray[np.uint8] = finish(copy[None], size, channels, levels)[0]
    return pixels


def peak_of(samples: Samples) -> float:
    """65535 is white on any scale: hot pixels and burnt-in text have it in 12-bit pictures too."""
    return float(samples.max(initial=0, where=samples != FULL_RANGE[1]))


def _check_scale(samples: Samples, levels: Levels) -> None:
    """Refuse deep pictures on another scale than the model's, which would be all white or black."""
    peak, white = peak_of(samples), (levels or FULL_RANGE)[1]
    if peak > 2 * white:
        raise UnreadablePicture(
            f"values reach {peak / white:.0f} times the model's white; "
            "scale them as its training pictures were"
        )
    if levels is None and 0 < peak <= _TWELVE_BITS:
        # Fractions and widened bytes state their scale, so those pictures really are dark.
        whole = (samples == samples.round()).all()
        if whole and (samples % _WIDENED).any():
            raise UnreadablePicture(
                f"values reach only {peak:,.0f} of 65,535, so it is nearly black or has fewer "
                "than 16 bits; give it in 8 bits, like the model's training pictures"
            )


def working_size(size: Size) -> Size:
    return max(size[0], WORKING_SIZE[0]), max(size[1], WORKING_SIZE[1])


def decode(source: Source, needed: Size = WORKING_SIZE) -> tuple[Samples, Size]:
    """Return the upright, opaque picture and its full size. A large JPEG comes back reduced."""
    if isinstance(source, np.ndarray):
        samples = _from_array(source)
        return samples, (samples.shape[0], samples.shape[1])
    if isinstance(source, Image.Image):
        return decode(array_of(source))
    with _explained(), open(source, "rb") as file:  # noqa: PTH123 (a Path costs a tenth more)
        return _decode_file(file, needed)


def array_of(image: Image.Image) -> NDArray[Any]:
    with _explained():
        return _to_array(_upright(image))


def check_header(path: Path) -> None:
    with _explained(), path.open("rb") as file:
        _open(file)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of odd metadata
            yield
    except UnreadablePicture:
        raise
    except MemoryError as error:
        raise UnreadablePicture("too large for the free memory; scale it down") from error
    except Exception as error:  # decoders raise all kinds on damaged files
        reason = getattr(error, "strerror", None) or f"damaged picture ({str(error).strip()})"
        raise UnreadablePicture(" ".join(reason.split())) from error


def working_copy(samples: Samples, limit: Size = WORKING_SIZE) -> Samples:
    height, width = min(samples.shape[0], limit[0]), min(samples.shape[1], limit[1])
    if (height, width) == samples.shape[:2]:
        return samples
    planes = [
        Image.fromarray(plane).resize((width, height), _FILTER, reducing_gap=3)
        for plane in np.moveaxis(samples, 2, 0)
    ]
    return np.stack([np.asarray(plane) for plane in planes], axis=2)


def finish(copies: Samples, size: Size, channels: int, levels: Levels) -> NDArray[np.uint8]:
    """Turn a stack of working copies of one shape into network inputs."""
    if channels not in (1, 3):
        raise UserError(f"Pictures have 1 or 3 channels, not {channels}. Ask for one of those.")
    if copies.dtype != np.uint8:
        black, white = levels or FULL_RANGE
        scaled = (copies.astype(np.float64) - black) * 255 / (white - black)
        copies = scaled.round().clip(0, 255).astype(np.uint8)
    # Stacked into one sheet, the pictures take one call across and one call down.
    count, height, width, depth = copies.shape
    rows = copies.reshape(count * height, width, depth)
    if depth > channels or width != size[1]:
        sheet = Image.fromarray(rows if depth == 3 else rows[:, :, 0])
        sheet = sheet.convert("L") if depth > channels else sheet
        rows = np.asarray(sheet.resize((size[1], sheet.height), _FILTER))
    stack: NDArray[np.uint8] = rows.reshape(count, height, -1)
    if height != size[0]:
        sheet = Image.fromarray(stack.swapaxes(0, 1).reshape(height, -1))
        columns = np.asarray(sheet.resize((sheet.width, size[0]), _FILTER))
        stack = columns.reshape(size[0], count, -1).swapaxes(0, 1)
    stack = stack.reshape(count, *size, -1)
    return stack.copy() if stack.shape[3] == channels else stack.repeat(channels, axis=3)


@cache
def _prepare_pillow() -> tuple[str, ...]:
    """Return the formats to try."""
    formats: tuple[str, ...] = tuple(name for name in _FORMATS if name != "HEIF")
    with suppress(ImportError):  # an exported script works without it
        import pillow_heif

        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
        formats = _FORMATS
    if Image.MAX_IMAGE_PIXELS:  # Pillow refuses twice this number
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
    return formats


def _open(file: BinaryIO) -> Image.Image:
    """Read the header alone. The format follows from the content, never from the name."""
    too_large = f"more than {MAX_PIXELS:,} pixels; scale it down"
    try:
        image = Image.open(file, formats=_prepare_pillow())
    except UnidentifiedImageError:
        empty = file.seek(0, io.SEEK_END) == 0
        raise UnreadablePicture("empty file" if empty else "not a picture") from None
    except Image.DecompressionBombError:
        raise UnreadablePicture(too_large) from None
    if image.width * image.height > MAX_PIXELS:
        raise UnreadablePicture(too_large)
    return image


def _decode_file(file: BinaryIO, needed: Size) -> tuple[Samples, Size]:
    image = _open(file)
    width, height = image.size
    if image.format in ("JPEG", "MPO"):
        image.draft(None, (2 * max(needed), 2 * max(needed)))
    if image.mode in ("RGB", "RGBA") and (low_tiles := _low_byte_tiles(image)):
        low: Any = _open(file)
        low.tile = low_tiles
        array = np.asarray(_upright(image)).astype(np.uint16) << 8 | np.asarray(_upright(low))
    else:
        array = _to_array(_upright(image))
    if (array.shape[0] - array.shape[1]) * (height - width) < 0:
        height, width = width, height
    return _from_array(array), (height, width)


def _low_byte_tiles(image: Image.Image) -> list[Any]:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the rest."""
    tiles = []
    for tile in getattr(image, "tile", []) if image.format in ("PNG", "TIFF") else []:
        layout, *rest = (tile.args,) if isinstance(tile.args, str) else tile.args
        if layout[:-1] not in ("RGB;16", "RGBA;16"):
            return []
        swapped = layout[:-1] + ("L" if layout[-1] == "B" else "B")
        tiles.append(tile._replace(args=(swapped, *rest) if rest else swapped))
    return tiles


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    # Parsing EXIF costs as much as decoding a small picture, so look only where there is some.
    if image.info.keys() & {"exif", "xmp", "Raw profile type exif"} and (
        image.getexif().get(_ORIENTATION, 1) != 1
    ):
        bare = image.copy()  # a camera's other tags can be too broken to write back
        orientation = Image.Exif()
        orientation[_ORIENTATION] = image.getexif()[_ORIENTATION]
        bare.info["exif"] = orientation.tobytes()
        ImageOps.exif_transpose(bare, in_place=True)
        return bare
    return image


def _to_array(image: Image.Image) -> NDArray[Any]:
    if image.mode == "F":
        return np.asarray(image)
    if image.mode.startswith("I"):
        values = np.asarray(image).astype(np.float64) / FULL_RANGE[1]
        # Pillow applies TIFF's white-is-zero flag to 8-bit pictures only.
        return 1 - values if getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0 else values
    profile = image.info.get("icc_profile")
    if profile and image.mode in ("RGB", "RGBA", "CMYK") and (fix := _to_srgb(profile, image.mode)):
        image = fix(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> Callable[[Image.Image], Image.Image] | None:
    try:
        given = ImageCms.getOpenProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(given):
            return None
        target = "RGBA" if mode == "RGBA" else "RGB"
        return ImageCms.buildTransform(given, ImageCms.createProfile("sRGB"), mode, target).apply
    except ImageCms.PyCMSError:  # viewers ignore a broken profile too
        return None


def _from_array(array: NDArray[Any]) -> Samples:
    if array.ndim == 2:
        array = array[:, :, None]
    if array.ndim != 3 or array.shape[2] > 4 or array.size == 0:
        raise UnreadablePicture(
            f"an array of shape {array.shape}; give (height, width) or (height, width, channels)"
        )
    if array.dtype != np.uint8:
        array = _standard_depth(array)
    if array.shape[2] in (2, 4):
        array = _flatten(array)
    if array.shape[2] == 3:
        middle = array[len(array) // 2, array.shape[1] // 2]  # settles most colour pictures
        if middle[0] == middle[1] == middle[2] and (array[:, :, 1:] == array[:, :, :1]).all():
            return array[:, :, :1]
    return array


def _standard_depth(array: NDArray[Any]) -> Samples:
    if array.dtype.kind == "b":
        return array.astype(np.uint8) * np.uint8(255)
    if array.dtype.kind == "f":
        finite = np.nan_to_num(array.astype(np.float64), nan=0, posinf=0, neginf=0)
        return (finite * FULL_RANGE[1]).astype(np.float32)
    if array.dtype.kind in "iu" and array.dtype.itemsize == 2:
        return array.astype(np.float32)
    if array.dtype.kind in "iu" and array.min() >= 0 and array.max() <= 255:
        return array.astype(np.uint8)
    raise UnreadablePicture(f"an array of {array.dtype}; give uint8, uint16 or floats from 0 to 1")


def _flatten(array: Samples) -> Samples:
    """Lay the picture on white, or on black if it is white ink that would vanish."""
    full = 255 if array.dtype == np.uint8 else FULL_RANGE[1]
    colour, alpha = array[:, :, :-1], array[:, :, -1:]
    if alpha.min() >= full or not alpha.any():  # some programs leave an unused alpha at zero
        return colour
    opacity = alpha.astype(np.float32) / full
    flat = colour * opacity + full * (1 - opacity)
    if flat.min() > 0.95 * full:
        flat = colour * opacity
    return np.asarray(flat.round(), array.dtype)
