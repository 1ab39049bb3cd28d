"""Resizing gives Pillow's bytes. The probe's buffers end at pages that cannot be touched."""

import random

import numpy as np
import pytest
from PIL import Image

from tests.image.files import noise

FILTERS = ["BILINEAR", "BICUBIC", "LANCZOS"]
SHAPES = [
    ((640, 480), (224, 224)),
    ((480, 640), (448, 308)),  # the height first
    ((100, 75), (448, 336)),
    ((300, 200), (300, 77)),
    ((300, 201), (77, 201)),
    ((300, 200), (300, 200)),
    ((257, 27), (252, 28)),
    ((1, 1), (56, 56)),
    ((500, 400), (1, 1)),
    ((3, 2000), (28, 560)),
    ((20000, 3), (7, 28)),
    ((100, 100), (90, 80)),  # either side of the choice of the first pass
    ((100, 100), (90, 79)),
]


def resize(probe, pixels, to, filter_name, gap_bytes=0):
    height, width, _ = pixels.shape
    data = bytes(gap_bytes).join(row.tobytes() for row in pixels)
    layout = {"from": (width, height), "row_bytes": 3 * width + gap_bytes}
    return probe.ask("resize", data, to=to, filter=filter_name, **layout)


@pytest.mark.parametrize("kernels", ["", "portable"])
@pytest.mark.parametrize("filter_name", FILTERS)
def test_equals_pillow(probe_with, filter_name, kernels):
    probe = probe_with(PLIMSOLL_CPU_KERNELS=kernels)
    chance = random.Random(0)

    def any_size():
        return tuple(chance.randint(1, chance.choice([8, 40, 200])) for _ in range(2))

    for seed, (size, to) in enumerate(SHAPES + [(any_size(), any_size()) for _ in range(300)]):
        # Black and white alone make the filters overshoot.
        levels = chance.choice([2, 256])
        pixels = noise(size[1], size[0], 3, below=levels, seed=seed) * (255 // (levels - 1))
        pixels = pixels.astype(np.uint8)
        reply = resize(probe, pixels, to, filter_name, gap_bytes=chance.choice([0, 5]))
        expected = Image.fromarray(pixels).resize(to, Image.Resampling[filter_name])
        assert reply["data"] == expected.tobytes(), (size, to)
        assert reply["peak_bytes"] == 0


@pytest.mark.parametrize("size", [(2000, 1500), (1000, 3000)])
def test_the_work_buffer_is_a_few_rows(probe, size):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    assert resize(probe, pixels, (896, 896), "LANCZOS")["work_bytes"] < 150 << 10
