"""The memory contract, as the kernel and the driver see it."""

import contextlib
import time
from random import Random

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.server import GIB, MIB, plan, serve, status_bytes, wait_until
from tests.harness.watcher import watch


def mib(size_bytes):
    return f"{size_bytes / MIB:,.1f} MiB"


def distinct_requests(model, count, prompt_range, output_range):
    random, vocabulary = Random(0), vocabulary_size(model)
    lengths = zip(
        spread(random, count, *prompt_range), spread(random, count, *output_range), strict=True
    )
    return [completion(random_tokens(random, length, vocabulary), out) for length, out in lengths]


def assert_same_as_alone(bin_dir, model, bodies, answers):
    with serve(bin_dir, model, *CPU.flags) as server:
        alone = [complete_all(server.url, [body])[0] for body in bodies]
    assert [index for index, answer in enumerate(answers) if answer != alone[index]] == []


@contextlib.contextmanager
def watched(bin_dir, model, device, limit_bytes, *flags):
    """Yields a server and its watcher, and holds the server to its limit from start to end."""
    flags = (*device.flags, "--memory-limit", limit_bytes, *flags)
    with watch(device.name) as watcher:
        with serve(bin_dir, model, *flags, env=device.env, watcher=watcher) as server:
            watcher.usage()  # fails now, rather than after the load, if it cannot see the server
            yield server, watcher
            high_water_bytes = status_bytes(server.pid, "VmHWM") if device == CPU else 0
        usage = watcher.usage()
    peak_bytes = max(usage.peak_bytes, high_water_bytes)
    print(
        f"\npeak {mib(peak_bytes)} of {mib(limit_bytes)}, from {usage.samples:,} samples "
        f"at most {usage.longest_gap_seconds * 1000:.0f} ms apart"
    )
    assert peak_bytes <= limit_bytes


def wait_until_at_most(watcher, bound_bytes, seconds):
    wait_until(
        lambda: 0 < watcher.usage().latest_bytes <= bound_bytes,
        seconds,
        lambda: f"it holds {mib(watcher.usage().latest_bytes)}, over {mib(bound_bytes)}",
    )


def complete_and_report(server, bodies, timeout_seconds):
    started = time.monotonic()
    answers = complete_all(server.url, bodies, timeout_seconds=timeout_seconds)
    print(f"\n{len(answers)} answers in {time.monotonic() - started:.1f} s")
    print(server.memory()["engine"])
    return answers


@pytest.fixture
def cache_heavy_model(tiny_checkpoint):
    """Little to compute, and 32 KiB of cache a token."""
    overrides = {"num_key_value_heads": 4, "intermediate_size": 128}
    return tiny_checkpoint("SmolLM2-135M-Instruct", layers=32, overrides=overrides)


def test_pressure_changes_no_answer_and_memory_goes_back(bin_dir, cache_heavy_model):
    model = cache_heavy_model
    bodies = distinct_requests(model, 18, (20, 300), (32, 96))
    for index, body in enumerate(bodies):
        if index % 3 == 1:
            body.update(temperature=0.9, top_p=0.9, seed=index, repetition_penalty=1.2)
        if index % 4 == 0:
            body.update(prompt_logprobs=1)
    flags = ("--max-model-len", 768, "--kv-slab-size", "2MiB", "--idle-release", 1)
    floor_bytes = plan(bin_dir, model, *CPU.flags, *flags)["floor_bytes"]

    with watched(bin_dir, model, CPU, floor_bytes, *flags) as (server, watcher):
        idle_bytes = watcher.usage().latest_bytes
        answers = complete_and_report(server, bodies, 300)
        assert server.memory()["engine"]["preemptions"] > 0
        assert watcher.usage().peak_bytes >= idle_bytes + 20 * MIB
        wait_until_at_most(watcher, idle_bytes + 6 * MIB, 20)
        assert complete_all(server.url, bodies[:1]) == answers[:1]
    assert_same_as_alone(bin_dir, model, bodies, answers)


def test_longest_request_completes_at_the_floor(bin_dir, cache_heavy_model, device):
    flags = ("--max-model-len", 1024)
    planned = plan(bin_dir, cache_heavy_model, *device.flags, *flags, env=device.env)
    complete_longest_at_floor(bin_dir, cache_heavy_model, device, planned, *flags)


