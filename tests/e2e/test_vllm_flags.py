"""A command line that was written for vLLM: each flag's verdict, and the ways to spell it."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.harness.server import GIB, plimsoll, serve

ROOT = Path(__file__).resolve().parents[2]

HONOURED = """
    --host 0.0.0.0 | --port 8001 | --uds /tmp/a.sock | --api-key a b | --served-model-name a b
    --dtype auto | --dtype bfloat16 | --max-model-len 8k | --max-model-len auto | --max-model-len -1
    --gpu-memory-utilization 0.9 | --kv-cache-memory-bytes 8G | --kv-cache-dtype auto
    --max-num-seqs 4 | --max-num-batched-tokens 2K | --enable-prefix-caching | --block-size 16
    --no-enable-prefix-caching | --enable-chunked-prefill | --enforce-eager | --no-enforce-eager
    -q None | --cpu-offload-gb 0.0 | --kv-offloading-size 0 | -tp 1 | -pp 1 | -dp 1 | --swap-space 0
    --distributed-executor-backend uni | --no-trust-remote-code | --tokenizer a/b | --revision main
    --tokenizer-revision main | --download-dir /tmp | --load-format safetensors | --hf-overrides {}
    --hf-token | --hf-token secret | --seed 1 | --max-logprobs 5 | --generation-config vllm
    --override-generation-config.top_k 5 | --chat-template {{messages}} | --task generate
    --default-chat-template-kwargs.enable_thinking false | --reasoning-parser qwen3
    --reasoning-parser qwen | --enable-auto-tool-choice | --tool-call-parser hermes
    --mm-processor-cache-gb 0 | --language-model-only | --enable-sleep-mode | --no-enable-lora
    --scheduling-policy fcfs | --enable-log-requests | --disable-log-stats | --disable-log-requests
    --enable-prompt-tokens-details | --max-num-queued-reqs 9 | --rope-theta 1e6 | --rope-scaling {}
    --allowed-origins ["http://a"] | --allow-credentials | --root-path /llm | --async-scheduling
    --enable-request-id-headers | --tokenizer-mode auto | --guided-decoding-backend xgrammar
    --structured-outputs-config {"backend":"auto","disable_any_whitespace":true} | --strict
    --enable-reasoning | --max-num-seqs None | --response-role bot | --trust-request-chat-template
    -q int4 | -q fp8 | -q none | --kv-cache-dtype fp8 | --cpu-offload-gb 4
    --limit-mm-per-prompt {"image":4} | --mm-processor-kwargs {"max_pixels":9}
    --mm-processor-cache-gb 4 | --allowed-local-media-path /data | --allowed-media-domains a b
    --distributed-executor-backend mp | --disable-custom-all-reduce | --no-enable-expert-parallel
    -tp 2 | -pp 2 | -dp 2 | --device-ids 0 | -dpb mp
"""
WITHOUT_EFFECT = """
    --dtype half | --dtype float32 | --block-size 32 | --no-enable-chunked-prefill
    --data-parallel-size-local 2 | --distributed-executor-backend ray | --trust-remote-code
    --load-format runai_streamer | --max-logprobs 100 | --max-logprobs -1 | --max-lora-rank 64
    --swap-space 32 | --enable-eplb | --distributed-timeout-seconds 60
    --compilation-config {"level":3} | --attention-backend FLASHINFER | --max-num-queued-tokens 1M
    --scheduling-policy priority | --disable-mm-preprocessor-cache | --uvicorn-log-level warning
    --no-async-scheduling | --max-log-len 100 | --tokenizer-mode slow | --calculate-kv-scales
    --num-gpu-blocks-override 99 | --guided-decoding-backend outlines | --no-enable-auto-tool-choice
"""
REFUSED = """
    --quantization awq | --quantization bitsandbytes | --kv-cache-dtype fp8_e5m2
    --kv-offloading-size 8 | --cpu-offload-gb -1
    --tensor-parallel-size 0 | --pipeline-parallel-size two | --data-parallel-size -1 | --dtype int3
    --nnodes 2 | --headless | --distributed-executor-backend external_launcher
    --device-ids 0,,1 | --device-ids GPU-5c9a | --device-ids 0,-1 | --decode-context-parallel-size 2
    --load-format dummy | --enable-lora | --lora-modules a=b c=d | --speculative-config {"a":1}
    --task embed | --runner pooling | --tokenizer-mode mistral | --ssl-keyfile k | --ssl-certfile c
    --middleware auth.check | --logprobs-mode processed_logits | --enable-mm-embeds
    --reasoning-parser owl | --tool-call-parser owl | --tool-parser-plugin p.py
    --structured-outputs-config {"enable_in_reasoning":true} | --structured-outputs-config {"a":1}
    --hf-overrides [1] | --hf-overrides {a} | --rope-scaling yarn | --allowed-origins [1]
    --default-chat-template-kwargs 3 | --kv-cache-memory-bytes 8
