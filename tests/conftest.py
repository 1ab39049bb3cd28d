import json
import os
import signal
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.harness")

from tests.harness import devices, sanitizers  # noqa: E402

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_configure(config):
    # Engines under test must neither see nor stop the developer's own.
    os.environ["PLIMSOLL_NAMESPACE"] = f"tests-{os.getpid()}"
    # On a busy machine, PyTorch's threads would spend minutes spinning for each other.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # A shell's background job ignores Ctrl+C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "gpu: skipped without a GPU, unless PLIMSOLL_REQUIRE_GPU")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and devices.gpu_count() == 0:
        devices.lack_gpu("there is no NVIDIA GPU")


@pytest.fixture(scope="session")
def bin_dir():
    return sanitizers.BUILD_DIR / "bin"


@pytest.fixture(scope="session", autouse=sanitizers.is_sanitized())
def sanitizer_reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitizer")
    sanitizers.report_into(folder)
    yield folder
    assert not (reports := sanitizers.take_reports(folder)), reports


@pytest.fixture(autouse=sanitizers.is_sanitized())
def no_sanitizer_report(sanitizer_reports):
    yield
    assert not (reports := sanitizers.take_reports(sanitizer_reports)), reports


@pytest.fixture(
    params=[
        pytest.param(devices.CPU, id="cpu"),
        pytest.param(devices.CUDA, id="cuda", marks=pytest.mark.gpu),
        pytest.param(devices.CUDA_PORTABLE, id="portable", marks=pytest.mark.gpu),
    ]
)
def device(request):
    """Use it as `serve(bin_dir, model, *device.flags, env=device.env)`."""
    return request.param


@pytest.fixture(scope="session")
def real_model():
    """The folder of a small instruction-tuned model from the hub."""
    from huggingface_hub import snapshot_download

    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download(REAL_MODEL, allow_patterns=patterns))


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """`tiny_checkpoint(name, **options)` is a folder that tests share, so copy it to change it."""
    from tools.make_checkpoint import make_checkpoint

    made = {}

    def make(name, **options):
        key = json.dumps([name, options], sort_keys=True)
        if key not in made:
            made[key] = make_checkpoint(name, tmp_path_factory.mktemp(name), tiny=True, **options)
        return made[key]

    return make


@pytest.fixture(scope="session")
def full_checkpoint():
    """`full_checkpoint(name, layers=None)` has random weights at the published shape or widths.

    They are kept between runs in the folder that PLIMSOLL_CHECKPOINTS names, if it is set.
    """
    import torch

    from tools.make_checkpoint import make_checkpoint

    with tempfile.TemporaryDirectory(prefix="plimsoll-checkpoints-") as temporary:
        home = Path(os.environ.get("PLIMSOLL_CHECKPOINTS") or temporary).resolve()

        def make(name, layers=None):
            folder = home / (f"{name}-{layers}-layers" if layers else name)
            if not folder.exists():
                make_checkpoint(name, f"{folder}.partial", layers=layers).rename(folder)
                torch.cuda.empty_cache()
            return folder

        yield make
