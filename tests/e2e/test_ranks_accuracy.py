"""A model that is split among ranks meets the accuracy rule, through shared memory and NCCL."""

import pytest

from tests.e2e.test_accuracy import (
    FEW_LAYERS,
    answer_freely,
    assert_accurate,
    assert_serves_accurately,
)
from tests.e2e.test_image_accuracy import assert_serves_images_accurately
from tests.harness.devices import CPU, CUDA
from tests.harness.ranks import split

QWEN, GLM = "Qwen3-30B-A3B", "GLM-4.5V"
DEEPSTACK = "Qwen3-VL-8B-Instruct"  # its images go into three layers, all of the first stage
TENSOR, PIPELINE = {"tensor": 2}, {"pipeline": 2}
BOTH = TENSOR | PIPELINE
EIGHT = {"tensor": 4, "pipeline": 2, "experts": True}


def case(name, sizes, device=CPU, is_slow=True):
    marks = [pytest.mark.slow] * is_slow + [pytest.mark.gpu] * (device is CUDA)
    words = [f"{key}{size}".replace("True", "") for key, size in sizes.items()]
    return pytest.param(name, sizes, device, id="-".join([device.name, name, *words]), marks=marks)


@pytest.mark.parametrize(
    ("name", "sizes", "device"),
    [
        case(QWEN, TENSOR, is_slow=False),
        case(QWEN, PIPELINE),
        case(QWEN, EIGHT),
        case(GLM, TENSOR),
        case(GLM, PIPELINE),
        case(GLM, EIGHT),
        case("Llama-3.2-1B-Instruct", BOTH),  # its head is its table
        case("Qwen3.5-9B", BOTH),  # its first stage has no attention
        case(QWEN, TENSOR, CUDA),
        case(QWEN, PIPELINE, CUDA),
        case(GLM, BOTH | {"experts": True}, CUDA),
    ],
)
def test_split_model_is_accurate(bin_dir, tiny_checkpoint, name, sizes, device):
    flags = (*split(device, **sizes), "--max-model-len", 4096, "--kv-slab-size", "2MiB")
    assert_serves_accurately(bin_dir, tiny_checkpoint(name), device, *flags)


@pytest.mark.parametrize(
    ("name", "sizes", "device"),
    [
        case(GLM, EIGHT, is_slow=False),
        case(GLM, TENSOR),
        case(GLM, PIPELINE),
        case(DEEPSTACK, BOTH),
        case(GLM, TENSOR, CUDA),
        case(GLM, PIPELINE, CUDA),
    ],
)
def test_split_model_is_accurate_with_images(bin_dir, tiny_checkpoint, name, sizes, device):
    flags = (*split(device, **sizes), "--max-num-batched-tokens", 100)
    model = tiny_checkpoint(name, layers=6) if name == DEEPSTACK else tiny_checkpoint(name)
    assert_serves_images_accurately(bin_dir, model, device, *flags)


@pytest.mark.slow
@pytest.mark.gpu
def test_split_experts_at_their_published_width_are_accurate(bin_dir, full_checkpoint):
    model = full_checkpoint(QWEN, FEW_LAYERS[QWEN])
    flags = ("--memory-limit", "8GiB", "--max-model-len", 4096)
    runs = {
        str(sizes): answer_freely(bin_dir, model, CUDA, *split(CUDA, **sizes), *flags)
        for sizes in (TENSOR, PIPELINE)
    }
    assert_accurate(model, runs)