"""


def cases(table):
    return [case.strip() for case in re.split(r"[|\n]", table) if case.strip()]


@pytest.fixture
def plan(bin_dir, tmp_path):
    """Runs `plimsoll plan` on a line in which MODEL stands for Qwen2.5-7B's config."""
    shutil.copy(ROOT / "tools/configs/Qwen2.5-7B-Instruct.json", tmp_path / "config.json")

    def run(line, **variables):
        words = [word.replace("MODEL", str(tmp_path)) for word in line.split()]
        return plimsoll(bin_dir, "plan", "--gpu", "H100", "--json", *words, env=variables)

    return run


def planned(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("flag", cases(HONOURED))
def test_is_taken_without_a_word(plan, flag):
    result = plan(f"MODEL {flag}")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("flag", cases(WITHOUT_EFFECT))
def test_gets_one_line_that_says_why(plan, flag):
    result = plan(f"MODEL {flag}")
    assert result.returncode == 0
    assert re.fullmatch(rf"warning: {flag.split()[0]} .*has no effect: .+\n", result.stderr)


@pytest.mark.parametrize("flag", cases(REFUSED))
def test_is_refused_by_name(plan, flag):
    result = plan(f"MODEL {flag}")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: {flag.split()[0]}")


@pytest.mark.parametrize(
    ("line", "context"),
    [
        ("MODEL --max_model_len 1k", 1000),
        ("MODEL --max-model_len=1K", 1024),
        ("--max-model-len 2K MODEL", 2048),
        ("--model MODEL --max-model 3K", 3072),
        ("--served-model-name a b --model=MODEL -tp=1", 32768),
        ("MODEL --max-model-len 1K --max-model-len auto", 32768),
        ("MODEL -tp 2 --tensor-parallel 1 -O3 -cc.mode 3 -ep", 32768),
        ("MODEL --hf_overrides.max_position_embeddings=640", 640),
        ("MODEL --hf-overrides.rope_scaling.type yarn --hf-overrides.rope_scaling.factor 2", 65536),
        ('MODEL --rope-scaling {"rope_type":"yarn"} --rope-scaling.factor 4.0', 131072),
        ("--max-model-len 99 -- MODEL", 99),
    ],
)
def test_spellings(plan, line, context):
    assert planned(plan(line))["max_model_len"] == context


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("MODEL --gpu-memory-utilisation 0.5", "did you mean --gpu-memory-utilization?"),
        ("MODEL --tensor_paralel_size=1", "did you mean --tensor-parallel-size?"),
        ("MODEL -port 1", "did you mean --port?"),
        ("MODEL --max-num 1", "could mean --max-num-batched-tokens, --max-num-seqs"),
        ("MODEL --port.a 1", "--port does not take JSON"),
        ("MODEL --hf-overrides.a..b 1", "empty key"),
        ("MODEL --enforce-eager=maybe", "--enforce-eager: 'maybe' is not true or false"),
        ("MODEL --api-key --port 1", "--api-key needs a value"),
        ("MODEL --api-key=", "--api-key: the value is empty"),
        ("--served-model-name a MODEL", "before any flag that takes several values"),
    ],
)
def test_slips_get_advice(plan, line, message):
    result = plan(line)
    assert result.returncode == 1
    assert message in result.stderr


def test_a_misspelt_override_gets_a_suggestion(plan):
    assert "did you mean rope_scaling?" in plan("MODEL --hf-overrides.rope_scalling.a 1").stderr


def test_a_small_kv_cache_is_narrowed_before_anything_else(plan, tmp_path):
    shutil.copy(ROOT / "tools/configs/Llama-3.1-8B-Instruct.json", tmp_path / "config.json")
    whole = "MODEL --kv-cache-memory-bytes 1G --max-model-len 12K"
    narrowed = planned(plan(whole))
    assert (narrowed["kv_cache_dtype"], narrowed["quantization"]) == ("fp8_e4m3", None)
    assert plan(f"{whole} --kv-cache-dtype bfloat16").returncode == 1


def test_the_kv_cache_keeps_to_its_size(plan):
    def cache_bytes(size):
        accounts = planned(plan(f"MODEL --kv-cache-memory-bytes {size}"))
        return accounts["kv_capacity_tokens"] * accounts["kv_bytes_per_token"]

    assert 0.97 * 8e9 < cache_bytes("8g") <= 8e9 < cache_bytes("8G") <= 8 * GIB
    shortened = planned(plan("MODEL --kv-cache-memory-bytes 1G"))
    assert 16384 <= shortened["max_model_len"] <= shortened["kv_capacity_tokens"] < 32768
    assert "--kv-cache-memory-bytes" in shortened["decisions"][0]

    # Fitting does not narrow Qwen2's cache, as its keys have a bias.
    refused = plan("MODEL --kv-cache-memory-bytes 1G --max-model-len 32K")
    assert refused.returncode == 1
    size, context = re.search(
        r"bytes to (\d+), or pass --max-model-len (\d+)", refused.stderr
    ).groups()
    assert planned(plan(f"MODEL --kv-cache-memory-bytes {size} --max-model-len 32K"))["fits"]
    assert planned(plan(f"MODEL --kv-cache-memory-bytes 1G --max-model-len {context}"))["fits"]


