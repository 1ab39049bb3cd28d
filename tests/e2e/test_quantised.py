"""Published quantised checkpoints, against transformers on their decoded weights."""

import json
import re
import statistics
from dataclasses import replace
from random import Random

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.e2e.test_accuracy import answer_freely, assert_accurate
from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU, CUDA, lack_gpu
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.reference import check_accuracy
from tests.harness.server import plan, plimsoll, serve, status_bytes
from tests.server.wire import control
from tools.pack_checkpoint import FORMATS, pack_checkpoint

AWQ, GPTQ, W4A16 = FORMATS["awq"], FORMATS["gptq"], FORMATS["compressed-int"]
ACT_ORDER = replace(GPTQ, symmetric=False, act_order=True)

# Neither width is a multiple of 128, and the MLP's last group is short at any size.
SMALL = {"hidden_size": 320, "head_dim": 64, "intermediate_size": 400}
QWEN2 = ("Qwen2.5-7B-Instruct", {"layers": 2, "overrides": SMALL, "max_shard_size": "2MB"})
ONE_LAYER_OF_EACH_KIND = {"layer_types": ["linear_attention", "full_attention"]}
QWEN35 = ("Qwen3.5-9B", {"layers": 2, "overrides": ONE_LAYER_OF_EACH_KIND | {"hidden_size": 256}})
SMALL_EXPERTS = {"layers": 2, "overrides": SMALL | {"moe_intermediate_size": 160}}
QWEN_MOE = ("Qwen3-30B-A3B", SMALL_EXPERTS)
GLM = ("GLM-4.5V", {"layers": 2, "overrides": SMALL_EXPERTS["overrides"] | {"head_dim": 128}})


def slow(*values, id):
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


# The checkpoint, the scheme, and pack_checkpoint's options.
CASES = [
    pytest.param(QWEN2, AWQ, {}, id="awq"),
    pytest.param(
        QWEN2, replace(ACT_ORDER, group_size=64), {"packs_head": True}, id="gptq-act-order"
    ),
    pytest.param(QWEN2, FORMATS["fp8-block"], {}, id="fp8-block"),
    pytest.param(QWEN35, W4A16, {}, id="qwen3.5-w4a16"),
    pytest.param(QWEN_MOE, GPTQ, {}, id="qwen3-moe-gptq"),
    pytest.param(GLM, FORMATS["compressed-fp8-channel"], {}, id="glm-fp8-channel"),
    slow(QWEN_MOE, AWQ, {}, id="qwen3-moe-awq"),
    slow(QWEN_MOE, FORMATS["fp8-block"], {}, id="qwen3-moe-fp8-block"),
    slow(QWEN_MOE, replace(W4A16, bits=8, group_size=32), {}, id="qwen3-moe-w8a16"),
    slow(GLM, AWQ, {}, id="glm-awq"),
    slow(GLM, replace(W4A16, group_size=32), {}, id="glm-w4a16"),
    slow(QWEN2, replace(AWQ, group_size=32), {}, id="awq-32"),
    slow(QWEN2, GPTQ, {}, id="gptq"),
    slow(QWEN2, replace(ACT_ORDER, bits=8, gptq_version=2), {}, id="gptq-v2-8-bits"),
    slow(QWEN2, replace(GPTQ, group_size=-1), {}, id="gptq-rows"),
    slow(QWEN2, FORMATS["fp8-tensor"], {}, id="fp8-tensor"),
    slow(QWEN2, FORMATS["compressed-fp8-channel"], {}, id="compressed-fp8-channel"),
    slow(QWEN2, replace(W4A16, symmetric=False, act_order=True), {}, id="w4a16-act-order"),
    slow(QWEN2, replace(W4A16, bits=8, group_size=32), {}, id="w8a16"),
    slow(QWEN35, AWQ, {}, id="qwen3.5-awq"),
    slow(QWEN35, FORMATS["fp8-block"], {}, id="qwen3.5-fp8"),
    slow(
        QWEN35,
        ACT_ORDER,
        {"exceptions": {"in_proj_a": ACT_ORDER, "in_proj_b": ACT_ORDER}},
        id="qwen3.5-gptq",
    ),
]


