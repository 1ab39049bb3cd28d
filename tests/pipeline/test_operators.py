"""The operators against NumPy, and their fused form against the CPU's."""

import numpy as np
import pytest

from tests.image.files import exif, noise, picture, saved
from tests.pipeline.reference import FILTERS, assert_rounds_to, decoded, resized

FILE = saved(picture((211, 133)), "JPEG")
IMAGE = decoded(FILE)
MEAN, STD = np.float32([123.7, 116.3, 103.5]), np.float32([58.4, 57.1, 57.4])
CLASSIC = f"""
    mean = fn.constant(fdata={(MEAN / 255).tolist()}, shape=(1, 1, 3)) * 255
    std = fn.constant(fdata={(STD / 255).tolist()}, shape=(1, 1, 3)) * 255
    image = fn.resize(image, resize_x=64, resize_y=48, interp_type=types.INTERP_LINEAR)
    image = fn.normalize(image, scale=1, mean=mean, stddev=std, shift=0)
    fn.cast(fn.transpose(image, perm=[2, 0, 1]), dtype=types.FLOAT)
"""


def check(probe, cases, sample=FILE):
    """Each expression gives its array, with the same type."""
    probe.load(", ".join(cases))
    for (body, expected), ours in zip(cases.items(), probe.run(sample), strict=True):
        assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape), body
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5, err_msg=body)


def test_the_classic_pipeline(probe):
    loaded = probe.load(CLASSIC)
    assert loaded["inputs"] == [["FILE", "UINT8", 1]]
    assert [output[1:] for output in loaded["outputs"]] == [["FP32", 3]]
    assert (loaded["batch_size"], loaded["can_use_gpu"]) == (8, True)
    (ours,) = probe.run(FILE)
    levels = ours.transpose(1, 2, 0) * STD + MEAN
    assert np.abs(levels - levels.round()).max() < 1e-3
    assert_rounds_to(levels.round().astype(np.uint8), resized(IMAGE, 48, 64))


def test_a_jpeg_is_resized_without_holding_it_whole(probe):
    probe.load(CLASSIC.replace("64", "512").replace("48,", "512,"))
    reply = probe.try_run(saved(picture((16, 9)).resize((3840, 2160)), "JPEG"))
    assert reply["peak_bytes"] > 0
    assert reply["work_bytes"] + reply["heap_bytes"] < 1 << 20


@pytest.mark.parametrize("name", FILTERS)
def test_resize_with_each_set_of_kernels(probe_with, name):
    cases = [(h, w, a) for h, w in [(40, 67), (301, 250), (1, 3), (133, 2)] for a in (True, False)]
    call = "fn.resize(image, size=[{}, {}], antialias={}, interp_type=types.INTERP_{}, dtype={})"
    types = ("None", "types.FLOAT")
    body = ", ".join(call.format(*case, name, kind) for case in cases for kind in types)
    results = []
    for kernels in ("", "portable"):
        probe = probe_with(PLIMSOLL_CPU_KERNELS=kernels)
        probe.load(body)
        results.append(probe.run(FILE))
    best, portable = results
    assert all(np.array_equal(*pair) for pair in zip(best, portable, strict=True))
    for (height, width, antialias), levels, floats in zip(
        cases, best[::2], best[1::2], strict=True
    ):
        exact = resized(IMAGE, height, width, name, antialias)
        assert_rounds_to(levels, exact)
        np.testing.assert_allclose(floats, exact, atol=0.02)


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_resize_takes_any_size_and_channels(probe, layout):
    probe.load(f"""
        raw = fn.external_source(name="RAW", layout="{layout}")
        fn.resize(raw, size=fn.external_source(name="SIZE"))
    """)
    order = ["HWC".index(letter) for letter in layout]
    for seed in range(60):
        height, width, *size = noise(4, below=[3, 40][seed % 2], seed=seed) + 1
        raw = noise(height, width, seed % 7 + 1, seed=seed).astype(np.uint8)
        (ours,) = probe.run({"RAW": raw.transpose(order), "SIZE": np.int32(size)})
        assert_rounds_to(ours, resized(raw, *size).transpose(order))


def test_nearest_rows_come_from_a_running_sum_in_floats(probe):
    probe.load("""
        raw, size = fn.external_source(name="RAW"), fn.external_source(name="SIZE")
        fn.resize(raw, size=size, interp_type=types.INTERP_NN)
    """)
    for length, count in [(720, 300), (2160, 1000), (3, 5000), (60000, 50001), (720, -300)]:
        step = np.float32(length) / np.float32(count)
        start = np.float32(length * (count < 0)) + step / 2
        sums = np.cumsum([start, *[step] * (abs(count) - 1)], dtype=np.float32)
        raw = np.arange(length, dtype=np.uint16)[:, None]
        (ours,) = probe.run({"RAW": raw, "SIZE": np.int32([count, 1])})
        assert np.array_equal(ours[:, 0], np.floor(sums).clip(0, length - 1))