def test_lines_from_users_reports(plan, tmp_path):
    small = "--gpu-memory-utilization 0.5 --max-model-len 1 --max-num-seqs 1 --enforce-eager"
    assert "no room for a reply" in planned(plan(f"--model MODEL {small}"))["warnings"][-1]
    thinking = "--port 8000 --tensor-parallel-size 1 --max-model-len 8192 --reasoning-parser qwen"
    assert planned(plan(f"MODEL {thinking}"))["max_model_len"] == 8192

    shutil.copy(ROOT / "tools/configs/GLM-4.5V.json", tmp_path / "config.json")
    split = (
        "MODEL --tensor-parallel-size 4 --pipeline-parallel-size 2 --gpu-memory-utilization 0.5 "
        "--swap-space 32 --max-num-seqs 1 --disable-mm-preprocessor-cache "
        "--enable-expert-parallel --enforce-eager"
    )
    result = plan(split, VLLM_USE_V1="0")
    assert planned(result)["max_num_seqs"] == 1
    notices = re.findall(r"^warning: (\S+).* has no effect", result.stderr, re.MULTILINE)
    assert notices == ["--swap-space", "--disable-mm-preprocessor-cache", "VLLM_USE_V1"]

    # One error names all that has to go.
    result = plan(f"{split} --nnodes 2 --enable-lora -q mxfp4")
    refusals = re.findall(r"(--[a-z-]+).* is not supported", result.stderr)
    assert refusals == ["--nnodes", "--enable-lora", "--quantization"]


def test_variables(plan):
    result = plan("MODEL", VLLM_LOGGING_LEVEL="secret", VLLM_APIKEY="secret", VLLM_OWL="secret")
    assert result.returncode == 0
    assert result.stderr.splitlines() == [
        "warning: VLLM_APIKEY is not known, and has no effect; did you mean VLLM_API_KEY?",
        "warning: VLLM_LOGGING_LEVEL has no effect: PLIMSOLL_LOG says what is logged",
        "warning: VLLM_OWL is not known, and has no effect",
    ]
    assert plan("MODEL", VLLM_API_KEY="secret").stderr == ""


@pytest.mark.parametrize(
    ("words", "is_barred"),
    [
        ("a/b", True),
        ("MODEL --tokenizer a/b", True),
        ("absent.gguf", False),
        ("ollama:absent", False),
    ],
)
def test_modelscope_bars_every_hub_id_and_nothing_else(
    bin_dir, tiny_checkpoint, tmp_path, words, is_barred
):
    model = tiny_checkpoint("SmolLM2-135M-Instruct")
    env = {"VLLM_USE_MODELSCOPE": "1", "HF_HUB_OFFLINE": "1", "OLLAMA_MODELS": str(tmp_path)}
    words = [model if word == "MODEL" else word for word in words.split()]
    result = plimsoll(bin_dir, "serve", *words, "--device", "cpu", "--port", 0, env=env)
    assert result.returncode == 1
    assert result.stderr.count("VLLM_USE_MODELSCOPE") == is_barred
    assert ("to fetch a/b from" in result.stderr) == is_barred


def test_modelscope_bars_a_hub_id_beside_a_folder_that_is_served(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct")
    env = {"VLLM_USE_MODELSCOPE": "true", "HF_HUB_OFFLINE": "1"}
    with serve(bin_dir, model, "a/b", "--device", "cpu", env=env) as server:
        assert [card["id"] for card in server.request("/v1/models")["data"]] == [str(model)]
        assert "or unset it to fetch a/b from" in server.log


@pytest.mark.parametrize(
    "flags", ["--api-kye=secret", "--api-key -secret", "--api-key secret -tp 0", "--hf-tokn secret"]
)
def test_an_error_quotes_no_key(plan, flags):
    result = plan(f"MODEL {flags}")
    assert result.returncode == 1
    assert "secret" not in result.stderr


def test_the_manual_has_every_flag(bin_dir):
    listed = set(
        re.findall(r"^  (--[\w-]+)", plimsoll(bin_dir, "serve", "-h").stdout, re.MULTILINE)
    )
    assert len(listed) > 50
    pages = [(ROOT / f"docs/{name}.md").read_text() for name in ("cli", "images", "image-files")]
    assert listed <= set(re.findall(r"--[\w-]+", " ".join(pages)))


def test_the_manuals_example_runs(plan):
    example = re.search(r"plimsoll serve \S+ (.*?)\n\n", (ROOT / "docs/vllm.md").read_text(), re.S)
    flags = " ".join(shlex.split(example[1].replace("\\\n", "")))
    assert planned(plan(f"MODEL {flags}"))["max_model_len"] == 8192
