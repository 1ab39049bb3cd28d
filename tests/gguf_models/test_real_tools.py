"""Files that Ollama and llama.cpp made, against the weights that the gguf package reads in them."""

import json
import pickle
from pathlib import Path
from pydoc_data.topics import topics
from random import Random

import numpy as np
import pytest
import tokenizers
import torch
from huggingface_hub import snapshot_download

from tests.e2e.test_accuracy import assert_accurate, sampled, send_crowd
from tests.harness.gguf_files import LAYER_PREFIX, write_dequantised
from tests.harness.gguf_tools import CACHE, llama_quantize, ollama, program, run
from tests.harness.load import complete_all, completion, vocabulary_size
from tests.harness.reference import check_median, check_tail, score_in_both_types
from tests.harness.server import plan, serve, status_bytes
from tests.tokenizer.samples import random_texts

pytestmark = pytest.mark.slow

STORE = CACHE / "gguf-store"
LARGER_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def blob_of(store, name):
    manifest = store / "manifests/registry.ollama.ai/library" / name.replace(":", "/")
    if not manifest.exists():
        return None
    layers = json.loads(manifest.read_text())["layers"]
    digest = next(it["digest"] for it in layers if it["mediaType"] == LAYER_PREFIX + "model")
    return store / "blobs" / digest.replace(":", "-")


def created(name, folder, *flags):
    """The blob of a model in a store that is kept between runs."""
    if not blob_of(STORE, name):
        with ollama(STORE) as create:
            create(name, folder, *flags)
    return blob_of(STORE, name)


def passages(folder, count, length):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = (tokenizer.encode(topics[name]).ids for name in sorted(topics))
    return [tokens[:length] for tokens in texts if len(tokens) >= length][:count]


@pytest.fixture(autouse=True)
def quick_bf16_products(monkeypatch):
    """The same sums in float32, since a CPU without bf16 instructions is many times slower."""
    linear = torch.nn.functional.linear

    def in_floats(inputs, weight, bias=None):
        bias = bias if bias is None else bias.float()
        return linear(inputs.float(), weight.float(), bias).to(inputs.dtype)

    if not torch.cuda.is_available():
        monkeypatch.setattr(torch.nn.functional, "linear", in_floats)


def test_a_real_model_from_both_tools_is_accurate(bin_dir, real_model, tmp_path, device):
    """Ollama converts it. Its width is no multiple of 256, so Q4_K_M has much Q5_0 and Q8_0."""
    path = STORE / "smollm2-135m-Q4_K_M.gguf"
    if not path.exists():
        source = created("smollm2:135m", real_model)
        llama_quantize(source, path.with_suffix(".partial"), "Q4_K_M").rename(path)
    random = Random(1)
    bodies = [sampled(random, it, 66, score_prompt=True) for it in passages(real_model, 16, 66)]
    with serve(bin_dir, path, *device.flags, env=device.env) as server:
        answers = complete_all(server.url, bodies)
    assert_accurate(write_dequantised(path, real_model, tmp_path / "read"), {"Q4_K_M": answers})
    weights_bytes = plan(bin_dir, path, *device.flags, env=device.env)["weights_bytes"]
    print(f"{weights_bytes} bytes for a file of {path.stat().st_size}")
    assert weights_bytes < 1.2 * path.stat().st_size


