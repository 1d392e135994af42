import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from dishstream.errors import RecordRejectedError
from dishstream.photos.decode import INPUT_SIZE, create_preview, decode_photo, open_photo
from tests.support.photos import encode_image


def make_two_color_image():
    """Red on the left and blue on the right."""
    image = Image.new("RGB", (120, 80), "red")
    image.paste("blue", (60, 0, 120, 80))
    return image


def assert_two_color_image(data):
    pixels = decode_photo(data)
    assert pixels.shape == (INPUT_SIZE, INPUT_SIZE, 3)
    np.testing.assert_allclose(pixels[[20, 200], [20, 200]], [[255, 0, 0], [0, 0, 255]], atol=12)
    np.testing.assert_allclose(pixels[200, 20], [255, 0, 0], atol=12)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF"])
def test_decodes_each_supported_format(format):
    assert_two_color_image(encode_image(make_two_color_image(), format))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_applies_exif_orientation_once(format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert_two_color_image(
        encode_image(make_two_color_image().rotate(90, expand=True), format, exif=exif.tobytes())
    )


def test_converts_cmyk_to_rgb():
    assert_two_color_image(encode_image(make_two_color_image().convert("CMYK")))


def test_preserves_8_and_16_bit_gray_levels():
    for level in (np.uint8(100), np.uint16(100 * 257)):
        assert (decode_photo(encode_image(Image.fromarray(np.full((9, 9), level)), "PNG")) == 100).all()


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})])
def test_composites_transparency_on_white(mode, options):
    assert (decode_photo(encode_image(Image.new(mode, (9, 9)), "PNG", **options)) == 255).all()


def test_decodes_large_jpeg_at_reduced_size():
    assert open_photo(encode_image(Image.new("L", (8192, 6144), 90))).size == (1024, 768)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_rejects_header_above_pixel_limit():
    data = bytearray(encode_image(make_two_color_image(), "PNG"))
    for size in (12_000, 100_000):
        data[16:24] = struct.pack(">II", size, size)
        data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
        with pytest.raises(RecordRejectedError, match="megapixels"):
            decode_photo(bytes(data))


@pytest.mark.parametrize(
    "data",
    [b"", b"<html>", encode_image(make_two_color_image())[:700], encode_image(make_two_color_image(), "PPM")],
)
def test_invalid_photo_is_rejected_as_not_retryable(data):
    with pytest.raises(RecordRejectedError) as error_info:
        decode_photo(data)
    assert (error_info.value.reason, error_info.value.retryable) == ("photo_unreadable", False)


def test_preview_is_small_jpeg_without_metadata():
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "someone"
    image = Image.open(
        io.BytesIO(create_preview(encode_image(make_two_color_image(), "WEBP", exif=exif), 60))
    )
    assert (image.format, image.size, dict(image.getexif())) == ("JPEG", (60, 40), {})