def test_ways_to_give_a_size(probe):
    shapes = {
        "resize_x=100": (63, 100),
        "resize_y=100": (100, 159),
        "resize_x=100, mode='stretch'": (133, 100),
        "resize_shorter=50": (50, 79),
        "resize_longer=50": (32, 50),
        "resize_shorter=100, max_size=120": (76, 120),
        "size=[50, 50], mode='not_larger'": (32, 50),
        "size=[50, 50], mode='not_smaller'": (50, 79),
        "size=[500, 20], max_size=[90, 90]": (90, 20),
        "size=[0, 0]": (133, 211),
    }
    probe.load(", ".join(f"fn.resize(image, {arguments})" for arguments in shapes))
    assert [output.shape[:2] for output in probe.run(FILE)] == list(shapes.values())


def test_crop_flip_and_transpose(probe):
    padded = np.tile(np.uint8([1, 2, 3]), (140, 9, 1))
    padded[4:137] = IMAGE[:, 101:110]
    pad = "out_of_bounds_policy='pad', fill_values=[1, 2, 3]"
    cases = {
        "fn.crop(image, crop=[4, 10])": IMAGE[65:69, 101:111],
        "fn.crop(image, crop=[4, 10], rounding='truncate')": IMAGE[64:68, 100:110],
        "fn.crop(image, crop_h=4, crop_w=9, crop_pos_x=1, crop_pos_y=0)": IMAGE[:4, -9:],
        "fn.crop(image, crop=[140, 9], out_of_bounds_policy='trim_to_shape')": IMAGE[:, 101:110],
        f"fn.crop(image, crop=[140, 9], {pad})": padded,
        "fn.flip(image)": IMAGE[:, ::-1],
        "fn.flip(image, horizontal=0, vertical=1)": IMAGE[::-1],
        "fn.flip(fn.transpose(image, perm=[2, 0, 1]))": IMAGE.transpose(2, 0, 1)[..., ::-1],
        "fn.flip(fn.transpose(image, perm=[0, 1, 2], output_layout='CHW'))": IMAGE[..., ::-1],
        "fn.image_decoder(file, output_type=types.BGR)": IMAGE[..., ::-1],
    }
    check(probe, cases)


def test_normalize(probe):
    image = IMAGE.astype(float)
    centred = image - image.mean((0, 1))
    given = f"mean={MEAN.tolist()}, std={STD.tolist()}"
    cases = {
        "fn.normalize(image)": (image - image.mean()) / image.std(),
        "fn.normalize(image, axis_names='HW', ddof=900)": centred / image.std((0, 1), ddof=900),
        "fn.normalize(image, axes=[0, 1], stddev=2, scale=3, shift=1)": centred * 1.5 + 1,
        "fn.normalize(image, mean=0, epsilon=99)": image / np.sqrt((image**2).mean() + 99),
        "fn.normalize(image * 0)": image * 0,
        f"fn.crop_mirror_normalize(image, crop=[4, 10], mirror=1, {given})": (
            (image[65:69, 110:100:-1] - MEAN) / STD
        ).transpose(2, 0, 1),
        "fn.crop_mirror_normalize(image, pad_output=True, output_layout='HWC')": np.pad(
            image, [(0, 0), (0, 0), (0, 1)]
        ),
    }
    check(probe, {body: expected.astype(np.float32) for body, expected in cases.items()})


def test_arithmetic_promotes_and_wraps(probe):
    floats, integers = IMAGE.astype(np.float32), IMAGE.astype(np.int32)
    cases = {
        "image + image": IMAGE + IMAGE,
        "300 - image * 2": 300 - integers * 2,
        "image / 255": floats / 255,
        "-1000 // (image + 1)": -(1000 // (integers + 1)),
        "image // 0": integers * 0,
        "-(image * 0.5)": floats * -0.5,
        "image - types.Constant(3, types.INT8)": IMAGE.astype(np.int16) - 3,
        "np.float32([1, 2, 3]) * image": floats * np.float32([1, 2, 3]),
        "image - fn.flip(image, vertical=1)": IMAGE - IMAGE[::-1, ::-1],
        "fn.flip(fn.crop(image + np.arange(211)[:, None], crop=[133, 9]))": (
            integers + np.arange(211, dtype=np.int32)[:, None]
        )[:, 109:100:-1],
        "fn.constant(idata=[1, 2], shape=[2, 1]) * types.Constant([1.0, 3.0])": np.float32(
            [[1, 3], [2, 6]]
        ),
    }
    check(probe, cases)


def test_cast_rounds_and_saturates(probe):
    raw = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 300, -300, 1e30, -1e30])
    cast = "fn.cast(raw, dtype=types.{})".format
    names = ["UINT8", "INT8", "INT64", "UINT64", "BOOL"]
    probe.load(f"raw = fn.external_source(name='RAW')\n{', '.join(map(cast, names))}")
    assert [output.tolist() for output in probe.run({"RAW": raw})] == [
        [1, 2, 3, 0, 0, 255, 0, 255, 0],
        [1, 2, 3, -1, -3, 127, -128, 127, -128],
        [1, 2, 3, -1, -3, 300, -300, 2**63 - 1, -(2**63)],
        [1, 2, 3, 0, 0, 300, 0, 2**64 - 1, 0],
        [True] * 9,
    ]


