import contextlib
import struct
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from ekphra import ErrorCode, ImageError
from ekphra.images import decode as images
from ekphra.images.content import is_blank
from ekphra.images.decode import read_pixels
from ekphra.images.limits import MAX_BYTES, PixelBudget
from tests.support.common import encoded, photo
from tests.support.images import SIDE, distance, failure, heic, read

FORMS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF"]


def png_header(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b"")


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_picture(form):
    assert distance(read(encoded(photo(), form)), read(photo())) < 5


def test_heic_gives_the_picture():
    assert distance(read(heic(photo())), read(photo())) < 5


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIC"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_read_upright(form, orientation):
    upright = photo().reduce(3)
    stored = upright.copy()
    stored.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the inverse turn
    stored = ImageOps.exif_transpose(stored)
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = Image.fromarray(np.asarray(stored))
    data = heic(stored, exif=exif.tobytes()) if form == "HEIC" else encoded(stored, form, exif=exif)
    assert distance(read(data), read(upright)) <= (0 if form in ("PNG", "TIFF") else 5)


def test_damaged_exif_is_ignored():
    assert distance(read(encoded(photo(), "PNG", exif=b"Exif\0\0nonsense")), read(photo())) == 0


@pytest.mark.parametrize("form", ["PNG", "WEBP", "GIF", "TIFF"])
def test_transparent_pixels_are_white_whatever_they_hide(form):
    image = Image.new("RGBA", (64, 64), (255, 0, 0, 0))
    image.paste((0, 0, 255, 255), (0, 0, 32, 64))
    pixels = read(encoded(image, form, lossless=True, exact=True))
    assert pixels[100, 20].tolist() == [0, 0, 255]
    assert pixels[100, 200].tolist() == [255, 255, 255]


@pytest.mark.parametrize(
    ("dtype", "scale", "form"),
    [
        *[("<u2", scale, "PNG") for scale in (257, 256, 16, 1)],
        *[(">u2", 257, "TIFF"), ("<i4", 257, "TIFF"), ("<f4", 1 / 255, "TIFF"), ("<f4", 1, "TIFF")],
    ],
)
def test_deep_grey_equals_the_8_bit_picture(dtype, scale, form):
    grey = photo().convert("L")
    deep = Image.fromarray((np.asarray(grey, float) * scale).astype(dtype))
    assert distance(read(encoded(deep, form)), read(grey)) == 0


@pytest.mark.parametrize(("mode", "form"), [("CMYK", "TIFF"), ("P", "PNG"), ("L", "PNG"), ("1", "PNG"), ("LA", "PNG")])
def test_other_modes_equal_their_rgb_picture(mode, form):
    image = photo().convert(mode)
    assert distance(read(encoded(image, form)), read(image.convert("RGB"))) == 0


def test_cmyk_jpeg_is_not_inverted():
    assert distance(read(encoded(photo().convert("CMYK"), "JPEG")), read(photo())) < 3


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert distance(read(encoded(photo(), icc_profile=swapped)), read(photo())[..., ::-1]) < 1
    assert distance(read(encoded(photo(), icc_profile=b"nonsense")), read(photo())) == 0


@pytest.mark.parametrize("size", [(1, 1), (1, 500), (500, 1), (500, 3), (3, 500), (790, 36861)])
def test_odd_sizes_are_read(size):
    pixels = read(encoded(Image.new("RGB", size, (10, 120, 240)), "BMP" if min(size) < 9 else "JPEG"))
    assert pixels.shape == (SIDE, SIDE, 3)
    assert distance(pixels, np.array([10, 120, 240])) < 2


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(21000, 17430), (100_000, 100_000)])
def test_too_many_pixels_are_refused_from_the_header(size):
    error = failure(png_header(*size))
    assert error.code == ErrorCode.TOO_LARGE
    assert "250 megapixels" in error.message


def test_an_image_over_pillows_own_limit_but_within_ours_is_read():
    assert read(encoded(Image.new("1", (15000, 13000), 1))).min() == 255


def test_bad_files_name_their_cause(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    assert failure(tmp_path / "empty.jpg").code == ErrorCode.EMPTY
    assert failure(tmp_path / "page.jpg").code == ErrorCode.UNSUPPORTED_FORMAT
    assert failure(tmp_path / "huge.jpg").code == ErrorCode.TOO_LARGE
    assert failure(tmp_path / "absent.jpg").code == ErrorCode.NOT_FOUND
    assert failure(tmp_path).code == ErrorCode.UNREADABLE
    assert failure(encoded(photo(), "PPM")).code == ErrorCode.UNSUPPORTED_FORMAT


@pytest.mark.parametrize("form", ["JPEG", "PNG", "GIF", "BMP", "WEBP"])
def test_a_truncated_file_is_an_error(form):
    data = encoded(photo(), form)
    assert failure(data[: len(data) // 2]).code == ErrorCode.CORRUPT_IMAGE


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), max_size=4), st.floats(0, 1)
)
def test_damage_gives_pixels_or_an_image_error(form, edits, kept):
    data = bytearray(encoded(photo().reduce(12), form))
    for place, value in edits:
        data[place % len(data)] = value
    with contextlib.suppress(ImageError):
        assert read(data[: round(len(data) * kept**0.2)]).shape == (SIDE, SIDE, 3)


def test_only_flat_pictures_are_blank():
    noise = np.random.default_rng(0).integers(0, 6, (500, 500, 3), np.uint8)
    assert all(is_blank(read(Image.new("RGB", (9, 9), colour))) for colour in ("black", "white", "teal"))
    assert is_blank(read(Image.fromarray(noise)))
    assert not is_blank(read(photo().point(lambda value: value // 8)))


def test_the_public_format_samples_match_what_a_viewer_shows(shared):
    files = [path for path in (shared / "image-formats").glob("*.*") if path.suffix != ".md"]
    assert len(files) > 40
    for path in files:
        pixels = read(path)
        assert is_blank(pixels) == (path.name == "pillow_multipage.tiff"), path  # its first page is plain green
        with Image.open(path) as image:
            if not image.mode.startswith("I") and "icc_profile" not in image.info:
                shown = ImageOps.exif_transpose(image).convert("RGBA")
                shown = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown).convert("RGB")
                assert distance(pixels, np.asarray(shown.resize((SIDE, SIDE)))) < 4, path


def test_the_pixel_budget_makes_a_second_large_image_wait():
    budget, entered = PixelBudget(10), threading.Event()

    def second():
        with budget.hold(6):
            entered.set()

    with budget.hold(6):
        threading.Thread(target=second).start()
        assert not entered.wait(0.1)
    assert entered.wait(10)


@pytest.mark.parametrize(("progressive", "side"), [(False, 250), (True, 2000)])
def test_a_jpeg_counts_for_the_pixels_that_its_decoder_holds(progressive, side, monkeypatch):
    held, hold = [], images._budget.hold
    monkeypatch.setattr(images._budget, "hold", lambda pixels: (held.append(pixels), hold(pixels))[1])
    read_pixels(encoded(photo().resize((2000, 2000)), "JPEG", progressive=progressive), 224)
    assert held == [side**2]
