"""Every family meets the accuracy rule of tests/harness/reference.py, on every device."""

import json
from random import Random

import pytest
import torch

from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU, CUDA, lack_gpu
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.reference import check_accuracy
from tests.harness.server import plan, serve
from tools.make_checkpoint import EXPERT_COUNT_KEYS, text_of

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    # Short enough for the scaled frequencies to matter in short sequences.
    "original_max_position_embeddings": 128,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
SOME_LAYERS_SLIDE = {"use_sliding_window": True, "sliding_window": 56, "max_window_layers": 2}
SEVEN_HEADS = {"num_attention_heads": 7, "num_key_value_heads": 1}
SOME_LAYERS_DENSE = {"mlp_only_layers": [0, 2], "norm_topk_prob": False}

# The published config, and make_checkpoint's options.
FAMILIES = {
    "llama3": ("Llama-3.1-8B-Instruct", {"max_shard_size": "4MB"}),
    "llama3-tied": ("Llama-3.2-1B-Instruct", {"overrides": {"rope_scaling": LLAMA3_ROPE}}),
    "smollm2": ("SmolLM2-135M-Instruct", {"dtype": "float32"}),
    "mistral": ("Mistral-7B-v0.1", {"dtype": "float16", "overrides": {"sliding_window": 40}}),
    "qwen2": ("Qwen2.5-7B-Instruct", {"dtype": "float16", "max_shard_size": "4MB"}),
    "qwen2-seven-heads": ("Qwen2.5-7B-Instruct", {"overrides": SEVEN_HEADS}),
    "qwen2-some-layers-slide": ("Qwen2.5-7B-Instruct", {"overrides": SOME_LAYERS_SLIDE}),
    "qwen2-yarn": ("Qwen2.5-7B-Instruct", {"overrides": {"rope_scaling": YARN}}),
    "qwen3": ("Qwen3-0.6B", {}),
    "qwen3-moe": ("Qwen3-30B-A3B", {}),
    "qwen3-moe-some-dense": ("Qwen3-30B-A3B", {"overrides": SOME_LAYERS_DENSE}),
    "glm-4.5v": ("GLM-4.5V", {"overrides": {"routed_scaling_factor": 1.5}}),
    "qwen3.5": ("Qwen3.5-9B", {}),
    "qwen3.5-tied": ("Qwen3.5-0.8B", {}),
}
RESPELLED = {"llama3-tied", "qwen3"}
SLOW_CASES = {
    ("free", "glm-4.5v"),
    ("free", "qwen3-moe-some-dense"),
    ("floor", "glm-4.5v"),
    ("floor", "qwen3-moe"),
    ("floor", "qwen3-moe-some-dense"),
}
# Whole, these would not fit on one GPU in float32.
FEW_LAYERS = {"Qwen3-30B-A3B": 6, "GLM-4.5V": 3}

# A GPU's floor includes the brief peak of opening a context. Weights smaller than that peak leave
# so much room for the cache that nothing is ever preempted, so that run gets a deeper model.
GPU_LAYERS = 16
GPU_LAYER_WEIGHTS = 8_000_000


def spell_as_rope_parameters(config):
    scaling = config.pop("rope_scaling", None) or {"rope_type": "default"}
    config["rope_parameters"] = scaling | {"rope_theta": config.pop("rope_theta")}


def sampled(random, prompt, output_tokens, **options):
    # Greedy answers of random weights soon repeat themselves.
    seed = random.randrange(2**31)
    return completion(prompt, output_tokens, temperature=1, seed=seed, **options)


def send_crowd(server, random, vocabulary, count):
    """Ragged lengths, so that sequences begin and end anywhere in blocks, chunks and slabs."""
    long_prompts = count // 4
    lengths = spread(random, long_prompts, 130, 620) + spread(random, count - long_prompts, 1, 70)
    random.shuffle(lengths)
    bodies = [
        sampled(random, random_tokens(random, length, vocabulary), output, score_prompt=True)
        for length, output in zip(lengths, spread(random, count, 40, 100), strict=True)
    ]
    return complete_all(server.url, bodies)


