#!/usr/bin/env python3
"""Time decoding and resizing beside Pillow, on one thread, and print a Markdown table.

    bench/images.py [--build-dir build]

The pictures are generated: smooth shapes under grain. Each figure is the least of several runs.
Copying the decoded pixels once stands for the hardware's limit.
"""

import argparse
import io
import subprocess
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

REPEATS = 9
RESIZED = (896, 896)


def encoded(size: tuple[int, int], file_format: str, **options: Any) -> bytes:
    chance = np.random.default_rng(0)
    shapes = Image.fromarray(chance.integers(240, size=(30, 40, 3), dtype=np.uint8)).resize(size)
    grain = chance.integers(12, size=(size[1], size[0], 1))
    file = io.BytesIO()
    pixels = (np.asarray(shapes) + grain).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(file, file_format, **options)
    return file.getvalue()


def pillow_milliseconds(file: bytes) -> tuple[float, float]:
    def decode() -> Image.Image:
        image = Image.open(io.BytesIO(file))
        ImageOps.exif_transpose(image, in_place=True)
        return image

    image = decode()
    decode_seconds, resize_seconds = (
        min(timeit.repeat(action, number=1, repeat=REPEATS))
        for action in (decode, lambda: image.resize(RESIZED, Image.Resampling.BICUBIC))
    )
    return 1000 * decode_seconds, 1000 * resize_seconds


def own_milliseconds(file: bytes, build_dir: Path) -> list[float]:
    with tempfile.NamedTemporaryFile() as stored:
        Path(stored.name).write_bytes(file)
        command = [build_dir / "bin" / "image_timer", stored.name, *RESIZED, REPEATS]
        return [float(word) for word in subprocess.check_output(list(map(str, command))).split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, default=Path("build"))
    build_dir = parser.parse_args().build_dir

    sideways = Image.Exif()
    sideways[ExifTags.Base.Orientation] = 6
    files = {
        "JPEG, 4032 x 3024": encoded((4032, 3024), "JPEG", quality=90),
        "The same, held sideways": encoded((4032, 3024), "JPEG", quality=90, exif=sideways),
        "Progressive JPEG, 1920 x 1080": encoded((1920, 1080), "JPEG", progressive=True),
        "PNG, 1920 x 1080": encoded((1920, 1080), "PNG"),
        "WebP, 1920 x 1080": encoded((1920, 1080), "WEBP"),
    }
    print("| Milliseconds | Decode | Pillow's | Resize | Pillow's | One copy of the pixels |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, file in files.items():
        decode, resize, copy = own_milliseconds(file, build_dir)
        pillow_decode, pillow_resize = pillow_milliseconds(file)
        figures = (decode, pillow_decode, resize, pillow_resize, copy)
        print(f"| {name} | " + " | ".join(f"{figure:.1f}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
