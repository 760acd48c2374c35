"""However a picture is stored, it is read rightly or refused with the cause."""

import itertools
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from delegate import InputError
from delegate.tools.inputs.image_files import open_picture

GREY = (np.arange(20 * 24).reshape(20, 24) * 7 % 256).astype(np.uint8)
COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])
OPAQUE = np.full_like(GREY, 255)
# For each kind: what tifffile calls it, its samples, and the picture that they show.
KINDS = {
    "grey": ("minisblack", GREY, np.dstack([GREY] * 3)),
    "white-is-zero": ("miniswhite", 255 - GREY, np.dstack([GREY] * 3)),
    "grey and alpha": ("minisblack", np.dstack([GREY, OPAQUE]), np.dstack([GREY] * 3)),
    "RGB": ("rgb", COLOUR, COLOUR),
    "RGBA": ("rgb", np.dstack([COLOUR, OPAQUE]), COLOUR),
    "CMYK": ("separated", np.dstack([255 - COLOUR, 0 * GREY]), COLOUR),
}
# By the value of the orientation tag: how the upright picture is stored.
STORED = {
    1: GREY,
    2: GREY[:, ::-1],
    3: GREY[::-1, ::-1],
    4: GREY[::-1],
    5: GREY.T,
    6: np.rot90(GREY),
    7: GREY.T[::-1, ::-1],
    8: np.rot90(GREY, -1),
}


def full_range(dtype):
    return (0, 1) if np.dtype(dtype).kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def widened(samples, dtype):
    low, high = full_range(dtype)
    values = samples / 255 * (high - low) + low
    return (values if np.dtype(dtype).kind == "f" else np.rint(values)).astype(dtype)


def pixels(path, value_range=None):
    return np.asarray(open_picture(path, value_range)[0])


def write_png(path, samples, colour_type, *more_chunks):
    """With 16 bits to a sample."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], 16, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = header, *more_chunks, b"IDAT" + zlib.compress(rows), b"IEND"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_tiff_is_right_or_refused_by_name(tmp_path, kind, dtype):
    photometric, samples, expected = KINDS[kind]
    path, refusals = tmp_path / "a.tif", []
    forms = itertools.product([False, True][: samples.ndim - 1], [None, "zlib"], "<>", [None, (16, 16)])
    for is_planar, compression, byte_order, tile in forms:
        tifffile.imwrite(
            path,
            widened(np.moveaxis(samples, 2, 0) if is_planar else samples, dtype),
            photometric=photometric,
            planarconfig=None if samples.ndim == 2 else "separate" if is_planar else "contig",
            extrasamples=["unassalpha"] if kind in ("grey and alpha", "RGBA") else None,
            compression=compression,
            byteorder=byte_order,
            tile=tile,
        )
        try:
            np.testing.assert_array_equal(pixels(path, full_range(dtype)), np.dstack([expected, OPAQUE]))
        except InputError as error:
            refusals.append(str(error))
    for refusal in refusals:
        assert f"× {8 * np.dtype(dtype).itemsize}-bit" in refusal
    if (dtype == "u1" and kind != "grey and alpha") or (kind, dtype) == ("grey", "u2"):
        assert not refusals


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
def test_a_tiff_is_turned_upright_and_is_no_negative(tmp_path, dtype, compression, photometric):
    for orientation, stored in STORED.items():
        samples = widened(255 - stored if photometric == "miniswhite" else stored, dtype)
        tag = 274, "H", 1, orientation
        tifffile.imwrite(tmp_path / "a.tif", samples, photometric=photometric, compression=compression, extratags=[tag])
        np.testing.assert_array_equal(pixels(tmp_path / "a.tif")[..., 0], GREY)


def test_float_colours_are_refused_with_the_cure(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", widened(COLOUR, "f4"), photometric="rgb")
    with pytest.raises(InputError, match=r"a\.tif: .* 3 × 32-bit float samples per pixel \(RGB\); save it as a PNG"):
        pixels(tmp_path / "a.tif")


def test_16_bit_colours_are_the_same_picture(tmp_path):
    write_png(tmp_path / "a.png", widened(COLOUR, "u2"), 2)
    np.testing.assert_array_equal(pixels(tmp_path / "a.png")[..., :3], COLOUR)


@pytest.mark.parametrize("bits", [10, 12, 14])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_colours_that_use_few_of_16_bits_are_refused_unless_they_are_said_to_be_dark(tmp_path, name, bits):
    path, samples = tmp_path / name, COLOUR.astype(np.uint16) << bits - 8
    write_png(path, samples, 2) if name == "a.png" else tifffile.imwrite(path, samples, photometric="rgb")
    for value_range in None, (0, 2**bits - 1):
        with pytest.raises(InputError, match="only the top 8 bits of 16-bit colours"):
            pixels(path, value_range)
    np.testing.assert_array_equal(pixels(path, (0, 65535))[..., :3], samples >> 8)


def test_the_transparent_value_of_16_bit_grey_is_kept(tmp_path):
    write_png(tmp_path / "a.png", widened(GREY, "u2"), 0, b"tRNS" + struct.pack(">H", 7 * 257))
    np.testing.assert_array_equal(pixels(tmp_path / "a.png")[..., 3], np.where(GREY == 7, 0, 255))


def test_a_dark_picture_of_8_bits_is_as_it_is(tmp_path):
    Image.fromarray(COLOUR // 8).save(tmp_path / "a.png")
    np.testing.assert_array_equal(pixels(tmp_path / "a.png")[..., :3], COLOUR // 8)


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_frames_that_are_left_out_are_a_warning(tmp_path, name):
    Image.fromarray(GREY).save(tmp_path / name, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.warns(UserWarning, match="only the first is read"):
        np.testing.assert_array_equal(pixels(tmp_path / name)[..., 0], GREY)