def complete_longest_at_floor(bin_dir, model, device, planned, *flags):
    """Returns the peak that the watcher saw."""
    longest = planned["max_model_len"]
    prompt = random_tokens(Random(0), longest - 16, vocabulary_size(model))
    with watched(bin_dir, model, device, planned["floor_bytes"], *flags) as (server, watcher):
        assert server.request("/v1/models")["data"][0]["max_model_len"] == longest
        (answer,) = complete_and_report(server, [completion(prompt, 16, score_prompt=True)], 300)
        assert len(answer.prompt_logprobs) == len(prompt) - 1
        print(f"{longest:,} tokens; {server.pool(device.pool_id)}")
        return watcher.usage().peak_bytes


def test_a_prompt_is_scored_over_a_large_vocabulary_at_the_floor(bin_dir, tiny_checkpoint, device):
    shape = {"hidden_size": 64, "num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny_checkpoint(
        "SmolLM2-135M-Instruct", layers=1, overrides=shape | {"vocab_size": 151_936}
    )
    flags = ("--max-model-len", 1024, "--fit", "off")
    planned = plan(bin_dir, model, *device.flags, *flags, env=device.env)
    spare_bytes = planned["floor_bytes"] - (0 if device == CPU else 254 * MIB)  # a GPU's context
    assert spare_bytes < 1000 * 151_936 * 4, "the prompt's logits would fit at once"
    complete_longest_at_floor(bin_dir, model, device, planned, *flags)


@pytest.mark.gpu
def test_graphs_that_are_recorded_beside_a_full_cache_keep_to_the_share(bin_dir, cache_heavy_model):
    model, flags = cache_heavy_model, (*CUDA.flags, "--max-model-len", 1024, "--max-num-seqs", 64)
    total_bytes = plan(bin_dir, model, *flags, "--gpu-memory-utilization", 0.25)["limit_bytes"] * 4
    share = (plan(bin_dir, model, *flags)["floor_bytes"] + 32 * MIB) / total_bytes
    flags += ("--gpu-memory-utilization", f"{share:.6f}")
    with watch("cuda") as watcher, serve(bin_dir, model, *flags, watcher=watcher) as server:
        at_start = server.pool(CUDA.pool_id)
        # The prompts fill the cache. As replies end one by one, each size of batch is recorded.
        complete_all(server.url, distinct_requests(model, 64, (100, 400), (16, 600)))
        at_end = server.pool(CUDA.pool_id)
        print(f"peak {mib(watcher.usage().peak_bytes)}\n{at_start}\n{at_end}")
        assert server.memory()["engine"]["preemptions"] > 0
        assert watcher.usage().peak_bytes <= share * total_bytes + MIB


@pytest.mark.slow
def test_real_model_serves_64_requests_in_600_mib(bin_dir, real_model):
    bodies = distinct_requests(real_model, 64, (200, 2000), (64, 256))
    with watched(bin_dir, real_model, CPU, 600 * MIB) as (server, _):
        answers = complete_and_report(server, bodies, 3600)
        assert server.memory()["engine"]["preemptions"] > 0
    assert_same_as_alone(bin_dir, real_model, bodies, answers)


@pytest.mark.slow
@pytest.mark.gpu
def test_7b_serves_512_requests_in_17_gib_and_gives_memory_back(bin_dir, full_checkpoint):
    model = full_checkpoint("Qwen2.5-7B-Instruct")
    weights_bytes = sum(file.stat().st_size for file in model.glob("*.safetensors"))
    bodies = distinct_requests(model, 512, (100, 8000), (64, 256))
    for body in [*bodies[::16], max(bodies, key=lambda body: len(body["prompt"]))]:
        body.update(prompt_logprobs=1)

    with watched(bin_dir, model, CUDA, 17 * GIB, "--idle-release", 2) as (server, watcher):
        complete_and_report(server, bodies, 400)
        print(f"peak under load: {mib(watcher.usage().peak_bytes)}")
        time.sleep(3)
        print(f"idle: {mib(watcher.usage().latest_bytes - weights_bytes)} over the weights")
        print(server.pool(CUDA.pool_id))
        wait_until_at_most(watcher, weights_bytes + 450 * MIB, 5)


@pytest.mark.slow
@pytest.mark.gpu
def test_7b_floor_is_tight(bin_dir, full_checkpoint):
    model = full_checkpoint("Qwen2.5-7B-Instruct")
    planned = plan(bin_dir, model, *CUDA.flags)
    peak_bytes = complete_longest_at_floor(bin_dir, model, CUDA, planned)
    assert planned["floor_bytes"] - peak_bytes <= 128 * MIB