@pytest.fixture(scope="module")
def packed(tiny_checkpoint, tmp_path_factory):
    """`packed(checkpoint, scheme, **options)` gives two folders to share: it, and its twin."""
    made = {}

    def make(checkpoint, scheme, **options):
        key = repr((checkpoint, scheme, options))
        if key not in made:
            home = tmp_path_factory.mktemp("packed")
            source = tiny_checkpoint(checkpoint[0], **checkpoint[1])
            pack_checkpoint(source, home / "model", scheme, twin=home / "twin", **options)
            made[key] = home / "model", home / "twin"
        return made[key]

    return make


def answer_in_every_batch_size(bin_dir, model, device, *flags):
    """Products choose their kernel by the rows, so the batch dwindles from 36 sequences to one."""
    random, vocabulary = Random(3), vocabulary_size(model)
    lengths = zip([300, 270, *spread(random, 34, 2, 40)], spread(random, 36, 10, 56), strict=True)
    bodies = [
        completion(
            random_tokens(random, prompt, vocabulary),
            output,
            score_prompt=True,
            temperature=1,
            seed=seed,
        )
        for seed, (prompt, output) in enumerate(lengths)
    ]
    with serve(bin_dir, model, *device.flags, *flags, env=device.env) as server:
        return complete_all(server.url, bodies), server.log


def sample(bin_dir, model):
    """Two equal answers have the same log-probabilities, to the bit."""
    with serve(bin_dir, model, *CPU.flags) as server:
        (answer,) = complete_all(server.url, [completion([5, 6, 7, 8], 6, score_prompt=True)])
        return answer, server.log


def prompt_scores(bin_dir, model, device, *flags):
    prompt = random_tokens(Random(0), 1000, vocabulary_size(model))
    with serve(bin_dir, model, *device.flags, *flags, env=device.env) as server:
        (answer,) = complete_all(server.url, [completion(prompt, 1, score_prompt=True)])
    return answer.prompt_logprobs


def median_distance(ones, others):
    return statistics.median(abs(one - other) for one, other in zip(ones, others, strict=True))


def with_tensors(model, out, edit_tensors, edit_config=None):
    """A copy in one file."""
    edited_copy(model, out, edit_config)
    tensors = {}
    for file in list(out.glob("*.safetensors*")):
        if file.suffix == ".safetensors":
            tensors |= load_file(file)
        file.unlink()
    edit_tensors(tensors)
    save_file(tensors, out / "model.safetensors")
    return out


@pytest.mark.parametrize(("checkpoint", "scheme", "options"), CASES)
def test_format_is_accurate(bin_dir, packed, checkpoint, scheme, options, device):
    model, twin = packed(checkpoint, scheme, **options)
    answers, log = answer_in_every_batch_size(bin_dir, model, device)
    assert not re.search("has no use for|not stored as|decoded to bf16", log)
    assert log.count("activations stay in bf16") == scheme.is_fp8
    assert_accurate(twin, {scheme.method: answers})


# Two ranks cut the inputs of its attention's output at 192, inside a group.
SIX_HEADS = SMALL | {"num_attention_heads": 6, "num_key_value_heads": 2}
QWEN2_OF_SIX_HEADS = (QWEN2[0], {"layers": 2, "overrides": SIX_HEADS})


