"""`plimsoll plan` for several GPUs, from a config alone."""

import json
from pathlib import Path

import pytest

from tests.harness.server import GIB, MIB, plan, plimsoll

CONFIGS = Path(__file__).resolve().parents[2] / "tools" / "configs"
A100 = ("--gpu", "A100 80GB")
HALF_OF_EIGHT_CARDS = (
    *("--tensor-parallel-size", 4, "--pipeline-parallel-size", 2),
    *("--gpu-memory-utilization", 0.5, "--swap-space", 32, "--max-num-seqs", 1),
    *("--disable-mm-preprocessor-cache", "--enable-expert-parallel", "--enforce-eager"),
)
# Of Qwen3-30B-A3B, in parameters.
QWEN_EXPERT = 3 * 2048 * 768
QWEN_ATTENTION = 2 * 2048 * (4096 + 512)


@pytest.fixture
def model(tmp_path):
    def folder_of(name, **fields):
        config = json.loads((CONFIGS / f"{name}.json").read_text())
        (tmp_path / "config.json").write_text(json.dumps(config | fields))
        return tmp_path

    return folder_of


def floors(pool):
    return {name: line["floor_bytes"] for name, line in pool["accounts"].items()}


def sizes(split):
    return tuple(split[f"{kind}_parallel_size"] for kind in ("tensor", "pipeline", "data"))


def refusal(bin_dir, *arguments):
    result = plimsoll(bin_dir, "plan", *arguments)
    assert result.returncode == 1
    return result.stderr


def test_glm_fits_half_of_eight_cards_and_every_rank_is_accounted_for(bin_dir, model):
    flags = (*A100, *HALF_OF_EIGHT_CARDS, "--fit", "off", "--max-model-len", 65536)
    planned = plan(bin_dir, model("GLM-4.5V"), *flags)
    assert (planned["quantization"], planned["kv_cache_dtype"]) == (None, "bfloat16")
    assert (planned["max_model_len"], planned["host_weights_bytes"]) == (65536, 0)
    assert 39.5 * GIB < planned["limit_bytes"] <= 40 * GIB

    # A rank's parameters: 24 of the 96 heads, 2 of the 8 KV heads, and 32 of the 128 experts.
    hidden, qkv = 4096, (24 + 2 * 2) * 128
    attention = qkv * hidden + qkv + 24 * 128 * hidden + 2 * hidden
    router = 128 * hidden + 2 * 128
    experts = 32 * 3 * hidden * 1408 + 3 * hidden * 1408 // 4 + router
    dense_mlp = 3 * hidden * 10944 // 4
    table = 151552 * hidden // 4
    tower = 858_681_856
    parameters = [
        table + 23 * attention + dense_mlp + 22 * experts + tower,
        23 * attention + 23 * experts + table,
    ]
    token_bytes = 23 * 2 * 2 * 128 * 2
    assert planned["kv_bytes_per_token"] == token_bytes

    assert [rank["rank"] for rank in planned["ranks"]] == list(range(8))
    for number, rank in enumerate(planned["ranks"]):
        stage, device, accounts = number // 4, rank["device"], floors(rank["device"])
        assert (rank["stage"], rank["tensor_rank"]) == (stage, number % 4)
        assert rank["layers"] == {"first": 23 * stage, "count": 23}
        assert device["name"].startswith(f"GPU {number} (A100")
        assert accounts["weights"] == pytest.approx(2 * parameters[stage], abs=3 * MIB)
        assert 0 <= accounts["kv_cache"] - 65536 * token_bytes < 64 * MIB
        assert min(accounts[name] for name in ("context", "collectives", "scratch")) > 0
        assert ("encoded_images" in accounts) == (stage == 0)
        assert sum(accounts.values()) == device["floor_bytes"]
        assert device["floor_bytes"] <= device["peak_bytes"] <= planned["limit_bytes"]
        assert floors(rank["host"]).keys().isdisjoint({"tokenizer", "requests", "images"})
    assert floors(planned["leader"]).keys() >= {"tokenizer", "requests", "images"}
    assert planned["floor_bytes"] == max(rank["device"]["floor_bytes"] for rank in planned["ranks"])

    table_text = plimsoll(bin_dir, "plan", model("GLM-4.5V"), *flags).stdout
    for text in ("23-45", "GPU 7", "each of the ranks 4, 5, 6, 7", "collectives", "in the leader"):
        assert text in table_text


