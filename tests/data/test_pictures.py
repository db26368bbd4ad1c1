import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from bangforbuck.engine.data.loading import load_dataset, load_for_scoring
from bangforbuck.engine.data.pictures import UnreadablePicture, finish, read_picture
from bangforbuck.engine.errors import UserError
from tests.data.fixtures import picture
from tests.data.folders import fill

pillow_heif.register_heif_opener()

COLOUR = picture(0, (80, 96))
GREY = COLOUR.convert("L")
LEVELS = np.asarray(GREY)
SIZE = (20, 28)


def resized_by_pillow(image, height, width):
    """Across, then down: left to choose, Pillow's order depends on its version."""
    return np.atleast_3d(image.resize((width, image.height)).resize((width, height)))


def error(source, reference, **options):
    expected = resized_by_pillow(reference.convert("RGB"), *SIZE)
    return np.abs(read_picture(source, SIZE, 3, **options).astype(int) - expected).mean()


def png(width, height, depth, colour_type, rows=b""):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    chunks = (header, b"IDAT" + zlib.compress(rows), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


FORMS = {
    "plain.png": (COLOUR, COLOUR, 0),
    "plain.bmp": (COLOUR, COLOUR, 0),
    "plain.tif": (COLOUR, COLOUR, 0),
    "plain.ppm": (COLOUR, COLOUR, 0),
    "lossy.jpg": (COLOUR, COLOUR, 2),
    "lossy.webp": (COLOUR, COLOUR, 2),
    "lossy.avif": (COLOUR, COLOUR, 2),
    "lossy.heic": (COLOUR, COLOUR, 2),
    "cmyk.jpg": (COLOUR.convert("CMYK"), COLOUR, 2),
    "large.jpg": (COLOUR.resize((1920, 1600)), COLOUR, 2),
    "opaque.png": (COLOUR.convert("RGBA"), COLOUR, 0),
    "palette.gif": (COLOUR.quantize(64), COLOUR.quantize(64), 0),
    "bilevel.tif": (GREY.convert("1"), GREY.convert("1"), 0),
    "deep.png": (Image.fromarray(LEVELS.astype(np.uint16) * 257), GREY, 0),
    "deep.tif": (Image.fromarray(LEVELS.astype(np.uint16) * 257), GREY, 0),
    "float.tif": (Image.fromarray(LEVELS.astype(np.float32) / 255), GREY, 0),
    "black_ink.png": (Image.fromarray(np.dstack([LEVELS * 0, 255 - LEVELS])), GREY, 0),
    "white_ink.png": (Image.fromarray(np.dstack([LEVELS * 0 + 255] * 3 + [LEVELS])), GREY, 0),
    "unused_alpha.png": (Image.fromarray(np.dstack([COLOUR, LEVELS * 0])), COLOUR, 0),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_plain_picture(tmp_path, name):
    saved, reference, tolerance = FORMS[name]
    saved.save(tmp_path / name, **({"quality": 95} if tolerance else {}))
    assert error(tmp_path / name, reference) <= tolerance


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "heic", "avif"])
@pytest.mark.parametrize("orientation, turn", [(2, "FLIP_LEFT_RIGHT"), (6, "ROTATE_90")])
def test_sideways_photos_stand_upright(tmp_path, suffix, orientation, turn):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"photo.{suffix}"
    quality = {} if suffix == "tif" else {"quality": 95}
    COLOUR.transpose(Image.Transpose[turn]).save(path, exif=exif.tobytes(), **quality)
    assert error(path, COLOUR) < 2
    with Image.open(path) as opened:
        assert error(opened, COLOUR) < 2


def test_a_colour_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.merge("RGB", COLOUR.split()[::-1]).save(tmp_path / "bgr.png", icc_profile=swapped)
    COLOUR.save(tmp_path / "broken.png", icc_profile=b"not a profile")
    assert error(tmp_path / "bgr.png", COLOUR) < 1
    assert error(tmp_path / "broken.png", COLOUR) == 0


def test_twelve_bit_colour_keeps_its_low_bytes(tmp_path):
    values = (np.asarray(COLOUR) / 255 * 4095).round().astype(">u2")
    rows = b"".join(b"\0" + row.tobytes() for row in values)
    (tmp_path / "deep.png").write_bytes(png(96, 80, 16, 2, rows))
    assert error(tmp_path / "deep.png", COLOUR, levels=(0, 4095)) == 0


@pytest.mark.parametrize(
    "array", [LEVELS, LEVELS[:, :, None], LEVELS / 255, LEVELS.astype(int), np.dstack([LEVELS] * 3)]
)
def test_arrays_read_as_files_do(array):
    assert error(array, GREY) == 0


@pytest.mark.parametrize("array", [np.zeros((3, 8, 8)), np.zeros(8), np.full((8, 8), 300)])
def test_odd_arrays_are_refused(array):
    with pytest.raises(UnreadablePicture, match="an array of"):
        read_picture(array, SIZE, 1)


@pytest.mark.parametrize(
    "content, reason",
    [
        (b"", "empty file"),
        (b"<html>404</html>", "not a picture"),
        (png(40, 40, 8, 0, bytes(41 * 40))[:50], "damaged picture"),
        (png(20_000, 20_000, 8, 0), "more than 250,000,000 pixels"),
        (None, "No such file"),
    ],
)
def test_bad_files_give_their_reason(tmp_path, content, reason):
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(UnreadablePicture, match=reason):
        read_picture(tmp_path / "bad.png", SIZE, 3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.integers(1, 40)] * 4, st.sampled_from([1, 3]))
