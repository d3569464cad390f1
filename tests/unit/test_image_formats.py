"""Files that people really have, and that a plain decoder refuses or misreads."""

import contextlib
import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from ekphra import ErrorCode, ImageError
from ekphra.images.content import is_blank
from ekphra.images.decode import read_pixels, read_sizes
from ekphra.images.formats import open_image
from ekphra.images.formats.opened import Size
from ekphra.images.paths import find_images
from tests.support.common import encoded, photo
from tests.support.images import SIDE, distance, failure, heic, read

SMALL = photo().reduce(4)
ORDINARY = {  # the mean difference from the reference that the file's own compression explains
    **dict.fromkeys(["large-text-chunk.png", "large-profile.png", "profile-checksum.png"], 0),
    **dict.fromkeys(["rgb16-planar.tif", "white-is-zero-16.tif", "float-rgb.tif", "white-on-transparent.png"], 0),
    **dict.fromkeys(["no-end-marker.jpg", "no-end-marker-trailer.jpg", "no-end-marker-progressive.jpg"], 4),
    **dict.fromkeys(["fade-in.gif", "fade-in.webp", "photo.jxl"], 5),
    **dict.fromkeys(["raw-no-preview.dng", "raw-with-preview.dng"], 11),  # the sensor has a row fewer
    "pq.hif": 8,
}


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def dng(preview, orientation=1, rows=1024):
    """A grey sensor behind a preview."""
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, orientation)]
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=tags, compression="jpeg", rowsperstrip=rows)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        file.write(np.full((600, 900), 9000, "u2"), photometric="cfa", extratags=pattern)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_reads_as_its_reference(shared, name):
    path = shared / "ordinary-files" / name
    reference = path.with_suffix(".reference.png")
    assert (
        distance(read(path), read(reference if reference.exists() else path.with_name("reference.png")))
        <= ORDINARY[name]
    )
    assert str(path) in find_images(path.parent)


@given(st.sampled_from(sorted(ORDINARY)), st.integers(0, 400), st.integers(0, 255), st.floats(0, 1))
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_pixels_or_an_image_error(shared, name, place, value, kept):
    data = bytearray((shared / "ordinary-files" / name).read_bytes())
    data[place] = value
    with contextlib.suppress(ImageError):
        assert read(data[: round(len(data) * kept**0.2)]).shape == (SIDE, SIDE, 3)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(mode, options):
    data = encoded(SMALL.convert(mode), "JPEG", **options)
    for trailer in (b"", bytes(99), b"\0\0\1\nImage_UTC_Data\xff\xda\xff\xc4SEFT"):
        assert distance(read(data[:-2] + trailer), read(data)) == 0
    markers = [place for place in range(len(data) - 2) if data[place] == 255 and data[place + 1]]
    for end in [*markers[-4:], len(data) // 2, len(data) - 12]:
        assert failure(data[:end]).code in (ErrorCode.CORRUPT_IMAGE, ErrorCode.UNSUPPORTED_FORMAT)
    assert failure(data[: len(data) * 3 // 4].ljust(len(data), b"\0")).code == ErrorCode.CORRUPT_IMAGE


def test_a_png_loses_a_huge_text_and_keeps_its_orientation():
    (exif := Image.Exif())[0x0112] = 3
    (texts := PngImagePlugin.PngInfo()).add(b"zTXt", b"workflow\0\0" + zlib.compress(bytes(20 * 2**20), 1), True)
    assert distance(read(encoded(SMALL, pnginfo=texts, exif=exif)), read(SMALL.rotate(180))) == 0


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("kind", "scale"), [("<u2", 257), (">u2", 257), ("f2", 1 / 255), ("f8", 1 / 255)])
def test_deep_colour_tiffs_equal_the_8_bit_picture(kind, scale, planar, compression):
    values = (np.asarray(SMALL, float) * scale).astype(kind)
    layout = {"planarconfig": "separate" if planar else "contig", "photometric": "rgb", "compression": compression}
    assert distance(read(tiff(values.transpose(2, 0, 1) if planar else values, **layout)), read(SMALL)) == 0


@pytest.mark.parametrize("kind", ["<u2", ">u2"])
def test_a_tiff_whose_zero_is_white_is_no_negative_and_stands_upright(kind):
    grey = SMALL.convert("L")
    values = ((255 - np.asarray(grey.rotate(180), int)) * 257).astype(kind)
    assert distance(read(tiff(values, photometric="miniswhite", extratags=[(274, "H", 1, 3)])), read(grey)) == 0


@pytest.mark.parametrize("size", [(64, 48), (100, 75), (600, 37)])
@pytest.mark.parametrize("container", [False, True])
def test_a_jpeg_xl_gives_its_size_from_its_header(size, container):
    image = SMALL.resize(size).convert("RGBA")
    data = imagecodecs.jpegxl_encode(np.asarray(image), lossless=True, effort=1, usecontainer=container)
    assert open_image(data, Size(SIDE)).size == size
    assert distance(read(data), read(image)) == 0


def test_a_huge_jpeg_xl_is_refused_from_its_header():
    square = (2 << 1) | (19_999 << 3) | (1 << 21)
    assert "20000x20000" in failure(b"\xff\x0a" + square.to_bytes(8, "little")).message


def test_a_raw_file_is_read_upright_from_a_preview_that_is_large_enough():
    upright = photo().transpose(Image.Transpose.ROTATE_270)
    for preview in (photo(), upright):
        assert distance(read(dng(preview, orientation=6)), read(upright)) < 4
    assert is_blank(read(dng(SMALL))) and is_blank(read(dng(photo().resize((900, 600)), rows=304)))


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_heic_is_read_from_a_preview_that_is_large_enough(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data = heic(SMALL.resize((256, 192)), thumbnails=[32, 96], exif=exif.tobytes())
    assert [max(open_image(data, Size(side)).size) for side in (24, 64, 80)] == [32, 96, 256]
    small, large = read_sizes(data, [Size(64), Size(256, square=False)])
    assert distance(small, read_pixels(data, 64)) == 0 and max(large.shape) == 256
    assert distance(small, read_pixels(Image.fromarray(large), 64)) < 7


@pytest.mark.parametrize(("transfer", "white", "grey"), [(16, 0.58, 0.38), (18, 0.75, 0.38)])
def test_hdr_shows_paper_white_and_mid_grey_at_their_levels(transfer, white, grey):
    """The signals are BT.2408's for 203 and 26 nits."""
    image = Image.new("RGB", (64, 64), (round(255 * white),) * 3)
    image.paste((round(255 * grey),) * 3, (0, 0, 32, 64))
    (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([9, transfer, 0, 1]))
    avif = encoded(image, "AVIF").replace(b"nclx\0\1\0\x0d", b"nclx" + struct.pack(">HH", 9, transfer))
    for data in (encoded(image, pnginfo=chunks), avif):
        assert distance(read(data)[100, [20, 200]], np.array([[100], [255]])) < 4


def test_an_animation_is_its_first_frame_unless_that_shows_nothing():
    black, other = Image.new("RGB", SMALL.size), SMALL.rotate(180)
    for frames in ([SMALL, other], [black, other, SMALL, black]):
        times = [50, 50, 900, 2000][: len(frames)]
        data = encoded(frames[0], "PNG", save_all=True, append_images=frames[1:], duration=times)
        assert distance(read(data), read(SMALL)) == 0


def test_a_wholly_transparent_picture_stays_white():
    assert read(encoded(Image.new("RGBA", (9, 9)))).min() == 255
