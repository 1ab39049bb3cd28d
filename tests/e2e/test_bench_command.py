"""The reports' arithmetic and shape. No speed is asserted."""

import json

import pytest

from tests.harness.server import plan, plimsoll

WORKLOAD = ("--num-prompts", "5", "--input-len", "20", "--output-len", "6", "--prefill-len", "40")


@pytest.fixture
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


def test_json_sets_each_speed_beside_its_limit(bin_dir, model, device):
    # The queue is shorter than the batch, so the bench must wait for room.
    flags = (*device.flags, *WORKLOAD, "--max-num-queued-reqs", 3)
    result = plimsoll(bin_dir, "bench", model, "--json", *flags, env=device.env)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["device_type"] == device.name
    assert report["first_token_seconds"] > 0
    prefill_tokens = 40 * report["prefill"]["num_prompts"]
    for name, tokens in (("decode", 6), ("prefill", prefill_tokens), ("batch", 30)):
        entry = report[name]
        assert entry["tokens_per_second"] == pytest.approx(tokens / entry["seconds"])
        share = entry["tokens_per_second"] / entry["limit_tokens_per_second"]
        assert entry["share_of_limit"] == pytest.approx(share)

    planned = plan(bin_dir, model, *device.flags, env=device.env)
    reading_seconds = 6 * planned["bytes_read_per_step"] / report["read_bytes_per_second"]
    products = 5 * (25 * planned["layer_parameters"] + 6 * planned["head_parameters"])
    limit_seconds = max(reading_seconds, 2 * products / report["flops"])
    assert report["batch"]["limit_tokens_per_second"] == pytest.approx(30 / limit_seconds)


def test_quantised_speeds_have_limits_of_their_own(bin_dir, model):
    flags = ("--device", "cpu", "-q", "int4")
    report = json.loads(plimsoll(bin_dir, "bench", model, "--json", *flags, *WORKLOAD).stdout)
    planned = plan(bin_dir, model, *flags)
    parameters = planned["layer_parameters"] + planned["head_parameters"]
    assert 4 <= 8 * planned["bytes_read_per_step"] / parameters <= 5.5
    reading_seconds = 6 * planned["bytes_read_per_step"] / report["read_bytes_per_second"]
    products = 5 * (25 * planned["layer_parameters"] + 6 * planned["head_parameters"])
    speedup = 2 if "avx512_bf16" in report["device"] else 4
    limit_seconds = max(reading_seconds, 2 * products / (speedup * report["flops"]))
    assert report["batch"]["limit_tokens_per_second"] == pytest.approx(30 / limit_seconds)


def test_listed_workloads_start_idle_and_count_attention(bin_dir, model, device):
    flags = (*device.flags, "--json", "--workloads", "3x40/1,2x20/6")
    result = plimsoll(bin_dir, "bench", model, *flags, env=device.env)
    assert result.returncode == 0, result.stderr
    start, hardware, prefill, batch = map(json.loads, result.stdout.splitlines())
    assert start["first_token_seconds"] > 0
    assert prefill["tokens_per_second"] == pytest.approx(120 / prefill["seconds"])
    assert prefill["cache_bytes_at_start"] == batch["cache_bytes_at_start"] == 0

    planned = plan(bin_dir, model, *device.flags, env=device.env)
    config = json.loads((model / "config.json").read_text())
    width = config["num_hidden_layers"] * config["num_attention_heads"] * config["head_dim"]
    products = 25 * planned["layer_parameters"] + 6 * planned["head_parameters"]
    flops = 2 * (2 * products + 4 * width * sum(range(1, 26)))
    cache_bytes = 2 * sum(range(21, 26)) * planned["kv_bytes_per_token"]
    read_bytes = 6 * planned["bytes_read_per_step"] + cache_bytes
    assert (batch["work_flops"], batch["work_read_bytes"]) == (flops, read_bytes)
    seconds = max(flops / hardware["flops"], read_bytes / hardware["read_bytes_per_second"])
    assert batch["limit_tokens_per_second"] == pytest.approx(12 / seconds)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--workloads", "8/128"), "'8/128' is not PROMPTSxIN/OUT"),
        (("--workloads", "1x8/8,"), "'' is not PROMPTSxIN/OUT"),
        (("--workloads", "1x8/8", "--input-len", 4), "drop --num-prompts, --input-len"),
    ],
)
def test_bad_workloads_are_refused(bin_dir, model, flags, message):
    result = plimsoll(bin_dir, "bench", model, "--device", "cpu", *flags)
    assert result.returncode == 1
    assert message in result.stderr


def test_table(bin_dir, model):
    table = plimsoll(bin_dir, "bench", model, "--device", "cpu", *WORKLOAD).stdout
    assert ["batch", "5", "20", "6"] in [line.split()[:4] for line in table.splitlines()]
    assert table.count("%") == 3
    assert "first token" in table


def test_workload_beyond_the_context_is_refused(bin_dir, model):
    result = plimsoll(bin_dir, "bench", model, "--device", "cpu", "--max-model-len", 64)
    assert result.returncode == 1
    assert "96 tokens" in result.stderr
