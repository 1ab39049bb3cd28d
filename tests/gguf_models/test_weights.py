"""Every family and tensor type meets the accuracy rule against what the gguf package reads."""

import math
import os
from random import Random

import gguf
import numpy as np
import pytest

from tests.e2e.test_accuracy import LLAMA3_ROPE, YARN, assert_accurate, sampled
from tests.harness.devices import CPU
from tests.harness.gguf_files import Conversion, model_metadata, write_dequantised, writer_with
from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.server import plan, serve

# As in a Q4_K_M file, q, k and v differ.
MIXED = {"attn_v|ffn_down|^output": "Q6_K", "attn_qkv": "Q5_K", "": "Q4_K"}
ONE_LAYER = {"layers": 1}
HYBRID = {
    "layers": 2,
    "overrides": {"layer_types": ["linear_attention", "full_attention"], "hidden_size": 256},
}

# The published config, make_checkpoint's options, and write_gguf's.
CASES = {
    "llama3-q4_k_m": (
        "Llama-3.2-1B-Instruct",
        ONE_LAYER | {"overrides": {"rope_scaling": LLAMA3_ROPE}},
        {"types": MIXED},
    ),
    "smollm2-f16-bf16": ("SmolLM2-135M-Instruct", ONE_LAYER, {"types": {"ffn": "F16", "": "BF16"}}),
    "mistral-q4_0": (
        "Mistral-7B-v0.1",
        {"layers": 1, "overrides": {"sliding_window": 40}},
        {"types": "Q4_0"},
    ),
    "qwen2-q5_0-q8_0": (
        "Qwen2.5-7B-Instruct",
        {"layers": 1, "overrides": {"rope_scaling": YARN}},
        {"types": {"attn_[qv]|ffn_up|embd": "Q5_0", "": "Q8_0"}},
    ),
    "qwen3-q5_k-q6_k": (
        "Qwen3-0.6B",
        ONE_LAYER,
        {"types": {"attn_k": "F32", "ffn_(up|down)|embd": "Q6_K", "": "Q5_K"}},
    ),
    "qwen3-q4_k-q5_0": (
        "Qwen3-0.6B",
        ONE_LAYER,
        {"types": {"attn_v": "Q5_0", "ffn_up": "Q4_0", "": "Q4_K"}},
    ),
    "qwen3.5-as-ollama": ("Qwen3.5-9B", HYBRID, {"types": MIXED, "as_ollama": True}),
}
SLOW_CASES = {
    "qwen3.5-f16": ("Qwen3.5-9B", {}, {"types": "F16"}),
    "qwen3.5-q8_0": ("Qwen3.5-0.8B", {}, {"types": "Q8_0"}),
    "llama3-q6_k": ("Llama-3.1-8B-Instruct", {}, {"types": "Q6_K"}),
}


def answer(bin_dir, path, folder, device, *flags):
    random, vocabulary = Random(1), vocabulary_size(folder)
    prompts = [random_tokens(random, 60 + extra, vocabulary) for extra in range(16)]
    with serve(bin_dir, path, *device.flags, *flags, env=device.env) as server:
        bodies = [sampled(random, prompt, 64, score_prompt=True) for prompt in prompts]
        return complete_all(server.url, bodies)


@pytest.mark.parametrize(
    "case", [*CASES, *(pytest.param(case, marks=pytest.mark.slow) for case in SLOW_CASES)]
)
def test_tiny_file_is_accurate(bin_dir, tiny_checkpoint, gguf_file, tmp_path, case, device):
    name, shape, options = (CASES | SLOW_CASES)[case]
    folder = tiny_checkpoint(name, **shape)
    path = gguf_file(folder=folder, **options)
    answers = answer(bin_dir, path, folder, device)
    assert_accurate(write_dequantised(path, folder, tmp_path / "read"), {case: answers})


