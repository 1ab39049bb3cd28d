"""Files of every format, padded and damaged, and samples that cannot be served."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.image.files import exif, noise, picture, saved
from tests.pipeline.reference import assert_rounds_to, decoded, resized

FILES = {
    "jpeg": saved(picture(), "JPEG"),
    "progressive": saved(picture(), "JPEG", progressive=True),
    "grey": saved(picture(mode="L"), "JPEG"),
    "cmyk": saved(picture(mode="CMYK"), "JPEG"),
    "png": saved(picture(mode="RGBA"), "PNG"),
    "gif": saved(picture(mode="P"), "GIF", transparency=3),
    "webp": saved(picture(mode="RGBA"), "WEBP"),
    "lossless": saved(picture(), "WEBP", lossless=True),
    "flat": saved(Image.new("RGB", (900, 700)), "WEBP"),
    "bmp": saved(picture(), "BMP"),
}


def test_every_format_may_be_padded_and_drops_its_alpha(probe):
    probe.load("image")
    for name, file in FILES.items():
        for padding in (0, 1, 256, 5000):
            assert np.array_equal(probe.run(file + bytes(padding))[0], decoded(file)), name


def test_every_format_is_resized_as_it_is_decoded(probe):
    probe.load("fn.flip(fn.crop(fn.resize(image, size=[20, 30]), crop=[10, 30]), vertical=1)")
    for file in FILES.values():
        assert_rounds_to(probe.run(file)[0], resized(decoded(file), 20, 30)[14:4:-1, ::-1])


def test_grey(probe):
    probe.load("fn.decoders.image(file, output_type=types.GRAY)")
    for name, file in FILES.items():
        image = Image.open(io.BytesIO(file))
        image.draft("L", None)  # a JPEG's own luma
        if image.mode == "CMYK":
            light = 255 - np.asarray(image).astype(int)
            image = Image.fromarray((light[..., :3] * light[..., 3:] // 255).astype(np.uint8))
        expected = np.asarray(image.convert("RGB").convert("L"))
        assert np.array_equal(probe.run(file)[0], expected[..., None]), name


@pytest.mark.parametrize("name", sorted(FILES.keys() - {"bmp", "flat"}))
def test_a_truncated_file_is_an_error_padded_or_not(probe, name):
    # The damage lies outside the rows that are read.
    probe.load("fn.crop(image, crop=[1, 1], crop_pos_y=0)")
    file = FILES[name]
    # Zeros are valid WebP, so there a short cut cannot always be told from another picture.
    shortest_cut = 300 if file.startswith(b"RIFF") else 1
    for cut in range(shortest_cut, len(file) - 20, 37):
        if name != "png" or cut > 4:  # its last checksum guards nothing
            probe.run_error(file[:-cut] + bytes(cut + 100))
        probe.run_error(file[:-cut])
    assert "truncated" in probe.run_error(file[: len(file) // 2] + bytes(len(file)))


def test_damaged_files_stay_within_their_memory(probe):
    probe.load("fn.resize(image, size=[9, 9])", most_pixels=1 << 20)
    errors = 0
    for seed, file in enumerate([*FILES.values()] * 40):
        damaged = np.frombuffer(file, np.uint8).copy()
        damaged[noise(3, below=min(len(file), 700), seed=seed)] = noise(3, seed=seed)
        reply = probe.try_run(damaged.tobytes())
        assert reply.get("is_invalid_input", True)
        errors += "error" in reply
    assert errors > 100


def test_what_is_no_picture(probe):
    probe.load("image")
    assert probe.run_error(b"") == probe.run_error(bytes(500)) == "the file is empty"
    assert "TIFF" in probe.run_error(saved(picture(), "TIFF"))
    assert "is FP32, and the pipeline declares UINT8" in probe.run_error({"FILE": np.float32([1])})


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_turns_a_picture_only_when_asked(probe, kind):
    files = [saved(picture(), kind, exif=exif(turn)) for turn in range(1, 9)]
    stored = [decoded(file) for file in files]
    upright = [np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(f)))) for f in files]
    for body, applies_exif, expected in [
        ("image", False, stored),
        ("image", True, upright),
        ("fn.experimental.decoders.image(file)", False, upright),
        ("fn.experimental.decoders.image(file, adjust_orientation=False)", True, stored),
    ]:
        probe.load(body, applies_exif=applies_exif)
        for file, pixels in zip(files, expected, strict=True):
            assert np.array_equal(probe.run(file)[0], pixels)


def test_too_many_pixels_are_refused_from_the_header(probe):
    probe.load("image", most_pixels=61 * 43)
    probe.run(FILES["jpeg"])
    reply = probe.try_run(saved(picture((62, 43)), "JPEG"), only_prepare=True)
    assert "62 x 43 pixels, which is more than the limit of 2623" in reply["error"]


def test_a_window_larger_than_the_picture(probe):
    probe.load("fn.crop(image, crop=[50, 50])")
    assert probe.run_error(FILES["jpeg"]) == (
        "fn.crop: the window of 50 x 50 pixels is larger than the picture, which is 61 x 43"
    )


def test_sizes_from_a_request_are_checked(probe):
    probe.load("fn.resize(image, size=fn.external_source(name='SIZE'))")
    for size, words in [
        (np.float32([np.nan, 1]), "`size` is nan"),
        (np.float32([1, np.inf]), "`size` is inf"),
        (np.int64([2**62, 1]), "must be from -65535 to 65535"),
        (np.int32([65535, 0]), "a side would be 92968 pixels"),
        (np.int32([1, 2, 3]), "has 3 numbers, and must have at most 2"),
        (np.int32([]), "has 0 numbers"),
        (np.zeros(9999, np.int32), "too large for a constant or an argument"),
    ]:
        assert words in probe.run_error({"FILE": FILES["jpeg"], "SIZE": size})
    largest = probe.try_run({"FILE": FILES["jpeg"], "SIZE": [65535, 65535]}, only_prepare=True)
    assert largest["outputs"][0]["shape"] == [65535, 65535, 3]


def test_odd_regions_stay_inside_the_picture(probe):
    probe.load("""
        start, end, size, kind = (fn.external_source(name=name) for name in "ABSK")
        fn.resize(image, roi_start=start, roi_end=end, size=size, interp_type=kind)
    """)
    places = np.float32([0, 1e-30, 0.5, 7, 7.0001, 43, 61, -3, 900, -900])
    for seed in range(400):
        start, end, size = places[noise(3, 2, below=len(places), seed=seed)]
        sample = {"FILE": FILES["jpeg"], "A": start, "B": end, "S": size / 9, "K": seed % 6}
        reply = probe.try_run(sample, only_prepare=True)
        if "error" in reply:
            assert "a side would be" in reply["error"]
        elif np.prod(reply["outputs"][0]["shape"]) < 1e6:
            assert probe.run(sample)[0].shape[2] == 3


def test_raw_inputs_are_checked(probe):
    probe.load("fn.resize(fn.external_source(name='RAW', dtype=types.UINT8), size=[2, 2])")
    for raw, words in [
        (
            np.zeros((2, 2, 3), np.float32),
            "the input `RAW` is FP32, and the pipeline declares UINT8",
        ),
        (np.zeros(5, np.uint8), "it takes an image"),
        (np.zeros((1, 2, 2, 3), np.uint8), "operators support at most 3"),
        (np.zeros((0, 2, 3), np.uint8), "each side must be from 1"),
        (np.zeros((0, 2**31, 2**31), np.uint8), "is too large"),
    ]:
        assert words in probe.run_error({"RAW": raw})