def send_shared_prefix(server, random, vocabulary):
    """These prompts are not scored, since scoring passes the prefix cache by."""
    prefix = random_tokens(random, 150, vocabulary)
    leader, *followers = [
        sampled(random, prefix + random_tokens(random, extra, vocabulary), output)
        for extra, output in ((1, 4), (1, 40), (9, 33), (26, 47), (90, 36))
    ]
    answers = complete_all(server.url, [leader]) + complete_all(server.url, followers)
    assert any(answer.cached_tokens >= 128 for answer in answers), "no prefix was shared"
    return answers


def send_growers(server, random, vocabulary, count, least_tokens, most_tokens):
    """A recurrent state outweighs a crowd's keys and values. These outgrow what is left."""
    bodies = [
        sampled(random, random_tokens(random, 5, vocabulary), output)
        for output in spread(random, count, least_tokens, most_tokens)
    ]
    return complete_all(server.url, bodies)


def answer_freely(bin_dir, model, device, *flags):
    random, vocabulary = Random(1), vocabulary_size(model)
    with serve(bin_dir, model, *device.flags, *flags, env=device.env) as server:
        answers = send_shared_prefix(server, random, vocabulary)
        return answers + send_crowd(server, random, vocabulary, 16)


def answer_at_the_floor(bin_dir, model, device, *flags):
    """At the floor, steps are the smallest and the cache is sure of one longest sequence only."""
    random, vocabulary = Random(2), vocabulary_size(model)
    # A tower's room would go to the cache, and leave it under no pressure.
    flags = (*device.flags, *flags, "--max-model-len", 768, "--language-model-only")
    floor = plan(bin_dir, model, *flags, env=device.env)
    limit_bytes = floor["floor_bytes"]
    # With room for one recurrent state, nothing would be shared, batched or preempted.
    if states := floor["device"]["accounts"].get("recurrent_state"):
        flags += ("--max-num-batched-tokens", 64)
        limit_bytes = plan(bin_dir, model, *flags, env=device.env)["floor_bytes"]
        limit_bytes += 3 * states["floor_bytes"]
    with serve(bin_dir, model, *flags, "--memory-limit", limit_bytes, env=device.env) as server:
        answers = send_shared_prefix(server, random, vocabulary)
        # On a GPU the cache also gets what the context was allowed and did not take.
        loads = [(send_crowd, 24)]
        if states:
            loads += [(send_growers, 4, 600, 760), (send_growers, 8, 200, 300)]
            loads += [(send_growers, 32, 600, 760)]
        for send, *sizes in [*loads, (send_crowd, 96)]:
            answers += send(server, random, vocabulary, *sizes)
            if preemptions := server.memory()["engine"]["preemptions"]:
                print(f"\n{preemptions} preemptions among {len(answers)} sequences")
                return answers
        pytest.fail(f"nothing was preempted: {server.memory()}")


def assert_accurate(model, runs):
    """For when the servers have ended. The reference frees its memory before another starts."""
    checks = [(run, c) for run, found in check_accuracy(model, runs).items() for c in found]
    print("", *(f"{run}: {check}" for run, check in checks), sep="\n")
    assert [f"{run}: {check}" for run, check in checks if not check.holds] == []


def assert_serves_accurately(bin_dir, model, device, *flags):
    """Serves a checkpoint with these flags, and holds its answers to the rule."""
    assert_accurate(model, {"free": answer_freely(bin_dir, model, device, *flags)})


def deepened(model, options):
    text = text_of(json.loads((model / "config.json").read_text()))
    overrides = dict(options.get("overrides", {}))
    overrides["intermediate_size"] = GPU_LAYER_WEIGHTS // (3 * text["hidden_size"]) // 128 * 128
    for key in text.keys() & EXPERT_COUNT_KEYS:
        overrides["moe_intermediate_size"] = (
            overrides["intermediate_size"] // text[key] // 128 * 128
        )
    if "max_window_layers" in overrides:
        overrides["max_window_layers"] = GPU_LAYERS // 2
    return options | {"layers": GPU_LAYERS, "overrides": overrides, "max_shard_size": "64MB"}


