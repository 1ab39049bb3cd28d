"""Checkpoints say the same thing in several ways, and leave things out."""

import json

import pytest

from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU
from tests.harness.images import QWEN25, ask, chat, picture
from tests.harness.server import serve

TYPES = [
    {"rope_type": "mrope"},
    {"rope_type": "default"},
    {"type": "mrope", "rope_type": "default"},
]


def answer_and_log(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags, "--max-model-len", 256) as server:
        return ask(server, chat(picture(140, 84), "What is it?")).answer, server.log


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint(QWEN25)


@pytest.fixture(scope="module")
def expected(bin_dir, model):
    assert json.loads((model / "config.json").read_text())["rope_scaling"]["type"] == "mrope"
    return answer_and_log(bin_dir, model)[0]


@pytest.mark.parametrize("section", ["rope_scaling", "rope_parameters"])
@pytest.mark.parametrize("spelling", TYPES, ids=lambda keys: "-".join(keys.values()))
def test_each_spelling_of_rope_gives_the_same_bits(
    bin_dir, model, expected, tmp_path, section, spelling
):
    def respell(config):
        config[section] = spelling | {"mrope_section": config.pop("rope_scaling")["mrope_section"]}
        if section == "rope_parameters":
            config[section]["rope_theta"] = config.pop("rope_theta")

    answer, log = answer_and_log(bin_dir, edited_copy(model, tmp_path / "model", respell))
    assert answer == expected
    assert "rope_theta" not in log


def test_a_missing_rope_base_is_warned_of(bin_dir, model, expected, tmp_path):
    without = edited_copy(model, tmp_path / "model", lambda config: config.pop("rope_theta"))
    answer, log = answer_and_log(bin_dir, without)
    assert "warning: config.json has no rope_theta; using 10000" in log
    assert answer != expected


def test_without_generation_config_the_config_and_the_tokenizer_end_a_reply(
    bin_dir, tiny_checkpoint, tmp_path
):
    base = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    folder = edited_copy(base, tmp_path / "model", lambda config: config.update(eos_token_id=32))
    (folder / "generation_config.json").unlink()
    with serve(bin_dir, folder, *CPU.flags) as server:
        assert "Replies end at: A <|im_end|>\n" in server.log
        for token in server.request("/tokenize", {"prompt": "A<|im_end|>"})["tokens"]:
            reply = server.request("/v1/completions", {"prompt": "a", "logit_bias": {token: 100}})
            assert reply["choices"][0]["finish_reason"] == "stop"
            assert reply["usage"]["completion_tokens"] == 1
