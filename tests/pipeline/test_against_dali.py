"""Every operator gives what DALI's CPU operators give, from a dali.py and from a model.dali."""

import numpy as np
import pytest

from tests.harness.dali import Dali
from tests.image.files import exif, noise, picture, png, saved
from tests.pipeline.client import FIRST_BODY_LINE, source_of

pytestmark = pytest.mark.slow

FILES = [
    saved(picture(size, seed=seed), "JPEG", quality=92)
    for seed, size in enumerate([(640, 427), (251, 377), (128, 128), (97, 70)])
]
FILTERS = ["NN", "LINEAR", "CUBIC", "LANCZOS3", "TRIANGULAR", "GAUSSIAN"]
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]

# A resized level may round the other way. The number is what one level comes to in the output.
RESIZED = {
    **{
        f"fn.resize(image, size=[{size}], interp_type=types.INTERP_{name}, antialias={smooth})": 1
        for name in FILTERS
        for size in ("100, 150", "64, 64")
        for smooth in (True, False)
    },
    "fn.flip(fn.resize(image, size=[-300, 99], interp_type=types.INTERP_NN), vertical=1)": 0,
    "fn.crop(fn.resize(image, size=[100, 100], interp_type=types.INTERP_NN), crop=[70, 70])": 0,
    "fn.resize(image, size=[100, 300], min_filter=types.INTERP_NN)": 1,
    "fn.resize(image, resize_x=200)": 1,
    "fn.resize(image, resize_y=75.4)": 1,
    "fn.resize(image, resize_x=-120, resize_y=-90)": 1,
    "fn.resize(image, resize_x=200, mode='stretch')": 1,
    "fn.resize(image, size=90)": 1,
    "fn.resize(image, size=[0, 90])": 1,
    "fn.resize(image, size=[1, 1])": 1,
    "fn.resize(image, resize_shorter=100)": 1,
    "fn.resize(image, resize_shorter=100, subpixel_scale=False)": 1,
    "fn.resize(image, resize_shorter=100, max_size=120)": 1,
    "fn.resize(image, resize_longer=333)": 1,
    "fn.resize(image, size=[80, 120], mode='not_larger')": 1,
    "fn.resize(image, size=[80, 120], mode='not_smaller', max_size=[150, 130])": 1,
    "fn.resize(image, resize_x=200, max_size=150)": 1,
    "fn.resize(image, size=[110, 110], dtype=types.FLOAT)": 0.02,
    "fn.resize(image, size=99, min_filter=types.INTERP_CUBIC, mag_filter=types.INTERP_NN)": 1,
    "fn.resize(image, size=[50, 60], roi_start=[10, 60.5], roi_end=[55, 5])": 1,
    "fn.resize(image, resize_x=70, roi_start=[0.1, 0.2], roi_end=[0.9, 1.1], roi_relative=True)": 1,
    "fn.resize(fn.resize(image, size=[90, 90], dtype=types.FLOAT), size=[50, 130])": 0.02,
    "fn.resize(fn.flip(fn.crop(image, crop=[60, 50]), vertical=1), size=[33, 81])": 1,
    "fn.resize(fn.flip(fn.crop(image, crop=[60, 50])), size=[20, 25], "
    "interp_type=types.INTERP_NN)": 0,
    "fn.resize(fn.transpose(image, perm=[2, 0, 1]), size=[50, 70])": 1,
    "fn.resize(fn.cast(image, dtype=types.INT16) * types.Constant(-3).int16(), size=[50, 70])": 1,
    "fn.resize(fn.decoders.image(file, output_type=types.GRAY), size=[50, 70])": 1,
    "fn.crop(fn.resize(image, resize_shorter=80), crop=[64, 64])": 1,
    f"fn.crop_mirror_normalize(fn.resize(image, size=[99, 99]), mean={MEAN}, std={STD})": 1 / 57.1,
}
EXACT = [
    "image",
    "fn.image_decoder(file, output_type=types.BGR, hw_decoder_load=0.9)",
    "fn.decoders.image(file, output_type=types.GRAY)",
    "fn.decoders.image(file, use_fast_idct=True)",
    "fn.crop(image, crop=[33, 44])",
    "fn.crop(image, crop_h=33, crop_w=44, crop_pos_x=0.3, crop_pos_y=1.0, dtype=types.FLOAT)",
    "fn.crop(image, crop=[33, 44], rounding='truncate')",
    "fn.crop(image, crop=[201, 200], out_of_bounds_policy='pad', fill_values=[1, 2, 3])",
    "fn.crop(image, crop=[201, 200], out_of_bounds_policy='trim_to_shape', crop_pos_x=0.2)",
    "fn.flip(image.gpu()), fn.flip(image, horizontal=0, vertical=1), fn.flip(image, vertical=1)",
    "fn.flip(fn.transpose(image, perm=[1, 0, 2], transpose_layout=False))",
    "fn.flip(fn.transpose(image, perm=[1, 2, 0], output_layout='CHW'))",
    "fn.normalize(image)",
    "fn.normalize(image, axes=[0, 1], ddof=1, epsilon=2.0, scale=3.0, shift=1.0)",
    "fn.normalize(image, axis_names='WC', mean=100.0)",
    "fn.normalize(image, stddev=np.float32([[[3, 0, 5]]]))",
    "fn.normalize(image, mean=np.float32([[[90, 100, 110]]]))",
    "fn.normalize(image, mean=128.0, stddev=3.0, epsilon=16.0, dtype=types.INT8)",
    f"fn.crop_mirror_normalize(image, crop=[33, 44], mean={MEAN}, std={STD}, mirror=1)",
    "fn.crop_mirror_normalize(image, mean=3, scale=2, shift=5, output_layout='HWC')",
    "fn.crop_mirror_normalize(image, std=4, dtype=types.FLOAT16, pad_output=True)",
    "fn.crop_mirror_normalize(image, pad_output=True, fill_values=7)",
    "fn.crop_mirror_normalize(image, crop=[201, 200], crop_pos_x=0.2, mirror=1, mean=[5, 6, 7], "
    "out_of_bounds_policy='pad', fill_values=[1, 2, 3])",
    *(
        f"fn.cast((image - 100.5) * 301, dtype=types.{name})"
        for name in ("UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "FLOAT64", "BOOL")
    ),
    "fn.cast(image * 0.25, dtype=types.FLOAT16)",
    "image + image, image * 2, 1.5 - image, image / 255, 1000 // (image + 1), -image, +image",
    "image * types.Constant(3, types.UINT8), image - types.Constant(3, types.INT8), image * True",
    "(image / 255 - np.float32([0.4, 0.5, 0.6])) / types.Constant([0.2, 0.3, 0.4]), image // 2.5",
    "image - fn.flip(image), fn.decoders.image(file, output_type=types.GRAY) * np.int16([1, 2])",
    "fn.flip(fn.crop(image, crop=[5, 4]) + np.arange(60).reshape(5, 4, 3))",
    "image, fn.constant(idata=[7], shape=[2, 3], dtype=types.INT8) * fn.constant(fdata=[1, 2, 3])",
    "dali.ops.Crop(crop=[20, 30])(fn.decoders.image(file), crop_pos_x=0.1)",
]


@pytest.fixture(scope="session")
def dali():
    with Dali() as running:
        yield running


def compare(probe, dali, body, samples, level=0):
    path = probe.write(source_of(body))
    expected = dali.run(path, samples)
    for file in (path, probe.write(dali.serialize(path), "model.dali")):
        probe.load(file)
        for sample, outputs in zip(samples, expected, strict=True):
            for ours, theirs in zip(probe.run(sample), outputs, strict=True):
                assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
                np.testing.assert_allclose(ours * 1.0, theirs * 1.0, rtol=1e-5, atol=level + 1e-4)


@pytest.mark.parametrize(("body", "level"), [*RESIZED.items(), *((body, 0) for body in EXACT)])
def test_operators(probe, dali, body, level):
    compare(probe, dali, body, [{"FILE": file} for file in FILES], level)


def test_the_classic_pipeline_from_720p_to_4k(probe, dali):
    body = """
        mean = fn.constant(fdata=[0.485, 0.456, 0.406], shape=(1, 1, 3)) * 255
        std = fn.constant(fdata=[0.229, 0.224, 0.225], shape=(1, 1, 3)) * 255
        image = fn.resize(image, resize_x=512, resize_y=512, interp_type=types.INTERP_LINEAR)
        image = fn.normalize(image, scale=1, mean=mean, stddev=std, shift=0)
        fn.cast(fn.transpose(image, perm=[2, 0, 1]), dtype=types.FLOAT)
    """
    sizes = [(720, 1280), (1920, 1081), (3840, 2160)]
    samples = [{"FILE": saved(picture(size), "JPEG") + bytes(1000)} for size in sizes]
    compare(probe, dali, body, samples, 1 / (0.224 * 255))


@pytest.mark.parametrize("colours", ["RGB", "BGR", "GRAY"])
def test_formats(probe, dali, colours):
    files = [saved(picture(mode=mode), "JPEG") for mode in ("L", "CMYK")]
    files += [saved(picture(), "JPEG", progressive=True, subsampling=kind) for kind in (0, 1, 2)]
    files += [saved(picture(mode=mode), "PNG") for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    files += [png(noise(9, 11, 3, below=65536), 2, 16), saved(picture(), "BMP")]
    files += [saved(picture(), "WEBP", lossless=kind) for kind in (True, False)]
    body = f"fn.decoders.image(file, output_type=types.{colours})"
    compare(probe, dali, body, [{"FILE": file + bytes(99)} for file in files], 1)


@pytest.mark.parametrize(
    "decoder",
    [
        "fn.decoders.image(file)",
        "fn.experimental.decoders.image(file)",
        "fn.experimental.decoders.image(file, adjust_orientation=False)",
    ],
)
def test_exif(probe, dali, decoder):
    samples = [{"FILE": saved(picture(), "JPEG", exif=exif(turn))} for turn in range(1, 9)]
    compare(probe, dali, f"fn.resize({decoder}, resize_x=40)", samples, 1)


def test_arguments_that_come_with_each_sample(probe, dali):
    body = """
        size = fn.cast(fn.external_source(name="SIZE"), dtype=types.FLOAT)
        image = fn.resize(image, size=size * 2)
        where = {"crop_pos_x": fn.external_source(name="X"), "crop": size}
        mirror, std = fn.external_source(name="MIRROR"), fn.external_source(name="STD")
        fn.crop_mirror_normalize(image, mirror=mirror, std=std, **where), size
    """
    samples = [
        {"FILE": file, "SIZE": np.int64([30 + index, 41]), "X": np.float32([index / 4])}
        | {"MIRROR": np.int32([index % 2]), "STD": np.float32([1, 2 + index, 3])}
        for index, file in enumerate(FILES)
    ]
    compare(probe, dali, body, samples, 1)


@pytest.mark.parametrize(("layout", "shape"), [("HWC", (40, 50, 4)), ("CHW", (5, 40, 50))])
@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.float32])
def test_raw_images(probe, dali, layout, shape, kind):
    body = f"""
        raw = fn.external_source(name="RAW", layout="{layout}")
        fn.resize(raw, size=[25, 70]), fn.flip(raw), fn.crop(raw, crop=[9, 8]), fn.normalize(raw)
    """
    compare(probe, dali, body, [{"RAW": noise(*shape).astype(kind)}], 1)


def test_a_serialized_operator_is_named_with_its_line(probe, dali):
    path = probe.write(source_of("fn.rotate(image, angle=10, name='turn')"))
    error = probe.load_error(probe.write(dali.serialize(path), "model.dali"))
    assert "model.dali, operator `turn`" in error
    assert f"line {FIRST_BODY_LINE}): fn.rotate: the operator is not supported" in error
