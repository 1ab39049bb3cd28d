"""The hardware decoder and the fused pass give what the CPU gives, and what DALI gives."""

import contextlib
import hashlib
import io
import os
import pickle
import re
import sys
import urllib.request
from pathlib import Path
from random import Random

import numpy as np
import pytest
from PIL import Image, ImageOps

from bench.pipeline_load import Client, RefusedError, photograph
from tests.harness.dali import VERSION, Dali
from tests.harness.repository import INPUT, STDDEV, pipeline_source, write_repository
from tests.harness.server import serve
from tests.image.files import exif, saved
from tests.image.probe_client import Probe
from tests.pipeline.client import source_of

FILES = {
    "4:2:0": saved(photograph(1283, 717, 0), "JPEG"),
    "4:2:2": saved(photograph(641, 480, 1), "JPEG", subsampling=1),
    "4:4:4": saved(photograph(300, 2001, 2), "JPEG", subsampling=0, quality=97),
    "grey": saved(photograph(500, 333, 3).convert("L"), "JPEG", optimize=True),
    "restarts": saved(photograph(800, 600, 4), "JPEG", restart_marker_rows=1),
    "wide": saved(photograph(4000, 200, 5), "JPEG", optimize=True),
}
# With what one level comes to in the output.
BODIES = {
    "image": 1,
    "fn.decoders.image(file, device='mixed', output_type=types.BGR)": 1,
    "fn.resize(image, size=[300, 700], interp_type=types.INTERP_LANCZOS3)": 1,
    "fn.resize(image, size=[1, 1]), fn.resize(image, resize_shorter=99, dtype=types.FLOAT)": 1,
    "fn.flip(fn.resize(image, size=[90, 333], interp_type=types.INTERP_NN), vertical=1)": 1,
    "fn.transpose(fn.resize(image, size=60, interp_type=types.INTERP_CUBIC), perm=[1, 0, 2])": 1,
    "fn.crop_mirror_normalize(fn.resize(image, resize_shorter=256), crop=[224, 224], mirror=1, "
    "mean=[120, 110, 100], std=[50, 50, 50], dtype=types.FLOAT16)": 1 / 50,
    "fn.crop(image, crop=[5, 4]) * 3 + np.arange(60).reshape(5, 4, 3)": 3,
}


@contextlib.contextmanager
def connected(bin_dir, folder, device, *flags):
    flags = ("--model-repository", folder, "--device", device, *flags)
    with (
        serve(bin_dir, None, *flags, env={"PLIMSOLL_PYTHON": sys.executable}) as server,
        contextlib.closing(Client(server.port)) as client,
    ):
        client.gpu_samples = lambda: server.memory()["pipelines"]["gpu_samples"]
        client.metrics_url = server.metrics_url
        yield client


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_repository(tmp_path_factory.mktemp("models"))
    for number, body in enumerate(BODIES):
        source = source_of(body).replace('"FILE"', f'"{INPUT}", dtype=types.UINT8, ndim=1')
        write_repository(folder, f"body{number}", pipeline=source, config="")
    return folder


@pytest.fixture(scope="module")
def cpu(bin_dir, folder):
    with connected(bin_dir, folder, "cpu") as client:
        yield client


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tried(request, bin_dir, folder):
    """With "cpu" it shows only that the tests themselves work."""
    with connected(bin_dir, folder, request.param) as client:
        client.is_gpu = request.param == "cuda"
        yield client


@contextlib.contextmanager
def decoding_on_the_gpu(client, count):
    before = client.gpu_samples()
    yield
    assert client.gpu_samples() - before == (count if client.is_gpu else 0)


def distances(ours, theirs, level):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return np.abs(ours.astype(np.float64) - theirs) / level


@pytest.mark.parametrize("number", range(len(BODIES)))
def test_each_kind_of_pass_agrees_with_the_cpu(cpu, tried, number):
    level = list(BODIES.values())[number]
    for name, file in FILES.items():
        with decoding_on_the_gpu(tried, 1):
            outputs = tried.infer([file], f"body{number}")
        for ours, theirs in zip(outputs, cpu.infer([file], f"body{number}"), strict=True):
            # The hardware's inverse transform rounds otherwise than libjpeg's.
            levels = distances(ours, theirs, level)
            assert levels.max() <= 4, name
            assert levels.size < 100 or levels.mean() <= 0.5, name


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_exif_turns_a_picture_on_either_device(bin_dir, tmp_path, name):
    source = source_of("image").replace('"FILE"', f'"{INPUT}", dtype=types.UINT8, ndim=1')
    write_repository(tmp_path, pipeline=source, config="")
    with connected(bin_dir, tmp_path, name, "--apply-exif-orientation") as client:
        for orientation in range(1, 9):
            file = saved(photograph(640, 360, 0), "JPEG", subsampling=0, exif=exif(orientation))
            upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file))))
            assert distances(client.infer([file])[0][0], upright, 1).max() <= 4, orientation


