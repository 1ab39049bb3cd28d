"""vLLM's flags are seen to take effect in a running engine."""

import contextlib
import json
from http.client import HTTPConnection

import pytest

from tests.checkpoint.mock_hub import REPO, MockHub
from tests.harness.checkpoints import edited_copy
from tests.harness.load import complete_all, completion
from tests.harness.server import MIB, plimsoll, ps, serve, start, wait_until

CPU = ("--device", "cpu")
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


def with_file(model, out, name, fields):
    edited_copy(model, out)
    (out / name).unlink(missing_ok=True)
    (out / name).write_text(json.dumps(fields))
    return out


@pytest.fixture(scope="module")
def tuned(bin_dir, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    defaults = {"temperature": 0.5, "top_k": 9}
    copy = with_file(model, folder / "model", "generation_config.json", defaults)
    (folder / "flags.yaml").write_text(
        "served-model-name: [1.10, second]\n"
        "enable-prefix-caching: false\n"
        "chat-template: '{{ left }} {{ right }}'\n"
        "default-chat-template-kwargs: {left: port, right: starboard}\n"
        "override-generation-config: {top_k: 3, max_new_tokens: 200, top_q: 1}\n"
    )
    cache = ("--kv-cache-memory-bytes", "2M", "--kv-slab-size", "256KiB", "--max-model-len", 256)
    with serve(bin_dir, copy, *CPU, *cache, "--config", folder / "flags.yaml") as server:
        yield server


def test_names_stay_as_they_are_written(tuned):
    assert [card["id"] for card in tuned.request("/v1/models")["data"]] == ["1.10", "second"]


def test_overrides_lie_over_the_models_defaults(tuned):
    defaults = tuned.request("/model_info")["default_sampling"]
    assert (defaults["temperature"], defaults["top_k"]) == (0.5, 3)
    assert "top_q has no effect; did you mean top_p?" in tuned.log


@pytest.mark.parametrize(("asked", "given"), [(None, 200), (230, 200), (3, 3)])
def test_max_new_tokens_bounds_every_reply(tuned, asked, given):
    body = {"messages": HELLO, "max_tokens": asked, "ignore_eos": True}
    reply = tuned.request("/v1/chat/completions", body)
    assert reply["usage"]["completion_tokens"] == given
    assert reply["choices"][0]["finish_reason"] == "length"


def test_default_template_variables_lie_under_the_requests(tuned):
    def tokens(**body):
        return tuned.request("/tokenize", body)["tokens"]

    assert tokens(messages=HELLO) == tokens(prompt="port starboard")
    own = {"right": "aft"}
    assert tokens(messages=HELLO, chat_template_kwargs=own) == tokens(prompt="port aft")


def test_prefix_caching_can_be_turned_off(tuned):
    for _ in range(2):
        usage = tuned.request("/v1/completions", {"prompt": [5] * 100, "max_tokens": 1})["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0


def test_the_cache_keeps_to_its_size_under_load(tuned):
    plan = tuned.request("/model_info")["plan"]
    assert 64 * 200 * plan["kv_bytes_per_token"] > 4 * MIB
    bodies = [completion([10 + index] * 200, 8) for index in range(64)]
    assert len(complete_all(tuned.url, bodies)) == 64
    # The account also has each block's bookkeeping.
    assert MIB < tuned.pool("host")["accounts"]["kv_cache"] <= 2 * MIB + 64 * 1024


def test_generation_config_chooses_the_source(bin_dir, model, tmp_path):
    copy = with_file(model, tmp_path / "a", "generation_config.json", {"temperature": 0.5})
    other = with_file(model, tmp_path / "b", "generation_config.json", {"temperature": 0.25})
    for source, temperature in (("vllm", 1), (other, 0.25)):
        with serve(bin_dir, copy, *CPU, "--generation-config", source) as server:
            assert server.request("/model_info")["default_sampling"]["temperature"] == temperature
    absent = plimsoll(bin_dir, "run", copy, "Hi", *CPU, "--generation-config", tmp_path)
    assert "error: --generation-config" in absent.stderr


def test_rope_flags_equal_an_edited_config(bin_dir, model, tmp_path):
    def scores(folder, *flags):
        with serve(bin_dir, folder, *CPU, *flags) as server:
            body = {"prompt": list(range(10, 60)), "max_tokens": 3, "temperature": 0, "logprobs": 0}
            return server.request("/v1/completions", body)["choices"][0]["logprobs"][
                "token_logprobs"
            ]

    def spelled(name, **fields):
        def edit(config):
            for key in ("rope_theta", "rope_scaling", "rope_parameters"):
                config.pop(key, None)
            config.update(fields)

        return edited_copy(model, tmp_path / name, edit)

    linear = {"rope_type": "linear", "factor": 4}
    expected = scores(spelled("edited", rope_theta=50, rope_scaling=linear))
    other_base = spelled("base", rope_parameters=linear | {"rope_theta": 1e6})
    assert scores(other_base) != expected
    assert scores(other_base, "--rope-theta", 50) == expected
    unscaled = spelled("unscaled", rope_parameters={"rope_type": "default", "rope_theta": 50})
    assert scores(unscaled, "--rope-scaling", json.dumps(linear)) == expected
    assert scores(unscaled, "--hf-overrides", json.dumps({"rope_parameters": linear})) == expected


def test_a_tokenizer_from_the_hub(bin_dir, model, tmp_path):
    bare = edited_copy(model, tmp_path / "bare")
    (bare / "tokenizer.json").unlink()
    hub = MockHub()
    tokenizer = {"tokenizer.json": (model / "tokenizer.json").read_bytes()}
    hub.publish(tokenizer | {"chat_template.jinja": b"wrong"})
    hub.publish(tokenizer | {"chat_template.jinja": b"second edition"}, ref="v2")
    flags = ("--tokenizer", REPO, "--tokenizer-revision", "v2", "--hf-token", "secret")
    env = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "other", "no_proxy": "*"}
    try:
        with serve(bin_dir, bare, *CPU, *flags, "--download-dir", tmp_path, env=env) as server:
            chat = server.request("/tokenize", {"messages": HELLO})["tokens"]
            assert chat == server.request("/tokenize", {"prompt": "second edition"})["tokens"]
    finally:
        hub.stop()
    assert {request.headers["Authorization"] for request in hub.requests} == {"Bearer secret"}
    assert (tmp_path / "models--acme--tiny").is_dir()
    absent = plimsoll(bin_dir, "run", bare, "Hi", *CPU, "--tokenizer", "/no/such/folder")
    assert "error: --tokenizer is /no/such/folder" in absent.stderr


def test_a_context_of_one_token_starts_and_refuses_requests(bin_dir, model, device):
    flags = ("--max-model-len", 1, "--max-num-seqs", 1, "--enforce-eager", *device.flags)
    with serve(bin_dir, model, *flags, env=device.env) as server:
        assert "no room for a reply" in server.log
        with pytest.raises(AssertionError, match=r"400 .*maximum context length is 1 "):
            server.request("/v1/completions", {"prompt": [5]})


def call(server, path, key=None, body=None, **headers):
    """The reply, read to its end, with its text."""
    headers["Content-Type"] = "application/json"
    if key:
        headers["Authorization"] = f"Bearer {key}"
    with contextlib.closing(HTTPConnection("127.0.0.1", server.port, timeout=300)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        reply.text = reply.read()
        return reply


def test_several_keys_work_and_are_never_shown(bin_dir, model, tmp_path, monkeypatch):
    # A short command, which `ps` shows whole.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b").symlink_to(bin_dir)
    (tmp_path / "m").symlink_to(model)
    flags = ("--api_key", "secret1", "secret2", "--hf-token=secret3", *CPU)
    with serve("b", "m", *flags, env={"VLLM_API_KEY": "secret4"}) as server:
        keys = (None, "secret1", "secret2", "secret4")
        assert [call(server, "/v1/models", key).status for key in keys] == [401, 200, 200, 401]
        (listed,) = [one for one in ps(bin_dir)["engines"] if one["pid"] == server.pid]
        assert listed["command"].endswith("--api_key *** *** --hf-token=*** --device cpu")
        assert "VLLM_API_KEY has no effect" in server.log
        assert "secret" not in server.log


def test_the_servers_flags_reach_it(bin_dir, model, tmp_path):
    file = tmp_path / "flags.yaml"
    file.write_text("allowed-origins: [http://a.test]\nroot-path: /llm\nmax-logprobs: 2\n")
    flags = ("--config", file, "--response-role", "bot", "--strict", *CPU)
    with serve(bin_dir, model, *flags, env={"VLLM_API_KEY": "key"}) as server:
        assert call(server, "/v1/models").status == 401
        for origin, allowed in (("http://a.test", "http://a.test"), ("http://b.test", None)):
            reply = call(server, "/llm/v1/models", "key", Origin=origin)
            assert reply.headers.get("Access-Control-Allow-Origin") == allowed
        assert call(server, "/llm/v1/models", "key").status == 200

        def chat(**fields):
            body = {"messages": HELLO, "max_tokens": 1, "logprobs": True} | fields
            return call(server, "/v1/chat/completions", "key", body)

        assert json.loads(chat(top_logprobs=2).text)["choices"][0]["message"]["role"] == "bot"
        assert chat(top_logprobs=3).status == chat(figurehead=1).status == 400


def test_a_unix_socket_is_listed_and_stopped(bin_dir, model, tmp_path):
    path = tmp_path / "s:1"
    with start(bin_dir, model, *CPU, "--uds", path) as server:
        wait_until(lambda: f"`plimsoll stop unix:{path}`" in server.log, 300, lambda: server.log)
        (listed,) = [one for one in ps(bin_dir)["engines"] if one["pid"] == server.pid]
        assert (listed["port"], listed["url"]) == (None, f"unix:{path}")
        assert f"unix:{path}" in plimsoll(bin_dir, "ps").stdout
        assert plimsoll(bin_dir, "stop", path).returncode == 0
        assert server.process.wait(timeout=60) == 0
