"""Decodes photos in the supported formats to upright 8-bit RGB."""

import io
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from dishstream import limits
from dishstream.errors import RecordRejectedError

INPUT_SIZE = 224
type Pixels = NDArray[np.uint8]
type LockFactory = Callable[[], AbstractContextManager[Any]]

# An allowlist: Pillow supports dozens more formats, and some of those run external programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")
# Only JPEG can be decoded at reduced size. Other large photos are decoded one at a time, to bound memory.
_LARGE_PHOTO_PIXELS = 16_000_000
_large_photo_lock = threading.Lock()

pillow_heif.register_heif_opener()
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # read_header checks the size


def _get_thread_lock() -> AbstractContextManager[Any]:
    return _large_photo_lock


def decode_photo(
    data: bytes, fast_resize: bool = False, large_photo_lock: LockFactory = _get_thread_lock
) -> Pixels:
    """Return the uncropped photo, resized to (INPUT_SIZE, INPUT_SIZE, 3). Raises `RecordRejectedError`.

    `fast_resize` selects OpenCV's filters, which halve the total time for a small JPEG.
    """
    image, size = open_photo(data, INPUT_SIZE, large_photo_lock), (INPUT_SIZE, INPUT_SIZE)
    if not fast_resize:
        return np.asarray(image.resize(size, Image.Resampling.BICUBIC))
    import cv2

    # OpenCV's cubic filter has no antialiasing, so it suits only a slight reduction.
    interpolation = cv2.INTER_AREA if max(image.size) > 1.5 * INPUT_SIZE else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(np.asarray(image), size, interpolation=interpolation), np.uint8)


def create_preview(data: bytes, size: int = 640) -> bytes:
    """Return a JPEG of at most `size` pixels a side, without metadata. Raises `RecordRejectedError`."""
    image = open_photo(data, size).copy()  # a plain image, with no state from the source format
    image.thumbnail((size, size))
    image.info.clear()
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=85)
    return encoded.getvalue()


def open_photo(
    data: bytes, size: int = INPUT_SIZE, large_photo_lock: LockFactory = _get_thread_lock
) -> Image.Image:
    """Return upright RGB, cheaply downscaled to no less than `size` pixels a side.

    Raises `RecordRejectedError`.
    """
    try:
        image = read_header(data)
        image.draft("RGB", (size, size))
        with large_photo_lock() if image.width * image.height > _LARGE_PHOTO_PIXELS else nullcontext():
            image.load()
            image = _convert_to_8_bit(image)
            if (factor := min(image.size) // (2 * size)) > 1:
                image = image.reduce(factor)
        ImageOps.exif_transpose(image, in_place=True)
        return _composite_on_white(image)
    except RecordRejectedError:
        raise
    except Exception as error:  # each codec raises its own exception types
        raise _create_corrupt_photo_error(error) from None


def read_header(data: bytes) -> Image.Image:
    """Validate the format and the pixel count without decoding. Raises `RecordRejectedError`."""
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise _create_pixel_limit_error("photo") from None
    except UnidentifiedImageError:
        raise RecordRejectedError(
            "photo_unreadable", "not a JPEG, PNG, WebP, HEIC, AVIF, GIF, BMP or TIFF"
        ) from None
    except Exception as error:
        raise _create_corrupt_photo_error(error) from None
    if image.width * image.height > limits.MAX_PHOTO_PIXELS:
        raise _create_pixel_limit_error(f"photo of {image.width}x{image.height} pixels")
    return image


def _create_pixel_limit_error(description: str) -> RecordRejectedError:
    detail = f"{description} exceeds the maximum of {limits.MAX_PHOTO_PIXELS // 10**6} megapixels"
    return RecordRejectedError("too_large", detail)


def _create_corrupt_photo_error(error: Exception) -> RecordRejectedError:
    return RecordRejectedError("photo_unreadable", f"photo is corrupt: {' '.join(str(error).split())}")


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # `convert` would clip 16-bit grey to white
        grayscale = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        grayscale.info["exif"] = image.getexif().tobytes()
        return grayscale
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _composite_on_white(image: Image.Image) -> Image.Image:
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image if image.mode == "RGB" else image.convert("RGB")
