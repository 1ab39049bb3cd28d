"""PIL images and arrays as files, so that they take the same way as any other image.

The file is a PNG. Where it is not compressed, it costs little more than a copy.
"""

import io
import struct
import zlib
from collections.abc import Callable
from typing import Any

from .errors import InvalidInputError

_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by channels
_STRIP_BYTES = 96 * 1024
_ORIENTATION_TAG = 0x0112


def _chunk(kind: bytes, data: bytes) -> list[bytes]:
    check = zlib.crc32(data, zlib.crc32(kind))
    return [struct.pack(">I", len(data)), kind, data, struct.pack(">I", check)]


def _png(
    read_rows: Callable[[int, int], bytes],
    size: tuple[int, int],
    channels: int,
    bits: int,
    should_compress: bool,
) -> bytes:
    """A strip at a time, since only the file itself has been charged."""
    width, height = size
    if not (width and height):
        raise InvalidInputError(f"it has no pixels, being {width} x {height}")
    row_bytes = width * channels * bits // 8
    strip_rows = max(_STRIP_BYTES // row_bytes, 1)
    file, packer = io.BytesIO(), zlib.compressobj(1 if should_compress else 0)
    header = struct.pack(">IIBBBBB", width, height, bits, _COLOUR_TYPES[channels], 0, 0, 0)
    file.writelines([b"\x89PNG\r\n\x1a\n", *_chunk(b"IHDR", header)])
    for top in range(0, height, strip_rows):
        strip = read_rows(top, min(top + strip_rows, height))
        # Each row follows a zero, which says that it is not filtered.
        rows = [b"", *(strip[at : at + row_bytes] for at in range(0, len(strip), row_bytes))]
        if packed := packer.compress(b"\0".join(rows)):
            file.writelines(_chunk(b"IDAT", packed))
    file.writelines([*_chunk(b"IDAT", packer.flush()), *_chunk(b"IEND", b"")])
    return file.getvalue()


def is_pil_image(value: Any) -> bool:
    return hasattr(value, "getexif") and hasattr(value, "convert")


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def file_of_pil_image(image: Any, should_compress: bool) -> bytes:
    from PIL import ImageOps

    # Older Pillow opens a 16-bit PNG as "I".
    has_16_bits = image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PNG")
    try:
        image.load()
        if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
            image = ImageOps.exif_transpose(image)
    except (OSError, ValueError, SyntaxError) as error:
        raise InvalidInputError(f"Pillow cannot read it: {error}") from None

    def rows_as(mode: str, raw_mode: str) -> Callable[[int, int], bytes]:
        return lambda top, end: (
            image.crop((0, top, image.width, end)).convert(mode).tobytes("raw", raw_mode)
        )

    if has_16_bits:
        return _png(rows_as("I", "I;16B"), image.size, 1, 16, should_compress)
    if image.mode in ("F", "I"):
        raise InvalidInputError(
            f"it has the mode {image.mode}, whose range is unknown; convert it to RGB"
        )
    has_alpha = "transparency" in image.info or image.mode in ("LA", "La", "PA", "RGBA", "RGBa")
    mode = "RGBA" if has_alpha else "RGB"
    if should_compress and all(image.size):
        # Pillow's filters about halve a photograph.
        file = io.BytesIO()
        image.convert(mode).save(file, "PNG", compress_level=1)
        return file.getvalue()
    return _png(rows_as(mode, mode), image.size, channels=len(mode), bits=8, should_compress=False)


def file_of_array(array: Any, should_compress: bool) -> bytes:
    """From NumPy or PyTorch, with the channels last, first or absent."""
    kind = str(array.dtype).removeprefix("torch.")
    if kind not in ("uint8", "uint16"):
        raise InvalidInputError(
            f"its array holds {kind}, whose range is unknown; give uint8 from 0 to 255, or uint16"
        )
    if hasattr(array, "cpu"):
        array = array.cpu().numpy()
    shape = tuple(array.shape)
    if len(shape) == 2:
        array = array[:, :, None]
    elif len(shape) == 3 and shape[2] not in _COLOUR_TYPES and shape[0] in _COLOUR_TYPES:
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in _COLOUR_TYPES:
        raise InvalidInputError(
            f"its array has the shape {shape}; give (height, width), with 1 to 4 channels or none"
        )
    height, width, channels = array.shape
    stored = ">u2" if kind == "uint16" else "u1"
    return _png(
        lambda top, end: array[top:end].astype(stored).tobytes(),
        (width, height),
        channels,
        8 * array.itemsize,
        should_compress,
    )
