"""vLLM's keywords behave as the flags of the same names do."""

import re
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
from plimsoll import LLM, EngineArgs, PlimsollWarning, SamplingParams
from plimsoll._loader import load_native
from plimsoll.errors import UnsupportedError

from tests.harness.checkpoints import edited_copy
from tests.harness.server import MIB, plimsoll

ROOT = Path(__file__).resolve().parents[2]
HELLO = [{"role": "user", "content": "Hello"}]


def test_every_flag_of_an_engine_is_a_keyword(bin_dir):
    text = plimsoll(bin_dir, "bench", "--help").stdout
    text = text[text.index("Device and memory:") : text.index("Other ways")]
    flags = re.findall(r"^  --([\w-]+)", text, re.MULTILINE)
    keywords = set(EngineArgs.__dataclass_fields__) - {"model", "dtype", "reasoning_parser"}
    assert {flag.replace("-", "_") for flag in flags} == keywords


def test_the_manual_gives_every_option_its_verdict():
    native = load_native()
    manual = (ROOT / "docs/vllm.md").read_text()
    listed = {}
    for heading, is_refused in (("## Refused", True), ("## Without effect", False)):
        rows = manual.split(heading)[1].split("\n## ")[0]
        for cell in re.findall(r"^\| (`.*?) \|", rows, re.MULTILINE):
            listed |= dict.fromkeys(re.findall(r"`--(?:no-)?([\w-]+)", cell), is_refused)
    assert listed == {
        name: native.judge_vllm_option(name, "other")[0] == "refused"
        for name in native.vllm_option_names()
    }


@pytest.mark.parametrize(
    ("keywords", "verdict"),
    [
        ({"tensor_parallel_size": 1, "cpu_offload_gb": 0.0, "enable_lora": False}, None),
        ({"trust_remote_code": True, "limit_mm_per_prompt": {"image": 1}}, None),
        ({"lora_modules": [], "speculative_config": {}, "served_model_name": "a"}, None),
        ({"structured_outputs_config": {"backend": "xgrammar"}}, None),
        ({"structured_outputs_config": {"backend": "outlines"}}, PlimsollWarning),
        ({"enable_chunked_prefill": False}, PlimsollWarning),
        ({"load_format": "runai_streamer"}, PlimsollWarning),
        ({"load_format": "dummy"}, UnsupportedError),
        ({"kv_offloading_size": 0.5}, UnsupportedError),
        ({"speculative_config": {"method": "ngram"}}, UnsupportedError),
    ],
)
def test_verdicts(keywords, verdict):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if verdict is None:
            EngineArgs("a/b", **keywords)
        else:
            with pytest.raises(verdict):
                EngineArgs("a/b", **keywords)


def test_keywords_take_effect(tiny_model, tmp_path, monkeypatch):
    bare = edited_copy(tiny_model, tmp_path / "bare")
    (bare / "tokenizer.json").unlink()
    monkeypatch.setenv("VLLM_USE_V1", "0")
    with pytest.warns(PlimsollWarning, match="VLLM_USE_V1 has no effect"):
        llm = LLM(
            bare,
            device="cpu",
            tokenizer=tiny_model,
            hf_overrides={"max_position_embeddings": 128},
            rope_scaling={"rope_type": "yarn", "factor": 2},
            kv_cache_memory_bytes="2M",
            kv_slab_size="256KiB",
            generation_config="vllm",
            override_generation_config={"top_k": 3, "max_new_tokens": 20},
            chat_template="{{ left }} {{ right }}",
            default_chat_template_kwargs={"left": "port", "right": "starboard"},
        )
    plan = llm.get_plan()
    assert plan["max_model_len"] == 256
    assert MIB < plan["kv_capacity_tokens"] * plan["kv_bytes_per_token"] <= 2 * MIB
    assert llm.get_default_sampling_params() == SamplingParams(top_k=3, max_tokens=20)
    endless = SamplingParams(max_tokens=None, ignore_eos=True)
    (output,) = llm.chat(HELLO, endless, chat_template_kwargs={"right": "aft"})
    assert (output.prompt, len(output.outputs[0].token_ids)) == ("port aft", 20)
    assert llm.get_tokenizer().encode("port aft") == output.prompt_token_ids
    assert llm.chat(HELLO, chat_template="{{ right }}")[0].prompt == "starboard"


@pytest.mark.parametrize("overrides", [lambda config: config, {"a": object()}])
def test_overrides_must_be_json(tiny_model, overrides):
    with pytest.raises(ValueError, match="hf_overrides must"):
        LLM(tiny_model, hf_overrides=overrides)


def test_the_token_is_not_shown():
    assert "secret" not in repr(EngineArgs("a/b", hf_token="secret"))


def test_the_older_way_to_start_a_server(bin_dir, tiny_model, tmp_path, start_python):
    package = shutil.copytree(bin_dir.parent / "python/plimsoll", tmp_path / "plimsoll")
    (package / "bin").symlink_to(bin_dir)
    script = (
        "import runpy; runpy.run_module('plimsoll.entrypoints.openai.api_server', {}, '__main__')"
    )
    flags = ("--model", tiny_model, "--device", "cpu", "--port", 0, "--served-model-name", "old")
    server = start_python(script, *flags, cwd=tmp_path, stderr=subprocess.DEVNULL)
    assert server.stdout.readline().startswith("Serving old at http://127.0.0.1:")
