import json
import math

import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, AutoTokenizer

from tools.make_checkpoint import CONFIGS, list_weights, make_checkpoint

# The publishers' parameter counts.
PARAMETERS = {
    "GLM-4.5V": 107_710_933_120,
    "Llama-3.1-8B-Instruct": 8_030_261_248,
    "Llama-3.2-1B-Instruct": 1_235_814_400,
    "Mistral-7B-v0.1": 7_241_732_096,
    "Qwen2.5-7B-Instruct": 7_615_616_512,
    "Qwen3-0.6B": 596_049_920,
    "Qwen3-30B-A3B": 30_532_122_624,
    "Qwen3-8B": 8_190_735_360,
    "Qwen3.5-9B": 9_653_104_368,
    "SmolLM2-135M-Instruct": 134_515_008,
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_configs_have_the_published_size(name, tmp_path):
    (tmp_path / "config.json").write_text((CONFIGS / f"{name}.json").read_text())
    weights = list_weights(tmp_path, "bfloat16")
    assert sum(math.prod(weight.shape) for weight in weights) == PARAMETERS[name]


@torch.no_grad()
def log_probabilities(folder, dtype, **changes):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, output_loading_info=True, **changes
    )
    assert not any(report.values())
    ids = torch.randint(2000, (1, 97), generator=torch.Generator().manual_seed(0))
    return model(ids[:, :-1]).logits.float().log_softmax(-1).gather(-1, ids[:, 1:, None])


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Qwen3-0.6B", "SmolLM2-135M-Instruct"])
def test_a_wrong_rope_base_breaks_the_accuracy_rule(name, tmp_path):
    make_checkpoint(name, tmp_path, tiny=True)
    exact = log_probabilities(tmp_path, torch.float32)
    rounded = log_probabilities(tmp_path, torch.bfloat16)
    wrong_base = {"rope_type": "default", "rope_theta": 10000.0}
    wrong = log_probabilities(tmp_path, torch.float32, rope_parameters=wrong_base)
    assert (wrong - exact).abs().median() > 2 * (rounded - exact).abs().median() + 0.01


@torch.no_grad()
def test_faults_in_either_kind_of_hybrid_layer_break_the_accuracy_rule(tmp_path):
    make_checkpoint("Qwen3.5-9B", tmp_path, tiny=True)
    ids = torch.randint(2000, (1, 97), generator=torch.Generator().manual_seed(0))

    def score(dtype, name="", factor=1.0):
        model = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=dtype)
        for key, tensor in [*model.named_parameters(), *model.named_buffers()]:
            if key.endswith(name):
                tensor *= factor
        return model(ids[:, :-1]).logits.float().log_softmax(-1).gather(-1, ids[:, 1:, None])

    exact = score(torch.float32)
    bound = 2 * (score(torch.bfloat16) - exact).abs().median() + 0.01
    for name, factor in {"inv_freq": 2, "k_norm.weight": 0, "A_log": 0, "dt_bias": 0}.items():
        assert (score(torch.float32, name, factor) - exact).abs().median() > bound, name


def read_weights(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def test_values_depend_on_the_seed_but_not_on_shards_or_type(tmp_path):
    def make(**options):
        make_checkpoint("SmolLM2-135M-Instruct", tmp_path, tiny=True, layers=1, **options)
        return {name: value.bfloat16().clone() for name, value in read_weights(tmp_path).items()}

    sharded = make(dtype="float32", max_shard_size="1MB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["weight_map"].keys() == sharded.keys()
    assert len(set(index["weight_map"].values())) > 2

    torch.testing.assert_close(make(), sharded, rtol=0, atol=0)
    assert [path.name for path in tmp_path.glob("model*")] == ["model.safetensors"]
    assert not any(torch.equal(value, sharded[name]) for name, value in make(seed=1).items())


def test_overrides_and_tokenizer(tmp_path):
    overrides = {"num_attention_heads": 7, "num_key_value_heads": 1, "sliding_window": 24}
    make_checkpoint("Mistral-7B-v0.1", tmp_path, tiny=True, layers=1, overrides=overrides)
    config = json.loads((tmp_path / "config.json").read_text())
    assert overrides.items() <= config.items()
    assert read_weights(tmp_path)["model.layers.0.self_attn.k_proj.weight"].shape == (128, 896)

    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert len(tokenizer) == config["vocab_size"] - 64
    assert tokenizer.eos_token_id == config["eos_token_id"]
    chat = [{"role": "user", "content": "naïve 船 42"}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    expected = "<|im_start|>user\nnaïve 船 42<|im_end|>\n<|im_start|>assistant\n"
    assert tokenizer.decode(ids) == expected


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Qwen3-8B", "Llama-3.2-1B-Instruct"])
def test_transformers_splits_text_as_the_tokenizer_file_does(name, tmp_path):
    make_checkpoint(name, tmp_path, tiny=True, layers=1)
    text = "It's  a (test)\n\n 12 of.the class"
    expected = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode(text).ids
    assert AutoTokenizer.from_pretrained(tmp_path).encode(text) == expected


def test_another_model_is_not_overwritten(tmp_path):
    (tmp_path / "model.safetensors").write_text("trained")
    with pytest.raises(ValueError, match="did not make"):
        make_checkpoint("Qwen3-8B", tmp_path, tiny=True)
    assert (tmp_path / "model.safetensors").read_text() == "trained"
