"""What the operators should give, in NumPy."""

import io

import numpy as np
from PIL import Image

# The radius of each filter, and its height at a distance.
FILTERS = {
    "LINEAR": (1, lambda x: 1 - x),
    "CUBIC": (
        2,
        lambda x: np.where(x < 1, 1.5 * x**3 - 2.5 * x**2 + 1, -0.5 * (x - 1) * (x - 2) ** 2),
    ),
    "LANCZOS3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


def decoded(file):
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def weights(length, count, name, antialias):
    """A row for each pixel of the result. Taps outside the picture repeat its edge."""
    radius, height = FILTERS[name]
    step = length / count
    stretch = max(step, 1) if antialias else 1
    margin = int(radius * stretch) + 2
    taps = np.arange(-margin, length + margin)
    distances = np.abs(taps + 0.5 - (np.arange(count)[:, None] + 0.5) * step) / stretch
    spread = np.where(distances < radius, height(distances), 0)
    folded = np.zeros((length, count))
    np.add.at(folded, taps.clip(0, length - 1), spread.T)
    return (folded / folded.sum(0)).T


def resized(image, height, width, name="LINEAR", antialias=True):
    """In floats, and not clamped."""
    down = weights(image.shape[0], height, name, antialias)
    across = weights(image.shape[1], width, name, antialias)
    return np.einsum("yi,ijc,xj->yxc", down, image.astype(float), across, optimize=True)


def assert_rounds_to(levels, exact):
    assert (levels.dtype, levels.shape) == (np.uint8, exact.shape)
    assert np.abs(levels - exact.clip(0, 255)).max() < 0.52