def test_a_stack_resizes_as_pillow_resizes_each(height, width, new_height, new_width, channels):
    stack = np.random.default_rng(0).integers(0, 256, (3, height, width, 3), dtype=np.uint8)
    resized = finish(stack, (new_height, new_width), channels, (0, 1))
    for source, result in zip(stack, resized, strict=True):
        image = Image.fromarray(source).convert("RGB" if channels == 3 else "L")
        assert np.array_equal(result, resized_by_pillow(image, new_height, new_width))


@pytest.mark.parametrize("size, channels", [((8, 8), 1), ((128, 40), 3), ((300, 64), 3)])
def test_training_and_prediction_get_the_same_bytes(tmp_path, size, channels):
    fill(tmp_path, "a", "b")
    for name in ("large.jpg", "deep.png", "black_ink.png", "float.tif"):
        FORMS[name][0].save(tmp_path / "a" / name)
    (tmp_path / "a/broken.png").write_bytes(b"")
    dataset = load_dataset(tmp_path, size, channels=channels)
    assert len(dataset.paths) == 12
    for path, pixels in zip(dataset.paths, dataset.pixels, strict=True):
        assert np.array_equal(pixels, read_picture(tmp_path / path, size, channels))


def test_twelve_bit_data_shares_one_scale(tmp_path):
    bright = (LEVELS / 255 * 4095).round().astype(np.uint16)
    for path, values in {"all/a/0.png": bright, "all/b/0.png": bright // 20}.items():
        (tmp_path / path).parent.mkdir(parents=True)
        Image.fromarray(values).save(tmp_path / path)
    dataset = load_dataset(tmp_path / "all", (80, 96))
    assert dataset.levels == (0, 4095)
    assert np.array_equal(dataset.pixels[0, :, :, 0], LEVELS)
    assert np.abs(dataset.pixels[1, :, :, 0] - LEVELS / 20).max() < 1

    (tmp_path / "all/a/0.png").unlink()
    dark = read_picture(tmp_path / "all/b/0.png", (80, 96), 1, dataset.levels)
    scored = load_for_scoring(tmp_path / "all", (80, 96), 1, levels=dataset.levels)
    assert np.array_equal(dark, dataset.pixels[1])
    assert np.array_equal(dark, scored.pixels[0])

    Image.fromarray(bright * 16).save(tmp_path / "all/a/0.png")
    with pytest.raises(UnreadablePicture, match="times the model's white"):
        read_picture(tmp_path / "all/a/0.png", SIZE, 1, dataset.levels)
    with pytest.raises(UserError, match=r"0\.png, values reach"):
        load_for_scoring(tmp_path / "all", SIZE, 1, levels=dataset.levels)


@pytest.mark.parametrize("white", [255, 1023, 4095])
def test_an_eight_bit_model_refuses_a_deep_picture_that_would_be_black(tmp_path, white):
    for name, image in zip("ab", (GREY, GREY.rotate(180)), strict=True):
        (tmp_path / name).mkdir()
        image.save(tmp_path / name / "0.png")
    levels = load_dataset(tmp_path, SIZE).levels
    values = (LEVELS / 255 * white).round().astype(np.uint16)
    Image.fromarray(values).save(tmp_path / "a/deep.png")
    for source in (tmp_path / "a/deep.png", values):
        with pytest.raises(UnreadablePicture, match="fewer than 16 bits"):
            read_picture(source, SIZE, 1, levels)
    with pytest.raises(UserError, match=r"deep\.png, values reach only"):
        load_for_scoring(tmp_path, SIZE, 1, levels=levels)
    with pytest.raises(UserError, match=r"In image \d, values reach only"):
        load_for_scoring(([values, values[::-1]], ["a", "b"]), SIZE, 1, levels=levels)


def test_an_eight_bit_model_takes_dark_pictures_whose_scale_is_plain():
    dark = (LEVELS // 20).astype(np.uint8)
    for deep in (dark / 255, (dark / 255).astype(np.float16), dark * np.uint16(257)):
        assert np.array_equal(read_picture(deep, (80, 96), 1, None)[:, :, 0], dark)


def load_deep(root, *arrays):
    for name, values in zip("ab", arrays, strict=True):
        (root / name).mkdir()
        Image.fromarray(values.astype(np.uint16)).save(root / name / "0.png")
    return load_dataset(root, (80, 96))


def test_a_hot_pixel_does_not_darken_twelve_bit_data(tmp_path):
    plain = (LEVELS / 255 * 4095).round()
    hot = plain[::-1].copy()
    hot[0, 0] = 65535
    dataset = load_deep(tmp_path, plain, hot)
    assert np.array_equal(dataset.pixels[0, :, :, 0], LEVELS)
    predicted = read_picture(tmp_path / "b/0.png", (80, 96), 1, dataset.levels)
    assert np.array_equal(predicted, dataset.pixels[1])


def test_a_narrow_band_of_deep_values_keeps_its_contrast(tmp_path):
    dataset = load_deep(tmp_path, 29_000 + LEVELS * 2.0, 29_500 + LEVELS * 2.0)
    assert np.ptp(dataset.pixels[0]) > 100
    assert dataset.pixels[1].mean() > dataset.pixels[0].mean() + 100


def test_deep_black_and_white_stays_so(tmp_path):
    dataset = load_deep(tmp_path, (LEVELS > 99) * 65535, (LEVELS > 150) * 65535)
    assert dataset.levels == (0, 65535)


def test_channels_follow_the_content_and_not_the_file_type(tmp_path):
    for name, suffix in (("a", "jpg"), ("b", "webp")):
        (tmp_path / name).mkdir()
        GREY.convert("RGB").save(tmp_path / name / f"0.{suffix}")
    assert load_dataset(tmp_path, SIZE).pixels.shape == (2, *SIZE, 1)
    COLOUR.save(tmp_path / "a/1.png")
    assert load_dataset(tmp_path, SIZE).pixels.shape == (3, *SIZE, 3)
