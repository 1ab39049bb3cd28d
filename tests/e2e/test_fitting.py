"""A model that is too large is adapted, says so, and keeps to its limit."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness.devices import CPU
from tests.harness.fitting import complete_distinct, held_to, least_bytes
from tests.harness.server import GIB, MIB, plan, plimsoll, serve

CONFIGS = Path(__file__).resolve().parents[2] / "tools" / "configs"
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "version": "gemm", "zero_point": True}
USERS_FLAGS = ("--tensor-parallel-size", 1, "--max-model-len", 8192, "--reasoning-parser", "qwen")
CARDS = ["H100", "5060 Ti"]


@pytest.fixture
def qwen35(tmp_path):
    shutil.copy(CONFIGS / "Qwen3.5-9B.json", tmp_path / "config.json")
    return tmp_path


@pytest.fixture
def awq(tmp_path):
    config = json.loads((CONFIGS / "Qwen2.5-7B-Instruct.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": AWQ}))
    return tmp_path


def on(card, limit):
    return ("--gpu", card, "--memory-limit", limit, "--host-memory-limit", "16GiB")


@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize(
    ("limit", "has_tower", "quantization", "cache", "fewest_requests"),
    [
        ("14.375GiB", False, "int8", "bfloat16", 12),  # what is planned with when 14.5 GiB are free
        ("14.375GiB", True, "int8", "bfloat16", 11),
        ("7.5GiB", False, "int4", "bfloat16", 4),
        ("7.5GiB", True, "int4", "bfloat16", 4),
        ("4GiB", False, "int4", "fp8_e4m3", 1),
        ("4GiB", True, "int4", "fp8_e4m3", 1),
    ],
)
def test_qwen35_9b_fits_small_cards(
    bin_dir, qwen35, card, limit, has_tower, quantization, cache, fewest_requests
):
    text_only = () if has_tower else ("--language-model-only",)
    planned = plan(bin_dir, qwen35, *on(card, limit), *USERS_FLAGS, *text_only)
    assert bool(planned["max_image_tokens"]) == has_tower
    assert (planned["quantization"], planned["kv_cache_dtype"]) == (quantization, cache)
    assert planned["max_model_len"] == 8192
    assert planned["floor_bytes"] <= planned["peak_bytes"] <= planned["limit_bytes"]
    assert planned["concurrent_longest_requests"] >= fewest_requests
    assert (planned["host_layer_bytes"] > 0) == (limit == "4GiB")
    assert any("wait their turn" in line for line in planned["warnings"]) == (limit == "4GiB")
    assert quantization in planned["compromises"][0]
    assert set(planned["compromises"]) <= set(planned["decisions"])


@pytest.mark.parametrize("card", CARDS)
def test_a_second_awq_copy_fits_beside_an_idle_one(bin_dir, awq, card):
    first = plan(bin_dir, awq, *on(card, "14.375GiB"), "-q", "awq", "--max-model-len", 4096)
    left_bytes = int(14.375 * GIB) - first["floor_bytes"]
    second = plan(bin_dir, awq, *on(card, left_bytes), "-q", "awq")
    assert (second["quantization"], second["max_model_len"]) == ("awq", 32768)
    assert first["compromises"] == second["compromises"] == []


def test_the_table_sets_the_alternatives_side_by_side(bin_dir, qwen35):
    flags = (*on("5060 Ti", "14GiB"), *USERS_FLAGS)
    rows = [line.split() for line in plimsoll(bin_dir, "plan", qwen35, *flags).stdout.splitlines()]
    alternatives = plan(bin_dir, qwen35, *flags)["alternatives"]
    assert [one["quantization"] for one in alternatives[::2]] == [None, "int8", "int4"]
    for one in alternatives:
        cells = [one["quantization"] or "bfloat16", one["kv_cache_dtype"], "8192"]
        cells.append(str(one["concurrent_longest_requests"]))
        if cells[:2] == ["int8", "bfloat16"]:
            cells.insert(0, "*")
        assert cells in [row[: len(cells)] for row in rows]


@pytest.mark.parametrize(
    ("limit", "fit", "lines"),
    [
        ("200MiB", "auto", ["200 MiB", "too little even with", "layers in host", "--device cpu"]),
        ("14GiB", "off", ["14 GiB", "it needs 18.", "--fit auto would make it fit, with 8-bit"]),
    ],
)
def test_a_refusal_has_the_figures_and_the_next_step(bin_dir, qwen35, limit, fit, lines):
    result = plimsoll(bin_dir, "plan", qwen35, *on("5060 Ti", limit), *USERS_FLAGS, "--fit", fit)
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: {qwen35} does not fit on GPU 0 (")
    assert [line for line in lines if line not in result.stderr] == []


@pytest.mark.parametrize("value", ["gptq", "int8", "fp8", "bitsandbytes"])
def test_a_wrong_quantization_is_refused_before_any_weight_is_looked_for(bin_dir, awq, value):
    result = plimsoll(bin_dir, "serve", awq, "--port", 0, "--device", "cpu", "-q", value)
    assert result.returncode == 1
    assert "--quantization" in result.stderr
    assert value in result.stderr


def ask(server, question):
    body = {"messages": [{"role": "user", "content": question}], "temperature": 0, "max_tokens": 12}
    return server.request("/v1/chat/completions", body)["choices"][0]["message"]["content"]


@pytest.mark.parametrize(("quantization", "bits"), [("int8", 8), ("int4", 4)])
def test_the_real_model_is_quantised_within_a_limit_that_forces_it(
    bin_dir, real_model, quantization, bits
):
    flags = ("--max-model-len", 1024, "--threads", 2)
    pinned = ("-q", quantization, "--kv-cache-dtype", "bfloat16")
    limit_bytes = least_bytes(bin_dir, real_model, CPU, *flags, *pinned) + 4 * MIB
    flags += (*CPU.flags, "--memory-limit", limit_bytes)
    with held_to(limit_bytes, bin_dir, real_model, CPU, *flags) as server:
        assert f"warning: The weights are quantised to {bits} bits" in server.log
        (card,) = server.request("/v1/models")["data"]
        assert (card["quantization"], card["kv_cache_dtype"]) == (quantization, "bfloat16")
        assert any(f"{bits} bits" in decision for decision in card["decisions"])
        assert "Paris" in ask(server, "What is the capital of France?")
        complete_distinct(server, real_model, 6, (20, 250), (4, 12))


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Qwen3.5-9B"])
def test_waking_rebuilds_the_same_weights(bin_dir, tiny_checkpoint, device, name):
    model = tiny_checkpoint(name)
    flags = ("-q", "int4", "--kv-cache-dtype", "fp8", "--cpu-offload-gb", 1, "--max-model-len", 512)
    flags += ("--max-num-seqs", 1, "--sleep-after", 0.2, "--no-enable-prefix-caching")
    with serve(bin_dir, model, *device.flags, *flags, env=device.env) as server:
        assert ("--cpu-offload-gb has no effect" in server.log) == (device == CPU)
        before = complete_distinct(server, model, 2, (5, 300), (8, 8))
        server.wait_for_state("asleep")
        assert [pool["accounts"]["weights"] for pool in server.memory()["pools"]] in ([0], [0, 0])
        after = complete_distinct(server, model, 2, (5, 300), (8, 8))
    assert after == before
