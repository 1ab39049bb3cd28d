"""What checkpoints with experts hold beside their weights, and other ways of storing those."""

import json
import re
from pathlib import Path

import pytest
import torch

from tests.e2e.test_quantised import GLM, QWEN_MOE, sample, with_tensors
from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU
from tests.harness.images import ask, chat, picture, without_placeholders
from tests.harness.server import plimsoll, serve

GLM_TEMPLATE = Path(__file__).resolve().parents[1] / "reply" / "templates" / "glm.jinja"


@pytest.fixture(scope="module")
def glm(tiny_checkpoint):
    return tiny_checkpoint(GLM[0], **GLM[1])


def test_fused_experts_are_refused_with_the_remedy(bin_dir, tiny_checkpoint, tmp_path):
    def fuse(tensors):
        for name in [name for name in tensors if ".experts." in name]:
            prefix = name.partition(".experts.")[0]
            del tensors[name]
            for kind in ("gate_up_proj", "down_proj"):
                tensors[f"{prefix}.experts.{kind}"] = torch.zeros(8, 2, 2)

    model = with_tensors(tiny_checkpoint(QWEN_MOE[0], **QWEN_MOE[1]), tmp_path / "model", fuse)
    result = plimsoll(bin_dir, "run", model, "hello", *CPU.flags)
    assert result.returncode == 1
    assert "experts in one tensor, model.layers.0.mlp.experts.gate_up_proj" in result.stderr
    assert "save_pretrained()" in result.stderr


def test_glms_text_alone_is_the_same_model(bin_dir, glm, tmp_path):
    def keep_text(tensors):
        for name in list(tensors):
            tensor = tensors.pop(name)
            if ".visual." not in name:
                tensors[name.replace(".language_model.", ".")] = tensor
        tensors["model.layers.2.eh_proj.weight"] = torch.ones(4, 8)  # of the draft layer

    def describe(config):
        config.update(config.pop("text_config"), architectures=["Glm4MoeForCausalLM"])
        del config["vision_config"]

    answer, log = sample(bin_dir, with_tensors(glm, tmp_path / "model", keep_text, describe))
    assert "has no use for" not in log
    assert answer == sample(bin_dir, glm)[0]


def test_glm_ends_a_reply_at_each_of_its_end_tokens(bin_dir, glm, tmp_path):
    ends = [300, 301, 302]
    model = edited_copy(
        glm, tmp_path / "model", lambda c: c["text_config"].update(eos_token_id=ends)
    )
    (model / "generation_config.json").unlink()
    with serve(bin_dir, model, *CPU.flags) as server:
        for token in [*ends, 303]:
            body = chat("Hello", ignore_eos=False, logit_bias={token: 100})
            (choice,) = ask(server, body).body["choices"]
            assert choice["finish_reason"] == ("stop" if token in ends else "length")


def test_glm_is_made_to_call_a_tool_about_an_image_in_its_own_format(bin_dir, glm, tmp_path):
    unit = {"type": "string", "enum": ["metres"]}
    parameters = {
        "type": "object",
        "properties": {"unit": unit},
        "required": ["unit"],
        "additionalProperties": False,
    }
    tool = {"type": "function", "function": {"name": "measure", "parameters": parameters}}
    body = chat(
        picture(112, 84),
        "How wide is it?",
        max_tokens=200,
        ignore_eos=False,
        tools=[tool],
        tool_choice={"type": "function", "function": {"name": "measure"}},
        chat_template_kwargs={"enable_thinking": False},
        logit_bias=without_placeholders(glm),
    )
    with serve(bin_dir, glm, *CPU.flags, "--chat-template", GLM_TEMPLATE) as server:
        assert "Tool call parser: glm45." in server.log
        reply = ask(server, body)
        prompt = server.request("/detokenize", {"tokens": reply.body["prompt_token_ids"]})["prompt"]
    assert re.search(r"<\|begin_of_image\|>(<\|image\|>){12}<\|end_of_image\|>How wide", prompt)
    (call,) = reply.body["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "measure"
    assert json.loads(call["function"]["arguments"]) == {"unit": "metres"}
