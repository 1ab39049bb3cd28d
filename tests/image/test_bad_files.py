"""A bad file gets an error that names its fault, and never a part of a picture."""

import random
import struct

import pytest

from tests.image.files import bmp, exif, noise, picture, png, png_chunk, saved

SIZE = (40, 24)
FILES = {
    "jpeg": saved(picture(SIZE), "JPEG", exif=exif(6)),
    "progressive jpeg": saved(picture(SIZE), "JPEG", progressive=True),
    "jpeg with restarts": saved(picture(SIZE, "CMYK"), "JPEG", restart_marker_blocks=2),
    "png": saved(picture(SIZE, "P"), "PNG"),
    "interlaced png": png(noise(12, 20, 4), 6, 8, interlaced=True),
    "webp": saved(picture(SIZE, "RGBA"), "WEBP", exif=exif(6)),
    "lossless webp": saved(picture(SIZE), "WEBP", lossless=True),
    "animated webp": saved(
        picture(SIZE), "WEBP", save_all=True, append_images=[picture(SIZE, seed=1)]
    ),
    "gif": saved(picture(SIZE, "P"), "GIF"),
    "bmp": saved(picture((19, 12)), "BMP"),
    "bmp with runs": bmp((8, 40), 4, bytes.fromhex("0312 0005 12345000 0000") * 40, 2, colours=16),
}


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_is_whole_or_refused(probe, name):
    file = FILES[name]
    whole = probe.decode(file).tobytes()
    for length in range(18, len(file)):
        reply = probe.try_decode(file[:length])
        if "error" in reply:
            assert "is truncated" in reply["error"], length
        else:
            assert length >= len(file) - 12
            assert reply["data"] == whole, length
    for length in range(18):
        assert probe.refusal(file[:length])


@pytest.mark.parametrize("name", FILES)
def test_changed_bytes_break_neither_the_process_nor_the_memory_bound(probe, name):
    chance = random.Random(name)
    refused = 0
    for _ in range(400):
        file = bytearray(FILES[name])
        for _ in range(chance.randint(1, 3)):
            file[chance.randrange(chance.choice([64, 256, len(file)]))] = chance.randrange(256)
        reply = probe.try_decode(bytes(file), most_pixels=1 << 20)
        assert reply.get("is_invalid_input", True)
        refused += "error" in reply
    assert refused > 0


def test_lost_pixels_are_an_error(probe):
    file = saved(picture((200, 200)), "JPEG")
    assert "JPEG file is damaged" in probe.refusal(file[:-200] + file[-2:])
    assert "JPEG file is damaged" in probe.refusal(file[:2000] + file[3000:])
    assert "JPEG file is damaged" in probe.refusal(file[:3000] + file[2000:])

    file = probe.write_jpeg(picture(), scans=[(0, 0, 63), (1, 0, 63), (2, 0, 63)])
    assert "has no scan" in probe.refusal(file[: file.rindex(b"\xff\xda")] + b"\xff\xd9")
    assert "truncated" in probe.refusal(probe.write_jpeg(picture(), arithmetic=True)[:-50])

    file = bytearray(png(noise(30, 30, 3), 2, 8))
    file[-30] ^= 1
    assert "PNG file is damaged" in probe.refusal(bytes(file))


def test_work_without_end_is_refused(probe):
    scans = [(channel, index, index) for index in range(64) for channel in range(3)]
    assert "more than 64 scans" in probe.refusal(probe.write_jpeg(picture(), scans=scans))
    surplus = noise(200_000).astype("uint8").tobytes()
    assert "far more pixels" in probe.refusal(png(noise(2, 2, 3), 2, 8, surplus=surplus))


def test_the_size_comes_from_the_header_alone(probe):
    def header(width, height):
        fields = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
        return b"\x89PNG\r\n\x1a\n" + png_chunk(b"IHDR", fields)

    assert probe.try_decode(header(65535, 60000))["size"] == [65535, 60000]
    assert "is 65536 x 1 pixels" in probe.refusal(header(65536, 1))
    assert "is 5 x 0 pixels" in probe.refusal(header(5, 0))
    assert "is 1 x 2147483648 pixels" in probe.refusal(bmp((1, -(1 << 31)), 24, b""))


def test_rare_variants_are_named(probe):
    twelve_bits = FILES["jpeg"].replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    assert "not supported: Unsupported JPEG data precision 12" in probe.refusal(twelve_bits)
    assert "not supported: compression 5" in probe.refusal(bmp(SIZE, 24, FILES["png"], 5))
    assert "copied as text" in probe.refusal(FILES["png"].replace(b"\r\n", b"\n"))


OTHER_FORMATS = {
    "is empty": b"",
    "TIFF": saved(picture(mode="L").convert("I;16"), "TIFF"),
    "AVIF": saved(picture(), "AVIF"),
    "JPEG 2000": saved(picture(), "JPEG2000"),
    "ICO": saved(picture(), "ICO"),
    "PDF": saved(picture(), "PDF"),
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    "MP4": b"\0\0\0\x18ftypisom\0\0\0\0",
    "WAV audio": b"RIFF\x24\0\0\0WAVEfmt ",
    "SVG": b'<?xml version="1.0"?>\n<svg width="1"/>',
    "HTML": b"\xef\xbb\xbf\n<!DOCTYPE HTML><body><svg/>",
    "still in base64": b"iVBORw0KGgoAAAANSUhEUg",
    "is text": b"BMW is not a bitmap at all",
    "it begins 01 02 fe": b"\1\2\xfe",
}


@pytest.mark.parametrize("name", OTHER_FORMATS)
def test_other_formats_are_named(probe, name):
    assert name in probe.refusal(OTHER_FORMATS[name])
