"""Pictures, what Pillow makes of a file, and the files that Pillow cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps

from tests.image.probe_client import BACKGROUND

ADAM7 = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4)]
ADAM7 += [(0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2)]


def noise(*shape, below=256, seed=0):
    return np.random.default_rng(seed).integers(below, size=shape)


def picture(size=(61, 43), mode="RGB", seed=0):
    """Smooth shapes under grain, with no symmetry."""
    shapes = Image.fromarray(noise(5, 7, 4, seed=seed).astype(np.uint8), "CMYK").resize(size)
    grainy = np.asarray(shapes) * 1.4 - 70 + noise(size[1], size[0], 4, below=40, seed=seed)
    bands = Image.fromarray(grainy.clip(0, 255).astype(np.uint8))
    if mode == "CMYK":
        return Image.frombytes(mode, size, bands.tobytes())
    return (bands if "A" in mode else bands.convert("RGB")).convert(mode)


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F] = "a camera"
    tags[0x112] = orientation
    return tags.tobytes()


def as_pillow_reads(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    result = Image.new("RGB", image.size, BACKGROUND)
    result.paste(image, mask=image.getchannel("A"))
    return np.asarray(result)


def packed(samples, bits):
    """One row, with the first sample in the highest bits."""
    places = np.arange(bits - 1, -1, -1)
    return np.packbits((samples.reshape(-1, 1) >> places & 1).astype(np.uint8)).tobytes()


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(samples, colour_type, bits, interlaced=False, before=b"", after=b"", surplus=b""):
    height, width = samples.shape[:2]
    passes = ADAM7 if interlaced else [(0, 0, 1, 1)]
    grids = [samples[top::y_step, left::x_step] for left, top, x_step, y_step in passes]
    rows = b"".join(b"\0" + packed(row, bits) for grid in grids if grid.size for row in grid)
    header = struct.pack(">IIBBBBB", width, height, bits, colour_type, 0, 0, interlaced)
    chunks = [png_chunk(b"IHDR", header), before, png_chunk(b"IDAT", zlib.compress(rows + surplus))]
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, after, png_chunk(b"IEND", b"")])


def bmp(size, bits, pixels, compression=0, header_bytes=40, masks=(), colours=0):
    if header_bytes == 12:
        header = struct.pack("<IHHHH", 12, *size, 1, bits)
    else:
        header = struct.pack("<IiiHHI12xI4x", header_bytes, *size, 1, bits, compression, colours)
        header = (header + struct.pack(f"<{len(masks)}I", *masks)).ljust(header_bytes, b"\0")
    header += noise(colours, 3 if header_bytes == 12 else 4).astype(np.uint8).tobytes()
    offset = 14 + len(header)
    return b"BM" + struct.pack("<I4xI", offset + len(pixels), offset) + header + pixels


def riff_chunk(kind, body):
    return kind + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)


def webp(*chunks):
    return riff_chunk(b"RIFF", b"WEBP" + b"".join(chunks))


def low_bits_first(fields):
    """Each field is a value and its count of bits."""
    text = "".join(f"{value:0{bits}b}"[::-1] for value, bits in fields)
    return int(text[::-1], 2).to_bytes((len(text) + 7) // 8, "little")