def accuracy_cases():
    for load, answer in {"free": answer_freely, "floor": answer_at_the_floor}.items():
        for family in FAMILIES:
            marks = [pytest.mark.slow] if (load, family) in SLOW_CASES else []
            yield pytest.param(family, answer, id=f"{load}-{family}", marks=marks)


@pytest.mark.parametrize(("family", "answer"), list(accuracy_cases()))
def test_tiny_model_is_accurate(bin_dir, tiny_checkpoint, tmp_path, family, answer, device):
    name, options = FAMILIES[family]
    model = tiny_checkpoint(name, **options)
    if device.name == "cuda" and answer is answer_at_the_floor:
        model = tiny_checkpoint(name, **deepened(model, options))
    if family in RESPELLED:
        model = edited_copy(model, tmp_path / "model", spell_as_rope_parameters)
    assert_accurate(model, {family: answer(bin_dir, model, device, "--kv-slab-size", "2MiB")})


def test_a_stored_head_that_differs_wins_over_a_tied_config(bin_dir, tiny_checkpoint, tmp_path):
    untied = tiny_checkpoint("Llama-3.1-8B-Instruct", max_shard_size="4MB")
    tied = edited_copy(untied, tmp_path / "model", lambda c: c.update(tie_word_embeddings=True))
    answers = []
    for model in (untied, tied):
        with serve(bin_dir, model, *CPU.flags) as server:
            answers += complete_all(server.url, [completion([5, 6, 7], 8)])
            assert ("lm_head.weight differs" in server.log) == (model == tied)
    assert answers[0] == answers[1]


def test_rule_catches_a_wrong_rope_base(bin_dir, tiny_checkpoint, tmp_path, device):
    model = tiny_checkpoint("Qwen3-0.6B")
    wrong = edited_copy(model, tmp_path / "model", lambda config: config.update(rope_theta=1e5))
    (checks,) = check_accuracy(model, {"": answer_freely(bin_dir, wrong, device)}).values()
    print("", *checks, sep="\n")
    broken = {check.name for check in checks if not check.holds}
    assert {"prefill, median", "decode, median"} <= broken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("Qwen3-30B-A3B", {"num_experts_per_tok": 2}),
        ("GLM-4.5V", {"routed_scaling_factor": 0.5}),
        ("GLM-4.5V", {"n_shared_experts": 0}),
    ],
    ids=["chosen", "scale", "shared"],
)
def test_rule_catches_wrong_routing(bin_dir, tiny_checkpoint, tmp_path, name, fault):
    model = tiny_checkpoint(name)
    wrong = edited_copy(model, tmp_path / "model", lambda config: text_of(config).update(fault))
    (checks,) = check_accuracy(model, {"": answer_freely(bin_dir, wrong, CPU)}).values()
    print("", *checks, sep="\n")
    assert {"prefill, median", "decode, median"} <= {c.name for c in checks if not c.holds}


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Llama-3.1-8B-Instruct", "Qwen3.5-9B"])
def test_model_at_its_published_shape_is_accurate(bin_dir, full_checkpoint, name):
    if not torch.cuda.is_available():
        lack_gpu("this PyTorch has no CUDA, which the reference needs")
    model = full_checkpoint(name)
    free = answer_freely(bin_dir, model, CUDA)
    assert_accurate(model, {"free": free, "floor": answer_at_the_floor(bin_dir, model, CUDA)})


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", FEW_LAYERS)
def test_experts_at_their_published_width_are_accurate(bin_dir, full_checkpoint, name):
    if not torch.cuda.is_available():
        lack_gpu("this PyTorch has no CUDA, which the reference needs")
    assert_serves_accurately(bin_dir, full_checkpoint(name, FEW_LAYERS[name]), CUDA)
