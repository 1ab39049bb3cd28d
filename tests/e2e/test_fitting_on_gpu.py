"""Weights in host memory, and models of real shape on a card that is mostly taken."""

import os
import statistics
import subprocess
import sys
from random import Random

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.fitting import complete_distinct, held_to, least_bytes
from tests.harness.gpu_hog import gpu_hog
from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.server import GIB, MIB, plan, serve, status_bytes
from tests.harness.watcher import watch

FREE_BYTES = int(14.5 * GIB)
USERS_FLAGS = ("--tensor-parallel-size", 1, "--max-model-len", 8192, "--reasoning-parser", "qwen")
USERS_SCRIPT = """
import sys
from plimsoll import LLM, SamplingParams

llm = LLM(model=sys.argv[1], quantization="awq")

prompts = ["What is the capital of France?"]
sampling_params = SamplingParams(temperature=0.7, max_tokens=64)
outputs = llm.generate(prompts, sampling_params)

for output in outputs:
    print("Prompt:", output.prompt)
    print("Generated:", ascii(output.outputs[0].text))
"""


def scores(server, model):
    """Prompts that take each kind of product: of a few rows, of some, and of many."""
    random, vocabulary = Random(0), vocabulary_size(model)
    bodies = [
        completion(random_tokens(random, size, vocabulary), 4, score_prompt=True)
        for size in (7, 14, 100, 400)
    ]
    return [complete_all(server.url, [body])[0].prompt_logprobs for body in bodies]


@pytest.mark.gpu
@pytest.mark.parametrize("quantization", ["none", "int4"])
def test_layers_on_the_host_compute_what_they_do_on_the_gpu(bin_dir, tiny_checkpoint, quantization):
    model = tiny_checkpoint("Qwen3.5-9B")
    flags = (*CUDA.flags, "--max-model-len", 512, "-q", quantization)
    with serve(bin_dir, model, *flags) as server:
        expected = scores(server, model)
    with serve(bin_dir, model, *flags, "--cpu-offload-gb", 1) as server:
        assert server.pool("host")["accounts"]["weights"] > 0
        found = scores(server, model)
    for ours, theirs in zip(found, expected, strict=True):
        error = statistics.median(abs(a - b) for a, b in zip(ours, theirs, strict=True))
        print(f"\n{len(ours) + 1} tokens: median difference {error:.4f}")
        # Rounding to bf16 moves these checkpoints' by up to 0.09, and a wrong weight by 0.2 to 2.
        assert error <= 0.1


@pytest.mark.gpu
def test_all_weights_on_the_host_keep_to_both_limits(bin_dir, tiny_checkpoint):
    # The head takes 256 MiB, so it cannot stay on the GPU.
    model = tiny_checkpoint("Qwen2.5-7B-Instruct", overrides={"vocab_size": 2**18})
    flags = ("--max-model-len", 512, "-q", "none", "--kv-cache-dtype", "bfloat16")
    limit_bytes = least_bytes(bin_dir, model, CUDA, *flags) + 32 * MIB
    flags += (*CUDA.flags, "--memory-limit", limit_bytes)
    planned = plan(bin_dir, model, *flags)
    assert "and the head" in planned["compromises"][-1]
    flags += ("--host-memory-limit", planned["host"]["floor_bytes"] + 32 * MIB, "--sleep-after", 1)
    with held_to(limit_bytes, bin_dir, model, CUDA, *flags) as server:
        complete_distinct(server, model, 4, (5, 400), (4, 16))
        awake_bytes = status_bytes(server.pid, "VmRSS")
        server.wait_for_state("asleep")
        assert (
            status_bytes(server.pid, "VmRSS") <= awake_bytes - 0.9 * planned["host_weights_bytes"]
        )
        complete_distinct(server, model, 4, (5, 400), (4, 16))


@pytest.fixture
def qwen35(full_checkpoint):
    return full_checkpoint("Qwen3.5-9B")


@pytest.fixture
def awq(full_checkpoint):
    import torch

    from tools.pack_checkpoint import pack_checkpoint

    source = full_checkpoint("Qwen2.5-7B-Instruct")
    folder = source.with_name(f"{source.name}-AWQ")
    if not folder.exists():
        pack_checkpoint(source, f"{folder}.partial", "awq").rename(folder)
        torch.cuda.empty_cache()
    return folder


@pytest.fixture
def small_card():
    """Name it after the checkpoints' fixtures, which use the GPU themselves."""
    with gpu_hog() as hog:
        assert hog.leave(FREE_BYTES) == pytest.approx(FREE_BYTES, abs=32 * MIB)
        yield


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize(
    ("limit_gib", "quantization", "count"), [(None, "int8", 32), (7.5, "int4", 32), (4, "int4", 4)]
)
def test_qwen35_9b_serves_with_the_users_command(
    bin_dir, qwen35, small_card, limit_gib, quantization, count
):
    limit_bytes = int(limit_gib * GIB) if limit_gib else FREE_BYTES
    flags = (*USERS_FLAGS, *(("--memory-limit", limit_bytes) if limit_gib else ()))
    with held_to(limit_bytes, bin_dir, qwen35, CUDA, *flags) as server:
        assert "warning: The weights are quantised" in server.log
        assert server.request("/v1/models")["data"][0]["quantization"] == quantization
        complete_distinct(server, qwen35, count, (100, 7900), (64, 256))


def run_users_script(bin_dir, model, device):
    """Returns the peak of its memory."""
    env = os.environ | {"PYTHONPATH": str(bin_dir.parent / "python")}
    if device == CPU:
        env["CUDA_VISIBLE_DEVICES"] = ""
    command = [sys.executable, "-c", USERS_SCRIPT, model]
    with watch(device.name) as watcher:
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as script:
            watcher.follow(script.pid)
            output = script.communicate()[0]
        print(output)
        assert script.returncode == 0
        assert "Generated: " in output
        return watcher.usage().peak_bytes


def load_a_second_copy(bin_dir, model, device, count, longest_prompt):
    flags = (*device.flags, "--quantization", "awq", "--max-model-len", 4096)
    with held_to(FREE_BYTES, bin_dir, model, device, *flags) as server:
        complete_distinct(server, model, count, (longest_prompt // 4, longest_prompt), (16, 64))
        loaded_bytes = server.pool(device.pool_id)["charged_bytes"]
        script_bytes = run_users_script(bin_dir, model, device)
        yielded_bytes = server.pool(device.pool_id)["charged_bytes"]
        print(f"the server went from {loaded_bytes // MIB} to {yielded_bytes // MIB} MiB,", end=" ")
        print(f"and the script's peak was {script_bytes // MIB} MiB")
        assert yielded_bytes < loaded_bytes
        complete_distinct(server, model, 2, (10, 100), (8, 8))
    return loaded_bytes


@pytest.mark.slow
@pytest.mark.gpu
def test_the_users_script_loads_a_second_awq_copy_after_a_heavy_load(bin_dir, awq, small_card):
    # So full that the second copy's weights have no room until the server gives way.
    assert load_a_second_copy(bin_dir, awq, CUDA, 96, 4000) > FREE_BYTES - 2 * GIB


def test_the_users_script_runs_beside_a_server_on_the_cpu(bin_dir, tiny_checkpoint, tmp_path):
    from tools.pack_checkpoint import pack_checkpoint

    model = pack_checkpoint(tiny_checkpoint("Qwen2.5-7B-Instruct"), tmp_path / "awq", "awq")
    load_a_second_copy(bin_dir, model, CPU, 4, 100)
