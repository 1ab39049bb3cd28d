import json

import pytest

from tests.e2e.test_accuracy import FAMILIES
from tests.gguf_models.test_bad_files import refusal
from tests.harness.gguf_files import add_to_store
from tests.harness.server import plan, serve

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def model(gguf_file):
    return gguf_file("Q8_0").read_bytes()


@pytest.fixture
def env(tmp_path):
    return {"OLLAMA_MODELS": str(tmp_path)}


def rendered(server, messages, **fields):
    tokens = server.request("/tokenize", {"messages": messages, **fields})["tokens"]
    return server.request("/detokenize", {"tokens": tokens})["prompt"]


def test_names(bin_dir, tmp_path, model, env):
    for path in (f"{LIBRARY}/tiny/latest", f"{LIBRARY}/tiny/1b", "hf.co/Some/Tiny-GGUF/Q8_0"):
        blobs = add_to_store(tmp_path, path, model=model)
    for name in ("tiny", "tiny:1b", "library/tiny:1B", "hf.co/some/tiny-gguf:q8_0"):
        assert plan(bin_dir, f"ollama:{name}", "--device", "cpu", env=env)["fits"]
    assert plan(bin_dir, blobs["model"], "--device", "cpu")["fits"]
    error = refusal(bin_dir, "ollama:tiny:7b", env=env)
    assert "no model tiny:7b" in error
    assert "it has: hf.co/Some/Tiny-GGUF:Q8_0, tiny:1b, tiny:latest" in error
    for name in ("", "tiny:", "../../../x", "a/b/c/d"):
        assert "is not the name of an Ollama model" in refusal(bin_dir, f"ollama:{name}", env=env)


def test_the_store_is_under_home_by_default(bin_dir, tmp_path, model):
    add_to_store(tmp_path / ".ollama/models", f"{LIBRARY}/tiny/latest", model=model)
    env = {"HOME": str(tmp_path), "OLLAMA_MODELS": ""}
    assert plan(bin_dir, "ollama:tiny", "--device", "cpu", env=env)["fits"]


def test_layers_are_honoured_or_named(bin_dir, tmp_path, model, env):
    system = "Say 'so' \\ {{ briefly }}\r\n%}"
    params = {"temperature": 0.25, "repeat_penalty": 1.5, "num_ctx": 4096}
    params["stop"] = ["<|im_start|>", "User:"]
    layers = {"params": json.dumps(params).encode(), "system": system.encode()}
    layers |= {"template": b"{{ .Prompt }}", "license": b"MIT", "projector": b"GGUF"}
    add_to_store(tmp_path, f"{LIBRARY}/tiny/1b", model=model, **layers)
    user, own = {"role": "user", "content": "Hi"}, {"role": "system", "content": "Mine"}
    with serve(bin_dir, "ollama:tiny:1b", "--device", "cpu", env=env) as server:
        sampling = server.request("/model_info")["default_sampling"]
        assert (sampling["temperature"], sampling["repetition_penalty"]) == (0.25, 1.5)
        assert rendered(server, [user]).startswith(f"<|im_start|>system\n{system}<|im_end|>")
        assert rendered(server, [own, user]).count("system") == 1
        assert server.request("/v1/models")["data"][0]["id"] == "ollama:tiny:1b"
        assert "Replies end at: <|endoftext|> <|im_start|> <|im_end|>" in server.log
        assert "not used: stop 'User:', num_ctx, template layer." in server.log
        assert "vision tensors are not loaded" in server.log


def test_vision_tensors_are_said_not_to_be_served(bin_dir, tiny_checkpoint, gguf_file):
    folder = tiny_checkpoint(FAMILIES["qwen3.5"][0])
    for has_tower in (False, True):
        planned = plan(bin_dir, gguf_file(folder=folder, as_ollama=has_tower), "--device", "cpu")
        assert any("vision tensors" in it for it in planned["decisions"]) == has_tower


@pytest.mark.parametrize("kind", ["model", "params", "config"])
def test_a_missing_or_short_blob(bin_dir, tmp_path, model, env, kind):
    blob = add_to_store(tmp_path, f"{LIBRARY}/tiny/1b", model=model, params=b"{ }")[kind]
    blob.write_bytes(blob.read_bytes()[:-1])
    assert "but its manifest lists" in refusal(bin_dir, "ollama:tiny:1b", env=env)
    blob.unlink()
    expected = f"the {kind} blob of Ollama's tiny:1b is missing: {blob}"
    assert expected in refusal(bin_dir, "ollama:tiny:1b", env=env)


def test_other_manifests(bin_dir, tmp_path, model, env):
    add_to_store(tmp_path, f"{LIBRARY}/tuned/latest", model=model, adapter=b"GGUF")
    add_to_store(tmp_path, f"{LIBRARY}/far/cloud")
    assert "has adapter layers" in refusal(bin_dir, "ollama:tuned", env=env)
    assert "has no model layer" in refusal(bin_dir, "ollama:far:cloud", env=env)
    manifest = tmp_path / "manifests" / LIBRARY / "far/cloud"
    manifest.write_text('{"layers": [{"mediaType": "model", "digest": "sha256:../x"}]}')
    assert "names no blob" in refusal(bin_dir, "ollama:far:cloud", env=env)
    manifest.write_text("{")
    assert str(manifest) in refusal(bin_dir, "ollama:far:cloud", env=env)