@pytest.mark.parametrize(
    ("checkpoint", "scheme", "decoded"),
    [
        pytest.param(QWEN2_OF_SIX_HEADS, AWQ, 0, id="awq"),
        slow(QWEN2_OF_SIX_HEADS, ACT_ORDER, 4, id="gptq-act-order"),
        slow(QWEN2_OF_SIX_HEADS, FORMATS["fp8-block"], 2, id="fp8-block"),
        slow(QWEN_MOE, GPTQ, 0, id="qwen3-moe-gptq"),
        slow(GLM, FORMATS["compressed-fp8-channel"], 0, id="glm-fp8-channel"),
    ],
)
def test_format_is_accurate_on_two_tensor_ranks(bin_dir, packed, checkpoint, scheme, decoded):
    model, twin = packed(checkpoint, scheme)
    answers, log = answer_in_every_batch_size(bin_dir, model, CPU, "--tensor-parallel-size", 2)
    assert sum(map(int, re.findall(r"(\d+) of the matrices.* decoded to bf16", log))) == decoded
    assert_accurate(twin, {scheme.method: answers})


@pytest.mark.slow
def test_routers_may_be_quantised_and_reordered_experts_are_decoded(bin_dir, packed, device):
    model, twin = packed(QWEN_MOE, ACT_ORDER, packs_routers=True)
    answers, log = answer_in_every_batch_size(bin_dir, model, device)
    assert "2 of the matrices, such as the one with model.layers.0.mlp.gate.weight" in log
    assert re.search("4 of the matrices, .*experts.0.gate_proj.* decoded to bf16", log)
    assert_accurate(twin, {"act-order": answers})


@pytest.mark.parametrize(
    ("checkpoint", "precision", "rounding"),
    [
        pytest.param(QWEN_MOE, "int4", replace(W4A16, group_size=32), id="qwen3-moe-int4"),
        slow(QWEN_MOE, "fp8", FORMATS["fp8-block"], id="qwen3-moe-fp8"),
        slow(GLM, "int8", replace(W4A16, bits=8), id="glm-int8"),
        slow(GLM, "int4", replace(W4A16, group_size=32), id="glm-int4"),
    ],
)
def test_experts_quantised_at_load_lose_about_what_plain_rounding_does(
    bin_dir, tiny_checkpoint, packed, checkpoint, precision, rounding, device
):
    model = tiny_checkpoint(checkpoint[0], **checkpoint[1])
    rounded, _ = packed(checkpoint, rounding, packs_head=True)
    flags = ("--quantization", precision)
    exact = prompt_scores(bin_dir, model, device)
    ours = median_distance(prompt_scores(bin_dir, model, device, *flags), exact)
    theirs = median_distance(prompt_scores(bin_dir, rounded, device), exact)
    print(f"median errors: {ours:.4f} at load, {theirs:.4f} by plain rounding")
    assert 0 < ours <= 1.5 * theirs


