import json
import shutil
from pathlib import Path

import pytest

from tests.harness.server import GIB, MIB, plan, plimsoll

CONFIGS = Path(__file__).resolve().parents[2] / "tools" / "configs"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
FIXED_KEYS = {
    *("fits", "limit_bytes", "weights_bytes", "kv_bytes_per_token", "floor_bytes", "peak_bytes"),
    *("max_model_len", "quantization", "decisions"),
}
QWEN_PARAMETERS = 7_615_616_512


@pytest.fixture
def qwen(tmp_path):
    """A folder with nothing but Qwen2.5-7B's config.json."""
    shutil.copy(CONFIGS / "Qwen2.5-7B-Instruct.json", tmp_path / "config.json")
    return tmp_path


@pytest.mark.parametrize("device_name", ["cpu", "cuda"])
def test_plans_from_the_config_alone_and_without_a_gpu(bin_dir, qwen, device_name):
    planned = plan(bin_dir, qwen, "--device", device_name, "--memory-limit", "18GiB", env=NO_GPU)
    assert planned.keys() >= FIXED_KEYS
    assert planned["fits"] is True
    assert planned["quantization"] is None
    assert planned["weights_bytes"] == pytest.approx(2 * QWEN_PARAMETERS, abs=8 * MIB)
    assert planned["kv_bytes_per_token"] == 28 * 2 * 4 * 128 * 2
    assert planned["max_model_len"] == 32768
    one_request_bytes = planned["weights_bytes"] + 32768 * planned["kv_bytes_per_token"]
    assert one_request_bytes < planned["floor_bytes"] <= planned["peak_bytes"]
    assert planned["peak_bytes"] <= planned["limit_bytes"] == 18 * GIB
    assert (planned["host"] is not None) == (device_name == "cuda")
    assert planned["assumptions"] or device_name == "cpu"


def test_graphs_are_counted_before_the_cache_is_sized(bin_dir, qwen):
    flags = ("--gpu", "4090", "--gpu-memory-utilization", 0.98, "--kv-slab-size", "2MiB")
    graphs, eager = (plan(bin_dir, qwen, *flags, *more) for more in ((), ("--enforce-eager",)))

    def peak_of(planned, account):
        return planned["device"]["accounts"][account]["peak_bytes"]

    assert peak_of(graphs, "kernels") > peak_of(eager, "kernels")
    assert peak_of(graphs, "kv_cache") < peak_of(eager, "kv_cache")
    assert graphs["peak_bytes"] <= graphs["limit_bytes"] <= 0.98 * 24 * GIB


def test_a_named_card_sets_the_limit(bin_dir, qwen):
    planned = plan(bin_dir, qwen, "--gpu", "H100", env=NO_GPU)
    assert "H100" in planned["device"]["name"]
    assert 75 * GIB < planned["limit_bytes"] <= 80 * GIB
    quarter = ("--gpu", "H100", "--gpu-memory-utilization", 0.25)
    assert 19 * GIB < plan(bin_dir, qwen, *quarter, env=NO_GPU)["limit_bytes"] <= 20 * GIB
    both = plan(bin_dir, qwen, *quarter, "--memory-limit", "17GiB", env=NO_GPU)
    assert both["limit_bytes"] == 17 * GIB


def test_planning_for_an_absent_gpu_needs_a_limit_or_a_name(bin_dir, qwen):
    result = plimsoll(bin_dir, "plan", qwen, "--device", "cuda", env=NO_GPU)
    assert result.returncode == 1
    assert "--memory-limit" in result.stderr
    assert "--gpu" in result.stderr


def test_the_floor_is_the_least_limit_that_fits(bin_dir, qwen):
    flags = ("--gpu", "H100", "--max-model-len", "16K", "--fit", "off")
    floor_bytes = plan(bin_dir, qwen, *flags)["floor_bytes"]
    assert plan(bin_dir, qwen, *flags, "--memory-limit", floor_bytes)["max_model_len"] == 16384
    result = plimsoll(bin_dir, "plan", qwen, "--json", *flags, "--memory-limit", floor_bytes - 1)
    assert result.returncode == 1
    planned = json.loads(result.stdout)
    assert planned.keys() >= FIXED_KEYS
    assert planned["fits"] is False
    assert result.stderr == f"error: {planned['refusal']}\n"


def test_the_context_is_shortened_unless_fitting_is_off(bin_dir, qwen):
    flags = ("--gpu", "H100", "--memory-limit", "14.5GiB")
    planned = plan(bin_dir, qwen, *flags)
    assert 8192 <= planned["max_model_len"] < 32768
    assert any("context" in decision for decision in planned["decisions"])
    assert plimsoll(bin_dir, "plan", qwen, *flags, "--fit", "off").returncode == 1


def test_the_table_shows_accounts_limit_and_sentences(bin_dir, qwen):
    flags = ("--device", "cuda", "--memory-limit", "15.5GiB")
    planned = plan(bin_dir, qwen, *flags, env=NO_GPU)
    table = plimsoll(bin_dir, "plan", qwen, *flags, env=NO_GPU).stdout
    sentences = planned["decisions"] + planned["assumptions"] + planned["warnings"]
    for text in ("floor", "peak", "15.5 GiB", "weights", "kv_cache", "scratch", *sentences):
        assert text in table


@pytest.mark.parametrize(
    ("flags", "tokens"),
    [
        (("--max-model-len", "4k"), 4000),
        (("--max_model_len=4K",), 4096),
        (("--max-model-len", "25.6k"), 25600),
        (("--max-model-len", "-1"), 32768),
        (("--max-model-len", "1k", "--max-model-len", "auto"), 32768),
    ],
)
def test_lengths_are_spelled_as_in_vllm(bin_dir, qwen, flags, tokens):
    assert plan(bin_dir, qwen, "--gpu", "H100", *flags)["max_model_len"] == tokens


def test_step_flags_reach_the_plan(bin_dir, qwen):
    flags = ("--max-num-batched-tokens", 512, "--max-num-seqs", 24)
    planned = plan(bin_dir, qwen, "--gpu", "H100", *flags)
    assert (planned["max_num_batched_tokens"], planned["max_num_seqs"]) == (512, 24)


@pytest.mark.parametrize(("dtype", "notices"), [("auto", 0), ("bfloat16", 0), ("half", 1)])
def test_another_dtype_gets_a_notice(bin_dir, qwen, dtype, notices):
    result = plimsoll(bin_dir, "plan", qwen, "--gpu", "H100", "--dtype", dtype)
    assert result.returncode == 0
    assert result.stderr.count(f"--dtype {dtype}") == notices