def test_a_batch_may_mix_what_the_hardware_takes_with_what_it_does_not(bin_dir, cpu, tried):
    picture = photograph(400, 300, 9)
    with Probe(bin_dir) as probe:
        samplings = [[(4, 1)], [(1, 2)], [(3, 1)], [(2, 2), (2, 1), (1, 2)]]
        others = [probe.write_jpeg(picture, sampling=sampling) for sampling in samplings]
    others += [saved(picture, "JPEG", progressive=True), saved(picture, "PNG")]
    for first in range(0, len(others), 2):  # a batch holds eight
        files = [*FILES.values(), *others[first : first + 2]]
        with decoding_on_the_gpu(tried, len(FILES)):
            (ours,) = tried.infer(files)
        levels = distances(ours, cpu.infer(files)[0], 1 / 255 / min(STDDEV))
        assert levels.max() <= 4
        assert levels[len(FILES) :].max() == 0


def damaged(file, random):
    at, size = random.randrange(len(file) // 4, len(file) - 5000), random.choice([1, 40, 4000])
    noise = bytes(random.randrange(255) for _ in range(size))
    return random.choice(
        [
            file[:at] + noise + file[at + size :],
            file[:at] + bytes(size) + file[at + size :],
            file[:at] + file[at + size :],
            file[:at] + noise + file[at:],
            file[:at] + file[-2:],
            file[:at],
        ]
    )


def test_damage_is_refused_on_the_gpu_whenever_it_is_on_the_cpu(cpu, tried):
    def refusal(client, file):
        try:
            client.infer([FILES["grey"], file])
        except RefusedError as error:
            return error.args
        return None

    random = Random(0)
    files = [damaged(FILES[name], random) for name in ("4:2:0", "restarts") for _ in range(20)]
    expected = [refusal(cpu, file) for file in files]
    assert sum(one is not None and one[0] == 400 for one in expected) > 25
    assert [refusal(tried, file) for file in files] == expected
    with decoding_on_the_gpu(tried, 1):
        tried.infer([FILES["4:2:0"]])


def test_the_gpus_metrics_are_there_if_it_is(tried):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    page = opener.open(tried.metrics_url).read().decode()
    values = dict(re.findall(r'^(nv_\w+)\{gpu_uuid="GPU-[-\w]+"\} ([\d.]+)$', page, re.MULTILINE))
    assert bool(values) == tried.is_gpu
    if values:
        used, total = (float(values[f"nv_gpu_memory_{name}_bytes"]) for name in ("used", "total"))
        assert 0 < used < total
        assert 0 < float(values["nv_gpu_power_usage"]) < 2 * float(values["nv_gpu_power_limit"])


@pytest.fixture(scope="module")
def dali_results(folder):
    """Files and DALI's outputs. They are kept, for a machine that cannot install DALI."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(pipeline_source().encode()).hexdigest()[:12]
    kept = cache / "plimsoll" / f"dali-{VERSION}-outputs-{digest}.pickle"
    if not kept.exists():
        sizes = [(1280, 720), (1920, 1080), (2161, 2883), (3840, 2160)]
        files = [saved(photograph(*size, 0), "JPEG", quality=85) for size in sizes]
        with Dali() as dali:
            outputs = dali.run(folder / "dali" / "1" / "dali.py", [{INPUT: file} for file in files])
        kept.write_bytes(pickle.dumps((files, np.stack([output for (output,) in outputs]))))
    return pickle.loads(kept.read_bytes())


@pytest.mark.slow
def test_outputs_are_close_to_dalis(tried, dali_results):
    files, expected = dali_results
    with decoding_on_the_gpu(tried, len(files)):
        (ours,) = tried.infer(files)
    levels = distances(ours, expected, 1 / 255 / np.reshape(STDDEV, (3, 1, 1)))
    means = levels.mean(axis=(1, 2, 3))
    print(f"\nlevels from DALI: means {means.round(4)}, at most {levels.max():.3f}")
    assert means.max() <= 0.5
    assert tried.is_gpu or levels.max() <= 1.001