def test_a_real_model_in_k_quants_is_accurate(bin_dir, tmp_path, device):
    """Only prompts are scored, so that the reference's scores can be kept."""
    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    folder = Path(snapshot_download(LARGER_MODEL, allow_patterns=patterns))
    blob = created("smollm2:1.7b", folder, "-q", "q4_K_M")
    kept = STORE / f"{blob.name}.scores"
    if not kept.exists():
        prompts = passages(folder, 3, 342)
        scores = score_in_both_types(write_dequantised(blob, folder, tmp_path / "read"), prompts)
        (tmp_path / "read/model.safetensors").unlink()
        kept.write_bytes(pickle.dumps((prompts, *scores)))
    prompts, exact, rounded = pickle.loads(kept.read_bytes())
    env = device.env | {"OLLAMA_MODELS": str(STORE)}
    with serve(bin_dir, "ollama:smollm2:1.7b", *device.flags, env=env) as server:
        bodies = [completion(prompt, 1, score_prompt=True) for prompt in prompts]
        ours = [answer.prompt_logprobs for answer in complete_all(server.url, bodies)]
    errors = np.abs(np.array([np.hstack(ours), np.hstack(rounded)]) - np.hstack(exact))
    checks = [check_median("prefill", errors), check_tail("prefill", errors)]
    weights_bytes = plan(bin_dir, blob, *device.flags, env=device.env)["weights_bytes"]
    print("", *checks, f"{weights_bytes} bytes for a file of {blob.stat().st_size}", sep="\n")
    assert [str(check) for check in checks if not check.holds] == []
    assert weights_bytes < 1.2 * blob.stat().st_size


def test_a_store_that_ollama_wrote_is_read_and_left_alone(bin_dir, real_model):
    blob = created("smollm2:135m", real_model)
    original = tokenizers.Tokenizer.from_file(str(real_model / "tokenizer.json"))
    files = lambda: {it: it.stat().st_mtime_ns for it in STORE.rglob("*")}  # noqa: E731
    before = files()
    env = {"OLLAMA_MODELS": str(STORE)}
    flags = ("--device", "cpu", "--max-model-len", 512)
    limit_bytes = plan(bin_dir, "ollama:smollm2:135m", *flags, env=env)["floor_bytes"]
    flags += ("--memory-limit", limit_bytes, "--fit", "off")
    with serve(bin_dir, "ollama:smollm2:135m", *flags, env=env) as server:
        question = {"role": "user", "content": "What is the capital of France?"}
        body = {"messages": [question], "temperature": 0, "max_tokens": 200}
        (choice,) = server.request("/v1/chat/completions", body)["choices"]
        for text in [*random_texts(1, 300), "a  12345 <|im_end|>"]:
            if all(byte > 31 and byte < 0xF1 for byte in text.encode()):  # it has no token for some
                tokens = server.request("/tokenize", {"prompt": text})["tokens"]
                assert tokens == original.encode(text).ids, text
        assert status_bytes(server.pid, "VmHWM") <= limit_bytes
    assert "Paris" in choice["message"]["content"]
    assert choice["finish_reason"] == "stop"
    assert files() == before
    assert blob in before


@pytest.mark.parametrize("name", ["Llama-3.2-1B-Instruct", "Qwen2.5-7B-Instruct", "Qwen3.5-9B"])
def test_ollamas_conversion_is_undone(bin_dir, tiny_checkpoint, tmp_path, name, device):
    folder, store = tiny_checkpoint(name), tmp_path / "store"
    with ollama(store) as create:
        create("tiny:q4", folder, "-q", "q4_K_M")
    env = device.env | {"OLLAMA_MODELS": str(store)}
    with serve(bin_dir, "ollama:tiny:q4", *device.flags, env=env) as server:
        answers = send_crowd(server, Random(1), vocabulary_size(folder), 16)
    blob = blob_of(store, "tiny:q4")
    assert_accurate(write_dequantised(blob, folder, tmp_path / "read"), {name: answers})


def test_llama_cpps_k_quants_in_parts(bin_dir, tiny_checkpoint, tmp_path, device):
    folder = tiny_checkpoint("Llama-3.2-1B-Instruct")
    with ollama(tmp_path / "store") as create:
        create("tiny:f16", folder)
    path = llama_quantize(blob_of(tmp_path / "store", "tiny:f16"), tmp_path / "q5.gguf", "Q5_K_M")
    run(program("llama-gguf-split"), "--split-max-tensors", "20", path, tmp_path / "part")
    (first,) = tmp_path.glob("part-00001-of-00002.gguf")
    with serve(bin_dir, first, *device.flags, env=device.env) as server:
        answers = send_crowd(server, Random(1), vocabulary_size(folder), 16)
    assert_accurate(write_dequantised(path, folder, tmp_path / "read"), {"Q5_K_M": answers})
