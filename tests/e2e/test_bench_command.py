"""The reports' arithmetic and shape. No speed is asserted."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.server import plan, plimsoll

COMPARE = Path(__file__).resolve().parents[2] / "bench" / "compare.py"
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
    limit_seconds = max(reading_seconds, 2 * products / (4 * report["flops"]))
    assert report["batch"]["limit_tokens_per_second"] == pytest.approx(30 / limit_seconds)


def test_precisions_are_set_side_by_side(bin_dir, model):
    command = [sys.executable, COMPARE.with_name("precisions.py"), model, "--device", "cpu"]
    command += ["--plimsoll", bin_dir / "plimsoll", "--quantizations", "none,int4", *WORKLOAD]
    table = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    baseline, quantised = table.splitlines()[-2:]
    assert baseline.count("(1.00x;") == 3
    assert quantised.startswith("| int4 |")


def test_table(bin_dir, model):
    table = plimsoll(bin_dir, "bench", model, "--device", "cpu", *WORKLOAD).stdout
    assert ["batch", "5", "20", "6"] in [line.split()[:4] for line in table.splitlines()]
    assert table.count("%") == 3
    assert "first token" in table


def test_workload_beyond_the_context_is_refused(bin_dir, model):
    result = plimsoll(bin_dir, "bench", model, "--device", "cpu", "--max-model-len", 64)
    assert result.returncode == 1
    assert "96 tokens" in result.stderr


def test_comparison_with_transformers(bin_dir, model):
    program = ("--plimsoll", bin_dir / "plimsoll")
    command = [sys.executable, COMPARE, model, *program, "--device", "cpu", *WORKLOAD]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    rows = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert len(rows) == 6
    assert "5 prompts, 20 in and 6 out" in rows[4]
    assert "random weights" in result.stdout