@pytest.mark.parametrize("device", [A100, ("--device", "cpu")])
def test_the_floor_is_the_least_limit_for_every_process(bin_dir, model, device):
    folder = model("Qwen3-0.6B", num_hidden_layers=2)
    flags = (*device, "-tp", 2, "-pp", 2, "--fit", "off", "--max-model-len", 512)
    floor_bytes = plan(bin_dir, folder, *flags)["floor_bytes"]
    assert plan(bin_dir, folder, *flags, "--memory-limit", floor_bytes)["fits"]
    message = refusal(bin_dir, folder, *flags, "--memory-limit", floor_bytes - 1)
    assert f"raise --memory-limit to allow {-(-floor_bytes // MIB)}MiB" in message


def test_gpus_compares_every_split_and_gives_flags_that_plan_the_same(bin_dir, model):
    folder, limit = model("GLM-4.5V"), (*A100, "--gpu-memory-utilization", 0.5)
    planned = plan(bin_dir, folder, *limit, "--gpus", 8)
    splits = {(*sizes(row), row["enable_expert_parallel"]): row for row in planned["splits"]}
    factors = [(t, p, 8 // (t * p)) for t in (1, 2, 4, 8) for p in (1, 2, 4, 8) if t * p <= 8]
    expected = {(*row, spread) for row in factors for spread in {False, row[0] > 1}}
    assert splits.keys() == expected
    # 201 GiB of weights take all eight in bf16, and 8 bits on four.
    assert splits[4, 2, 1, True]["quantization"] is None
    assert splits[4, 1, 2, True]["quantization"] == "int8"
    assert planned["splits"][0]["flags"] == planned["split"]["flags"]
    assert (planned["quantization"], planned["max_model_len"]) == (None, 65536)
    again = plan(bin_dir, folder, *limit, *planned["split"]["flags"].split())
    assert [rank["device"] for rank in again["ranks"]] == [r["device"] for r in planned["ranks"]]


def test_gpus_prefers_replicas_and_keeps_the_sizes_that_are_given(bin_dir, model):
    folder = model("Qwen2.5-7B-Instruct")
    planned = plan(bin_dir, folder, *A100, "--gpus", 8)
    assert sizes(planned["split"]) == (1, 1, 8)
    alone = plan(bin_dir, folder, *A100)
    assert planned["concurrent_longest_requests"] == 8 * alone["concurrent_longest_requests"]
    assert sizes(plan(bin_dir, folder, *A100, "--gpus", 8, "-tp", 2)["split"]) == (2, 1, 4)
    text = plimsoll(bin_dir, "plan", folder, *A100, "--gpus", 8).stdout
    assert "does not divide: its 28 attention heads do not divide among 8 ranks" in text
    assert text.endswith("add --data-parallel-size 8\n")
    assert "--gpus is 8" in refusal(bin_dir, folder, *A100, "--gpus", 8, "-tp", 3)
    assert "--device cpu" in refusal(bin_dir, folder, "--device", "cpu", "--gpus", 2)


def test_a_split_that_does_not_divide_is_refused_with_those_that_do(bin_dir, model):
    message = refusal(bin_dir, model("Qwen2.5-7B-Instruct"), *A100, "-tp", 8)
    assert "its 28 attention heads do not divide among 8 ranks" in message
    assert [line.strip() for line in message.splitlines()[2:]] == [
        "--tensor-parallel-size 4 --pipeline-parallel-size 2",
        "--tensor-parallel-size 2 --pipeline-parallel-size 4",
        "--pipeline-parallel-size 8",
    ]
    message = refusal(bin_dir, model("Qwen3-0.6B", num_hidden_layers=2), *A100, "-pp", 3)
    assert "2 layers are too few for 3 stages" in message
    assert "    --pipeline-parallel-size 2\n    --tensor-parallel-size 4\n" in message


def test_ranks_on_one_gpu_share_what_is_free_but_not_a_given_limit(bin_dir, model):
    folder, shared = model("Qwen3-8B"), (*A100, "-tp", 2, "--device-ids", "0,0")
    whole_bytes = plan(bin_dir, folder, *A100)["limit_bytes"]
    assert plan(bin_dir, folder, *shared)["limit_bytes"] == whole_bytes // 2
    assert plan(bin_dir, folder, *shared, "--memory-limit", "30GiB")["limit_bytes"] == 30 * GIB
    lowered = plan(bin_dir, folder, *shared, "--memory-limit", "50GiB")
    assert lowered["limit_bytes"] == whole_bytes // 2
    assert any("each of the 2 ranks on GPU 0" in warning for warning in lowered["warnings"])
    assert "names only 2" in refusal(bin_dir, folder, *shared, "-pp", 2)


def test_ranks_on_the_cpu_and_their_leader_share_what_is_free(bin_dir, model):
    folder, flags = model("SmolLM2-135M-Instruct"), ("--device", "cpu", "--threads", 6)
    free_bytes = plan(bin_dir, folder, *flags)["limit_bytes"]
    planned = plan(bin_dir, folder, *flags, "-tp", 3)
    pools = [rank["device"] for rank in planned["ranks"]]
    assert all("2 threads" in pool["name"] for pool in pools)
    total_bytes = sum(pool["limit_bytes"] for pool in [*pools, planned["leader"]])
    # What is free moves between the two commands.
    assert total_bytes == pytest.approx(free_bytes, rel=0.3)


@pytest.mark.parametrize(
    ("name", "flags", "warning"),
    [
        ("Qwen3-8B", ("-tp", 2, "--enable-expert-parallel"), "the model has no experts"),
        ("Qwen3-30B-A3B", ("--enable-expert-parallel",), "--tensor-parallel-size is 1"),
        ("Qwen3-8B", ("--device-ids", "2,3"), "only the first is used"),
        ("Qwen3-30B-A3B", ("--cpu-offload-gb", 0.1), "less than the first matrix"),
    ],
)
def test_a_flag_that_does_nothing_gets_a_warning(bin_dir, model, name, flags, warning):
    assert warning in " ".join(plan(bin_dir, model(name), *A100, *flags)["warnings"])


def test_a_step_reads_only_a_tokens_own_experts(bin_dir, model):
    planned = plan(bin_dir, model("Qwen3-30B-A3B"), *A100)
    active = 48 * (QWEN_ATTENTION + 128 * 2048 + 8 * QWEN_EXPERT)
    assert planned["layer_parameters"] == active
    assert planned["bytes_read_per_step"] == pytest.approx(2 * (active + 151936 * 2048), abs=MIB)
    assert planned["weights_bytes"] > 2 * 48 * 128 * QWEN_EXPERT


@pytest.mark.parametrize(
    "flags",
    [
        ("--cpu-offload-gb", 1),
        ("--memory-limit", "14.5GiB"),
        ("--memory-limit", "7.75GiB", "-tp", 2, "--enable-expert-parallel"),
    ],
)
def test_experts_go_to_the_host_before_any_other_matrix(bin_dir, model, flags):
    folder = model("Qwen3-30B-A3B", num_hidden_layers=12)
    planned = plan(bin_dir, folder, *A100, "--quantization", "none", *flags)
    down_matrix_bytes = 2 * 128 * QWEN_EXPERT // 3 // planned["split"]["tensor_parallel_size"]
    assert planned["host_layer_bytes"] > 0
    assert planned["host_layer_bytes"] % down_matrix_bytes == 0
    assert any("of the experts" in decision for decision in planned["decisions"])


def test_the_plan_knows_which_published_matrices_a_cut_decodes(bin_dir, model):
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128, "desc_act": True}
    folder = model("Qwen3-8B", quantization_config=settings)
    by_stage, by_tensor = (plan(bin_dir, folder, *A100, flag, 2) for flag in ("-pp", "-tp"))
    assert by_stage["compromises"] == []
    assert "72 of the matrices" in by_tensor["compromises"][0]
    decoded = 36 * 4096 * (4096 + 12288) // 2
    growth_bytes = by_tensor["weights_bytes"] - by_stage["weights_bytes"]
    assert growth_bytes == pytest.approx(decoded * (2 - 0.5), rel=0.05)