def test_half_floats_convert_as_numpy_does(probe):
    probe.load("""
        raw = fn.external_source(name="RAW")
        fn.cast(raw, dtype=types.FLOAT16), fn.cast(raw, dtype=types.FLOAT)
    """)
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    floats = halves.astype(np.float32)
    assert np.array_equal(probe.run({"RAW": -halves})[1], -floats)
    between = np.concatenate([(floats[1:] + floats[:-1]) / 2, floats[:-1] * np.float32(-1.0003)])
    assert np.array_equal(probe.run({"RAW": between})[0], between.astype(np.float16))


def test_arguments_that_come_with_each_sample(probe):
    probe.load("""
        size, x, mirror, std = (fn.external_source(name=name) for name in "SXMD")
        fn.crop_mirror_normalize(image, crop=size * 2, crop_pos_x=x, mirror=mirror, std=std), size
    """)
    for mirror, size in enumerate(np.int64([[3, 5], [7, 2]])):
        sample = {"FILE": FILE, "S": size, "X": np.float32([1]), "M": mirror == 1, "D": 2.0}
        ours, echoed = probe.run(sample)
        window = IMAGE[67 - size[0] : 67 + size[0], -2 * size[1] :][:, :: 1 - 2 * mirror]
        assert np.array_equal(ours, window.transpose(2, 0, 1) / 2)
        assert np.array_equal(echoed, size)


def test_any_tensor_passes_through_and_an_empty_one_is_no_fault(probe):
    probe.load("fn.external_source(name='ANY'), fn.normalize(fn.external_source(name='RAW')) + 1")
    tensor = noise(2, 3, 1, 4, 5, below=2**63)
    same, empty = probe.run({"ANY": tensor, "RAW": np.zeros((4, 0, 3), np.uint8)})
    assert np.array_equal(same, tensor)
    assert empty.shape == (4, 0, 3)


@pytest.mark.parametrize(
    "body",
    [
        CLASSIC,
        "fn.flip(fn.crop(fn.resize(image, resize_shorter=60), crop=[40, 50]), vertical=1)",
        "fn.resize(fn.flip(fn.crop(image, crop=[90, 80])), size=[30, 99], dtype=types.FLOAT)",
        "fn.resize(image, size=[100, 50], interp_type=types.INTERP_NN)",
        "fn.crop_mirror_normalize(image, mean=[1, 2, 3], std=50, mirror=1, dtype=types.FLOAT16)",
        "fn.flip(fn.crop(image, crop=[2, 3]) * np.arange(18).reshape(2, 3, 3)), image",
        "fn.experimental.decoders.image(file, device='mixed', output_type=types.BGR)",
    ],
)
def test_a_fused_pass_gives_what_the_cpu_gives(probe, body):
    assert probe.load(body)["can_use_gpu"]
    outputs = probe.run(saved(picture((211, 133)), "JPEG", exif=exif(7)), also_fused=True)
    half = len(outputs) // 2
    for on_cpu, fused in zip(outputs[:half], outputs[half:], strict=True):
        differences = np.abs(on_cpu.astype(float) - fused)
        assert differences.max() <= 1
        assert np.mean(differences > 1e-3) < 0.002


@pytest.mark.parametrize(
    "body",
    [
        "fn.normalize(image)",
        "fn.resize(fn.resize(image, size=[9, 9]), size=[5, 5])",
        "fn.decoders.image(file, device='mixed', output_type=types.GRAY)",
        "image, file",
    ],
)
def test_other_chains_stay_on_the_cpu(probe, body):
    probe.load(body)
    assert not probe.try_run(FILE)["is_fused"]
    assert not probe.load(body)["can_use_gpu"]


def test_a_cpu_decoder_stays_on_the_cpu(probe):
    assert not probe.load("fn.decoders.image(file, device='cpu')")["can_use_gpu"]
