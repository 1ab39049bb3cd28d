"""Good files give Pillow's pixels. The probe's client checks the memory of each decoding."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.image.files import (
    as_pillow_reads,
    bmp,
    exif,
    low_bits_first,
    noise,
    picture,
    png,
    png_chunk,
    riff_chunk,
    saved,
    webp,
)
from tests.image.probe_client import BACKGROUND

SIZES = [(61, 43), (1, 1), (1, 70), (300, 2), (257, 27)]
# The format, the mode, and how Pillow saves it.
KINDS = [
    *[("JPEG", mode, {}) for mode in ("L", "RGB", "CMYK")],
    *[("JPEG", mode, {"progressive": True}) for mode in ("L", "RGB", "CMYK")],
    ("JPEG", "RGB", {"subsampling": "4:4:4", "quality": 100}),
    ("JPEG", "RGB", {"subsampling": "4:2:2", "restart_marker_blocks": 3}),
    ("JPEG", "RGB", {"keep_rgb": True}),
    *[("PNG", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")],
    *[("WEBP", mode, {"method": 2}) for mode in ("RGB", "RGBA")],
    *[("WEBP", mode, {"lossless": True, "method": 2}) for mode in ("1", "P", "RGB", "RGBA")],
    *[("GIF", mode, {"interlace": False}) for mode in ("1", "L", "P")],
    ("GIF", "P", {"interlace": True, "transparency": 3, "comment": "a" * 600}),
    *[("BMP", mode, {}) for mode in ("1", "L", "P", "RGB", "RGBA")],
]
# PNG's colour type, its channels, and its bits a sample.
PNG_KINDS = [(0, 1, bits) for bits in (1, 2, 4, 8)] + [(3, 1, bits) for bits in (1, 2, 4, 8)]
PNG_KINDS += [(kind, count, bits) for kind, count in [(2, 3), (4, 2), (6, 4)] for bits in (8, 16)]


@pytest.fixture
def same_as_pillow(probe):
    return lambda file: assert_array_equal(probe.decode(file), as_pillow_reads(file))


@pytest.mark.parametrize(("file_format", "mode", "options"), KINDS, ids=str)
def test_what_pillow_writes(probe, same_as_pillow, file_format, mode, options):
    for size in [*SIZES, (640, 480), (16000, 9), (9, 16000)]:
        file = saved(picture(size, mode), file_format, **options)
        same_as_pillow(file)
    assert probe.try_decode(file, most_pixels=0)["format"].upper() == file_format


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("JPEG", "RGB"), ("JPEG", "CMYK"), ("PNG", "RGBA"), ("WEBP", "RGB"), ("WEBP", "RGBA")],
)
def test_orientations(same_as_pillow, file_format, mode, orientation):
    for endian in "<>":
        same_as_pillow(saved(picture((150, 37), mode), file_format, exif=exif(orientation, endian)))


@pytest.mark.parametrize("orientation", range(2, 9))
def test_an_interlaced_png_with_its_orientation_last(same_as_pillow, orientation):
    tags = png_chunk(b"eXIf", exif(orientation)[6:])
    same_as_pillow(png(noise(19, 30, 3), 2, 8, interlaced=True, after=tags))


def test_damaged_exif_turns_nothing(probe):
    file = saved(picture(), "JPEG")
    whole = exif(6)
    wild_offset = whole[:10] + b"\xff" * 4 + whole[14:]
    for tags in [wild_offset, *[whole[:length] for length in range(whole.index(b"\x06\0") + 1)]]:
        segment = b"\xff\xe1" + struct.pack(">H", len(tags) + 2) + tags
        assert_array_equal(probe.decode(file[:2] + segment + file[2:]), probe.decode(file))


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"sampling": [(1, 2)]}),
        ("RGB", {"sampling": [(4, 1)]}),
        ("RGB", {"sampling": [(1, 4)]}),
        ("RGB", {"sampling": [(4, 2)]}),
        ("RGB", {"sampling": [(3, 1)]}),
        ("RGB", {"sampling": [(2, 2), (2, 1), (1, 2)]}),
        ("RGB", {"sampling": [(1, 1), (2, 2), (2, 2)]}),
        ("RGB", {"scans": [(0, 0, 63), (1, 0, 63), (2, 0, 63)]}),
        ("RGB", {"arithmetic": True}),
        ("CMYK", {"ycck": True}),
    ],
    ids=str,
)
def test_rare_jpegs(probe, same_as_pillow, mode, options, progressive):
    for size in [*SIZES, (5000, 40)]:
        same_as_pillow(probe.write_jpeg(picture(size, mode), progressive=progressive, **options))


def test_harmless_flaws_of_a_jpeg(probe):
    file = saved(picture(), "JPEG")
    tables = file.index(b"\xff\xdb")
    for flawed in [
        file[:-2],
        file + b"a motion photo's video",
        file[:-2] + b"\1\2\3" + file[-2:],
        file[:-2] + bytes(5000) + file[-2:],
        file[:tables] + b"stray" * 20 + file[tables:],
    ]:
        assert_array_equal(probe.decode(flawed), as_pillow_reads(file))


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("colour_type", "channels", "bits"), PNG_KINDS)
def test_every_png_layout(same_as_pillow, colour_type, channels, bits, interlaced):
    before = png_chunk(b"gAMA", struct.pack(">I", 100_000))
    if colour_type == 3:
        before += png_chunk(b"PLTE", noise(1 << bits, 3).astype(np.uint8).tobytes())
        before += png_chunk(b"tRNS", noise(1 << bits - 1).astype(np.uint8).tobytes())
    for width, height in [*SIZES, (3, 3), (5, 2), (20000, 2)]:
        samples = noise(height, width, channels, below=1 << bits)
        same_as_pillow(png(samples, colour_type, bits, interlaced, before))


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3)])
@pytest.mark.parametrize("bits", [8, 16])
def test_a_png_keeps_its_high_bytes_and_its_transparent_colour(probe, colour_type, channels, bits):
    samples = noise(20, 30, channels, below=1 << bits)
    key = samples[3, 4]
    samples[3, 5] = key ^ 1
    file = png(samples, colour_type, bits, before=png_chunk(b"tRNS", key.astype(">u2").tobytes()))
    is_key = (samples == key).all(axis=2, keepdims=True)
    assert_array_equal(probe.decode(file), np.where(is_key, BACKGROUND, samples >> bits - 8))


def test_every_level_under_every_alpha(same_as_pillow):
    same_as_pillow(png(np.dstack(np.mgrid[:256, :256]), 4, 8))


def test_a_png_with_huge_metadata_takes_no_more_memory(probe):
    samples = noise(5, 5, 3)
    inflating = b"name\0\0" + zlib.compress(bytes(7 << 20))
    chunks = png_chunk(b"zTXt", inflating) + png_chunk(b"iCCP", inflating)
    chunks += png_chunk(b"tEXt", b"name\0" + bytes(9 << 20)) + png_chunk(b"eXIf", bytes(1 << 20))
    assert_array_equal(probe.decode(png(samples, 2, 8, before=chunks)), samples)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize(
    ("file_format", "options"),
    [("GIF", {}), ("PNG", {}), ("WEBP", {}), ("WEBP", {"lossless": True}), ("MPO", {})],
)
def test_an_animation_gives_its_first_frame(same_as_pillow, file_format, options, mode):
    mode = "RGB" if file_format == "MPO" else mode
    first, *rest = [picture(mode=mode, seed=seed) for seed in range(3)]
    same_as_pillow(saved(first, file_format, save_all=True, append_images=rest, **options))


def test_a_webp_frame_within_its_canvas(same_as_pillow):
    def numbers(*values):
        return b"".join(value.to_bytes(3, "little") for value in values)

    pixels = saved(picture((20, 10)), "WEBP")[12:]
    canvas = riff_chunk(b"VP8X", b"\x12\0\0\0" + numbers(49, 39))
    frame = riff_chunk(b"ANMF", numbers(3, 4, 19, 9, 100) + b"\0" + pixels)
    same_as_pillow(webp(canvas, riff_chunk(b"ANIM", bytes(6)), frame))


@pytest.mark.parametrize("options", [{}, {"transparency": 5}])
@pytest.mark.parametrize("screen", [(90, 80), (10, 10)])
def test_a_gif_frame_that_is_not_its_screen(same_as_pillow, screen, options):
    file = saved(picture(mode="P"), "GIF", **options)
    size = struct.pack("<HH", 61, 43)
    file = file.replace(b",\0\0\0\0" + size, b",\7\0\3\0" + size)
    same_as_pillow(file[:6] + struct.pack("<HH", *screen) + file[10:])


def test_a_gif_of_one_colour(same_as_pillow):
    same_as_pillow(saved(Image.new("L", (3000, 3000), 9), "GIF"))


@pytest.mark.parametrize(
    "layout",
    [
        {"bits": 1, "colours": 2},
        {"bits": 4, "colours": 16},
        {"bits": 8, "colours": 100},
        {"bits": 8, "colours": 256, "header_bytes": 12},
        {"bits": 24, "header_bytes": 12},
        {"bits": 16},
        {"bits": 24, "header_bytes": 124},
        {"bits": 32},
        {"bits": 16, "compression": 3, "masks": (0xF800, 0x7E0, 0x1F)},
        {"bits": 32, "compression": 3, "masks": (0xFF000000, 0xFF0000, 0xFF00)},
        {
            "bits": 32,
            "compression": 3,
            "masks": (255, 255 << 8, 255 << 16, 255 << 24),
            "header_bytes": 108,
        },
    ],
    ids=str,
)
def test_bmp_layouts(same_as_pillow, layout):
    for width, height in SIZES:
        pixels = noise(height, (width * layout["bits"] + 31) // 32 * 4).astype(np.uint8).tobytes()
        same_as_pillow(bmp((width, height), pixels=pixels, **layout))
        if layout.get("header_bytes") != 12:
            same_as_pillow(bmp((width, -height), pixels=pixels, **layout))


def test_bmp_runs(same_as_pillow):
    # A run, literal pixels, a short row, a jump, a run past the edge, and the end.
    runs = "0312 {} 0000  0256 0000  0002 0201 0978 0000  089a 0001"
    for bits, compression, literal in [(8, 1, "0005 0102030405 00"), (4, 2, "0005 123450 00")]:
        pixels = bytes.fromhex(runs.format(literal))
        same_as_pillow(bmp((8, 5), bits, pixels, compression, colours=1 << bits))


def test_a_bmp_with_unused_alpha_is_opaque_and_wide_channels_are_scaled(probe):
    masks = (0x3FF << 20, 0x3FF << 10, 0x3FF, 3 << 30)
    file = bmp((1, 1), 32, struct.pack("<I", 1023 << 20 | 512 << 10 | 4), 3, 124, masks)
    assert probe.decode(file).tolist() == [[[255, 128, 1]]]


def test_a_small_webp_that_needs_huge_tables_says_so(probe):
    def only(*symbols):
        return [field for symbol in symbols for field in [(0b101, 3), (symbol, 8)]]

    def file_of(code_sets):
        red, green = divmod(code_sets - 1, 256)
        header = [(0x2F, 8), (199, 14), (199, 14), (0, 4)]
        cache_and_blocks = [(0, 1), (1, 1), (11, 4), (1, 1), (0, 3)]
        choice_of_set = [(0, 1), *only(green, red, 0, 0, 0)]
        fields = header + cache_and_blocks + choice_of_set + only(2, 1, 3, 255, 0) * code_sets
        return webp(riff_chunk(b"VP8L", low_bits_first(fields) + bytes(8)))

    assert (probe.decode(file_of(1000)) == (1, 2, 3)).all()
    assert probe.try_decode(file_of(1000))["peak_bytes"] > 10 << 20
    assert probe.try_decode(file_of(1))["work_bytes"] < 1 << 20


@pytest.mark.parametrize(
    ("file_format", "mode", "options"),
    [
        ("JPEG", "RGB", {"exif": exif(6)}),
        ("JPEG", "RGB", {"progressive": True}),
        ("PNG", "RGBA", {"compress_level": 1}),
        ("WEBP", "RGB", {"method": 0}),
        ("WEBP", "RGBA", {"lossless": True, "method": 1, "quality": 20}),
    ],
    ids=["rotated", "progressive", "png", "lossy", "lossless"],
)
def test_the_announced_memory_is_near_the_truth(probe, file_format, mode, options):
    reply = probe.try_decode(saved(picture((1600, 1200), mode), file_format, **options))
    assert 0 < reply["peak_bytes"] <= reply["work_bytes"] < 1.5 * reply["peak_bytes"] + (300 << 10)