def test_fp8_activations_are_announced_and_change_answers(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint(QWEN2[0], **QWEN2[1])
    request = completion([5, 6, 7, 8], 1, score_prompt=True)
    with serve(bin_dir, model, *CPU.flags, "--activation-dtype", "fp8") as server:
        (card,) = server.request("/v1/models")["data"]
        assert (card["quantization"], card["activation_dtype"]) == ("fp8", "fp8")
        assert "rounded to 8 bits" in server.log
        assert "gains no speed on the CPU" in server.log
        rounded = complete_all(server.url, [request])
    with serve(bin_dir, model, *CPU.flags, "--quantization", "fp8") as server:
        assert complete_all(server.url, [request]) != rounded


@pytest.mark.gpu
def test_fp8_activations_lose_no_more_on_a_gpu_than_on_the_cpu(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint(QWEN2[0], **QWEN2[1])
    unrounded = prompt_scores(bin_dir, model, CPU, "--quantization", "fp8")
    cpu_error, gpu_error = (
        median_distance(
            prompt_scores(bin_dir, model, device, "--activation-dtype", "fp8"), unrounded
        )
        for device in (CPU, CUDA)
    )
    print(f"median errors: {cpu_error:.4f} on the CPU, {gpu_error:.4f} on the GPU")
    assert gpu_error <= 1.5 * cpu_error


def test_rule_catches_zero_points_that_are_off_by_one(bin_dir, packed, tmp_path):
    model, twin = packed(QWEN2, ACT_ORDER)
    wrong = edited_copy(
        model,
        tmp_path / "model",
        lambda c: c["quantization_config"].update(checkpoint_format="gptq_v2"),
    )
    (checks,) = check_accuracy(
        twin, {"": answer_in_every_batch_size(bin_dir, wrong, CPU)[0]}
    ).values()
    assert {"prefill, median", "decode, median"} <= {c.name for c in checks if not c.holds}


def test_tensors_of_one_matrix_may_be_quantised_differently(bin_dir, packed, device):
    in_order = replace(ACT_ORDER, act_order=False)
    exceptions = {
        "0.self_attn.k_proj": replace(ACT_ORDER, order_seed=1),
        "0.mlp.up_proj": None,
        # These need no decoding: 8 bits in groups of 32 hold them all.
        "1.self_attn.q_proj": in_order,
        "1.self_attn.k_proj": replace(in_order, group_size=32),
        "1.self_attn.v_proj": replace(in_order, bits=8),
        "1.mlp.gate_proj": in_order,
    }
    model, twin = packed(QWEN2, ACT_ORDER, exceptions=exceptions)
    answers, log = answer_in_every_batch_size(bin_dir, model, device)
    assert "3 of the matrices, such as the one with model.layers.0.self_attn.q_proj.weight" in log
    assert_accurate(twin, {"mixed": answers})


def test_the_files_win_over_the_config(bin_dir, packed, tmp_path):
    model, _ = packed(QWEN2, ACT_ORDER, exceptions={"o_proj": None}, packs_head=True)

    def misdescribe(config):
        config["tie_word_embeddings"] = True
        config["quantization_config"].update(dynamic={"-:.*mlp": {}}, desc_act=False, lm_head=False)

    answer, log = sample(bin_dir, edited_copy(model, tmp_path / "model", misdescribe))
    assert "9 of the matrices" in log
    assert "the plan follows the files" in log
    assert answer == sample(bin_dir, model)[0]


def test_a_text_config_finds_its_tensors_under_a_vision_models_prefix(bin_dir, packed, tmp_path):
    model, _ = packed(QWEN35, W4A16)

    def keep_only_text(config):
        config.update(config.pop("text_config"), architectures=["Qwen3_5ForCausalLM"])
        config.pop("vision_config", None)

    answer, log = sample(bin_dir, edited_copy(model, tmp_path / "model", keep_only_text))
    assert "has no use for" not in log
    assert answer == sample(bin_dir, model)[0]


@pytest.mark.parametrize("prefix", ["model.", "model." + 3 * "language_model."])
def test_a_vision_config_finds_its_tensors_under_other_prefixes(bin_dir, packed, tmp_path, prefix):
    model, _ = packed(QWEN35, W4A16)

    def rename(tensors):
        for name in list(tensors):
            new_name = name.replace("model.language_model.", prefix)
            if "language_model" in prefix:
                new_name = new_name.replace("model.visual.", "model.language_model.visual.")
            tensors[new_name] = tensors.pop(name)

    answer, log = sample(bin_dir, with_tensors(model, tmp_path / "model", rename))
    assert "has no use for" not in log
    assert answer == sample(bin_dir, model)[0]


def test_gptq_laid_out_as_qwen_publishes_it(bin_dir, packed, tmp_path):
    """Only the MLPs are quantised, and the zeros are the second version's, which nothing says."""
    model, _ = packed(QWEN35, replace(GPTQ, gptq_version=2), exceptions={"attn": None})

    def describe(config):
        patterns = ["lm_head", "model.language_model.embed_tokens", "-:.*attn.*", "-:.*visual.*"]
        del config["quantization_config"]["checkpoint_format"]
        config["quantization_config"]["dynamic"] = {pattern: {} for pattern in patterns}

    answer, log = sample(bin_dir, edited_copy(model, tmp_path / "model", describe))
    assert "not stored as" not in log
    assert answer == sample(bin_dir, model)[0]


def test_a_checkpoint_from_an_early_autogptq(bin_dir, packed, tmp_path):
    model, _ = packed(QWEN2, GPTQ)
    old = with_tensors(
        model,
        tmp_path / "model",
        lambda tensors: tensors.update({"model.layers.0.mlp.up_proj.bias": torch.zeros(400)}),
        lambda config: config.pop("quantization_config"),
    )
    result = plimsoll(bin_dir, "run", old, "hello", *CPU.flags)
    assert "qweight is quantised, but config.json has no quantization_config" in result.stderr

    settings = {"bits": 4, "group_size": 128, "desc_act": False, "sym": True}
    (old / "quantize_config.json").write_text(json.dumps(settings))
    assert plan(bin_dir, old, *CPU.flags)["quantization"] == "gptq"
    answer, log = sample(bin_dir, old)
    assert "has no use for" not in log
    assert answer == sample(bin_dir, model)[0]


def test_a_damaged_scale_ends_the_start_with_its_name(bin_dir, packed, tmp_path):
    name = "model.layers.1.mlp.down_proj.scales"
    model = with_tensors(
        packed(QWEN2, AWQ)[0], tmp_path / "model", lambda tensors: tensors[name][3].fill_(torch.inf)
    )
    result = plimsoll(bin_dir, "run", model, "hello", *CPU.flags)
    assert result.returncode == 1
    assert f"error: {model}/model.safetensors: the tensor {name} holds a scale" in result.stderr


def test_an_unsupported_format_is_refused_from_the_config_alone(bin_dir, packed, tmp_path):
    config = json.loads((packed(QWEN2, AWQ)[0] / "config.json").read_text())
    config["quantization_config"]["version"] = "gemv"
    (tmp_path / "config.json").write_text(json.dumps(config))
    for command in ("plan", "serve"):
        result = plimsoll(bin_dir, command, tmp_path, *CPU.flags)
        assert result.returncode == 1
        assert "quantization_config.version is 'gemv', a quantisation that" in result.stderr


def test_the_plan_is_kept_through_loading_and_waking(bin_dir, packed):
    wide = {"layers": 1, "overrides": SMALL | {"intermediate_size": 32768}}
    model, twin = packed((QWEN2[0], wide), ACT_ORDER)
    flags = (*CPU.flags, "--max-model-len", 64)
    planned, unquantised = plan(bin_dir, model, *flags), plan(bin_dir, twin, *flags)
    saved_bits = 8 * (unquantised["weights_bytes"] - planned["weights_bytes"]) / (3 * 320 * 32768)
    assert 11 < saved_bits < 12
    with serve(bin_dir, model, *flags, "--memory-limit", planned["floor_bytes"]) as server:
        before = complete_all(server.url, [completion([5, 6, 7], 4)])
        control(server, "/sleep")
        control(server, "/wake_up")
        assert complete_all(server.url, [completion([5, 6, 7], 4)]) == before
        assert status_bytes(server.pid, "VmHWM") <= planned["floor_bytes"]


@pytest.mark.slow
@pytest.mark.gpu
def test_awq_at_its_published_shape_is_accurate(bin_dir, full_checkpoint, tmp_path):
    if not torch.cuda.is_available():
        lack_gpu("this PyTorch has no CUDA, which the reference needs")
    source, twin = full_checkpoint("Qwen2.5-7B-Instruct"), tmp_path / "twin"
    # AutoAWQ decodes to float16 too.
    model = pack_checkpoint(source, tmp_path / "awq", AWQ, twin=twin, twin_dtype="float16")
    assert_accurate(twin, {"awq": answer_freely(bin_dir, model, CUDA)})