@pytest.mark.slow
@pytest.mark.parametrize("case", ["llama3-q4_k_m", "qwen3.5-as-ollama"])
def test_two_ranks_divide_a_file(bin_dir, tiny_checkpoint, gguf_file, tmp_path, case):
    name, shape, options = CASES[case]
    folder = tiny_checkpoint(name, **shape)
    path = gguf_file(folder=folder, **options)
    answers = answer(bin_dir, path, folder, CPU, "--tensor-parallel-size", 2)
    assert_accurate(write_dequantised(path, folder, tmp_path / "read"), {case: answers})


def greedy(server):
    return complete_all(server.url, [completion([5, 6, 7], 8)])


def test_the_plan_is_what_loads_and_wakes(bin_dir, gguf_file, device):
    path = gguf_file(MIXED)
    planned = plan(bin_dir, path, *device.flags, "-q", "gguf", env=device.env)
    with serve(bin_dir, path, *device.flags, "--enable-sleep-mode", env=device.env) as server:
        assert server.request("/model_info")["plan"]["weights_bytes"] == planned["weights_bytes"]
        before = greedy(server)
        server.request("/sleep", {})
        server.request("/wake_up", {})
        assert greedy(server) == before
    assert planned["quantization"] == "gguf"


@pytest.mark.parametrize(
    ("v_type", "other_type", "is_rounded"),
    [
        ("Q6_K", "Q4_K", True),
        ("Q8_0", "Q5_K", True),
        ("F16", "Q4_0", True),
        ("Q5_K", "Q4_K", False),
        ("Q8_0", "Q5_0", False),
    ],
)
def test_the_plan_says_when_mixed_types_are_rounded(
    bin_dir, gguf_file, v_type, other_type, is_rounded
):
    path = gguf_file({"attn_v": v_type, "ffn_down": "Q6_K", "": other_type})
    decisions = plan(bin_dir, path, *CPU.flags)["decisions"]
    assert any("rounded slightly" in it for it in decisions) == is_rounded


@pytest.mark.parametrize(
    ("kind", "bits"),
    [
        ("BF16", 16),
        ("Q8_0", 9),
        ("Q4_0", 5),
        ("Q5_0", 6),
        ("Q4_K", 5),
        ("Q5_K", 6),
        ("Q6_K", 7),
    ],
)
def test_size_in_memory(bin_dir, small_llama, tmp_path, kind, bits):
    """The file has one huge tensor, which is a hole, since the plan reads only the header."""
    path, shape, kind = tmp_path / "model.gguf", (2**20, 256), gguf.GGMLQuantizationType[kind]
    size_bytes = math.prod(gguf.quant_shape_to_byte_shape(shape, kind))
    writer = writer_with(path, model_metadata(Conversion(small_llama)))
    writer.add_tensor_info("token_embd.weight", shape, np.float32, size_bytes, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, path.stat().st_size + writer.data_alignment + size_bytes)
    planned = plan(bin_dir, path, "--device", "cpu")
    assert 8 * planned["weights_bytes"] / math.prod(shape) == pytest.approx(bits, abs=0.15)


def test_parts_load_as_the_whole_does_and_16_bits_can_be_quantised(bin_dir, small_llama, gguf_file):
    gguf_file("BF16", split_max_tensors=5)
    (first,) = gguf_file("BF16").parent.glob("*-00001-of-00003.gguf")
    answers = []
    for model in (first, small_llama):
        with serve(bin_dir, model, "--device", "cpu", "--quantization", "int4") as server:
            answers += greedy(server)
    assert answers[0].tokens == answers[1].tokens
    assert answers[0].logprobs == pytest.approx(answers[1].logprobs, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("mate", ["Q4_K", "Q8_0"])
def test_groups_with_no_scale(bin_dir, small_llama, gguf_file, tmp_path, mate, device):
    """A Q4_K group with no scale is one negative number, for which no 8-bit zero would do."""

    def flatten(tensors):
        for name, (values, _) in tensors.items():
            if "ffn_up" in name:
                values.reshape(-1, 144)[::50, 4] &= np.uint8(0xC0)

    path = gguf_file({"ffn_up": "Q4_K", "ffn_gate": mate, "": "BF16"}, edit=flatten)
    answers = answer(bin_dir, path, small_llama, device)
    assert_accurate(write_dequantised(path, small_llama, tmp_path / "read"), {"flat": answers})
