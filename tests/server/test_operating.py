"""Keys, CORS, request ids, the root path, Unix sockets, status routes and logs."""

import json
import re
import signal
from urllib.parse import quote

import openai
import pytest

from tests.harness.server import MIB, plimsoll, ps, serve, start, wait_until
from tests.server.wire import Stream, ask, begin, connect, control, error_of, finish

CPU = ("--device", "cpu")
KEY = {"Authorization": "Bearer first-key"}
PAGE = {"Origin": "https://app.example"}
SHORT = {"prompt": "a secret", "max_tokens": 2, "ignore_eos": True}
ENDLESS = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "n": 2}


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)


@pytest.fixture(scope="module")
def plain(bin_dir, model):
    with serve(bin_dir, model, *CPU, "--served-model-name", "org/tiny") as server:
        yield server


@pytest.fixture(scope="module")
def guarded(bin_dir, model):
    flags = [
        "--api-key",
        "first-key",
        "second-key",
        "--root-path",
        "/llm/",
        "--enable-log-requests",
    ]
    flags += ["--allowed-origins", '["https://app.example"]', "--allow-credentials"]
    flags += ["--allowed-methods", '["POST"]', "--allowed-headers", '["Authorization"]']
    with serve(bin_dir, model, *CPU, *flags, "--disable-log-stats") as server:
        yield server


def routes(server):
    message = error_of(ask(server, "/nowhere", headers=KEY), 404)["message"]
    return message.partition("the routes are ")[2].split(", ")


def preflight(server, origin="https://app.example", method="POST", headers="authorization"):
    wishes = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    return ask(server, "/v1/completions", None, {"Origin": origin, **wishes}, "OPTIONS")


def wait_for_log(server, pattern):
    return wait_until(lambda: re.search(pattern, server.log, re.MULTILINE), 60, lambda: server.log)


def test_the_key_guards_every_route_but_health_and_the_empty_page(guarded):
    paths = routes(guarded)
    assert {"/metrics", "/memory", "/sleep", "/tokenize", "/ping", "/status"} < set(paths)
    paths.remove("/health")
    paths.remove("/")
    for path in [*paths, "/nowhere", "/llm/memory", "/health/../memory", "/memory?/health"]:
        for method in ("GET", "POST", "OPTIONS"):
            response = ask(guarded, path, method=method)
            assert (response.status, json.loads(response.data)) == (401, {"error": "Unauthorized"})
            assert response.getheader("WWW-Authenticate") == "Bearer"
    assert ask(guarded, "/health").status == ask(guarded, "/llm/health").status == 200


def test_only_a_whole_key_opens(guarded):
    def status(value):
        return ask(guarded, "/v1/models", headers={"Authorization": value}).status

    for value in ("Bearer first-key", "Bearer second-key", "bearer  first-key"):
        assert status(value) == 200
    for value in (
        "",
        "Bearer",
        "Bearer first",
        "Bearer first-key2",
        "first-key",
        "Basic first-key",
    ):
        assert status(value) == 401


def test_the_openai_client_works_with_the_key_alone(guarded):
    client = openai.OpenAI(base_url=f"{guarded.url}/v1", api_key="second-key")
    name = client.models.list().data[0].id
    chat = {"model": name, "messages": [{"role": "user", "content": "a"}], "max_tokens": 1}
    assert client.chat.completions.create(**chat).choices
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="other").chat.completions.create(**chat, user="a" * MIB)


@pytest.mark.parametrize(
    ("method", "path"), [("POST", "/v1/completions"), ("GET", "/health"), ("OPTIONS", "/tokenize")]
)
def test_without_the_key_no_body_is_read_or_charged(guarded, method, path):
    def highest_bytes():
        pools = json.loads(ask(guarded, "/memory", headers=KEY).data)["pools"]
        return pools[0]["highest_charged_bytes"]

    before = highest_bytes()
    headers = PAGE | {"Content-Length": 30 * MIB, "Access-Control-Request-Method": "POST"}
    connection = connect(guarded)
    connection.request(method, path, None, headers)
    assert finish(connection).status == 401
    assert highest_bytes() < before + MIB


def test_the_key_lets_any_caller_change_the_state(guarded):
    distant = PAGE | {"X-Forwarded-For": "192.0.2.1", "Host": "models.example"}
    assert ask(guarded, "/pause", b"", distant).status == 401
    for path, is_paused in [("/pause", True), ("/resume", False)]:
        assert ask(guarded, path, b"", distant | KEY).status == 200
        assert json.loads(ask(guarded, "/is_paused", headers=KEY).data) == {"is_paused": is_paused}


def test_stop_needs_no_key(bin_dir, model):
    with start(bin_dir, model, *CPU, env={"VLLM_API_KEY": "first-key"}) as server:
        server.wait_until_serving()
        assert ask(server, "/version").status == 401
        assert plimsoll(bin_dir, "stop", server.port).returncode == 0
        assert server.process.wait(timeout=60) == 0


def test_by_default_any_page_may_ask_but_not_change_the_state(plain):
    response = preflight(plain, "https://other.example", headers="authorization, x-stainless-os")
    assert response.status == 200
    assert response.getheader("Access-Control-Allow-Origin") == "*"
    assert response.getheader("Access-Control-Allow-Methods") == "POST"
    assert response.getheader("Access-Control-Allow-Headers") == "authorization, x-stainless-os"
    response = ask(plain, "/v1/completions", SHORT | {"stream": True, "zzzzzz": 1}, PAGE)
    assert response.getheader("Access-Control-Allow-Origin") == "*"
    assert response.getheader("Access-Control-Allow-Credentials") is None
    exposed = response.getheader("Access-Control-Expose-Headers").split(", ")
    assert {"X-Plimsoll-Ignored-Fields", "X-Request-Id"} <= set(exposed)
    assert ask(plain, "/version").getheader("Access-Control-Allow-Origin") is None
    for path in ("/pause", "/resume", "/sleep/"):
        assert "web page" in error_of(ask(plain, path, b"", PAGE), 403)["message"]


def test_cors_lists_are_obeyed_and_a_preflight_needs_no_key(guarded):
    granted = preflight(guarded, headers="authorization,content-type")
    refused = ask(guarded, "/v1/completions", SHORT, PAGE)
    assert (granted.status, refused.status) == (200, 401)
    for response in (granted, refused):
        assert response.getheader("Access-Control-Allow-Origin") == PAGE["Origin"]
        assert response.getheader("Access-Control-Allow-Credentials") == "true"
        assert response.getheader("Vary") == "Origin"
    stranger = preflight(guarded, origin="https://app.example.other.example")
    assert stranger.getheader("Access-Control-Allow-Origin") is None
    assert "--allowed-origins" in error_of(stranger, 400)["message"]
    assert "--allowed-methods" in error_of(preflight(guarded, method="GET"), 400)["message"]
    assert "'x-a'" in error_of(preflight(guarded, headers="authorization, x-a"), 400)["message"]


def test_every_reply_has_an_id(plain):
    def id_of(path, headers=None):
        return ask(plain, path, headers=headers).getheader("X-Request-Id")

    made = [id_of("/health"), id_of("/nowhere"), id_of("/health", {"X-Request-Id": "a" * 200})]
    assert len(set(made)) == 3
    assert all(re.fullmatch("[0-9a-f]{32}", text) for text in made)
    assert id_of("/version", {"X-Request-Id": "trace-7"}) == "trace-7"


def test_the_root_path_may_be_there_or_not(guarded):
    for path, status in [("/llm/tokenize", 200), ("/tokenize", 200), ("/llmtokenize", 404)]:
        assert ask(guarded, path, {"prompt": "a"}, KEY).status == status


def test_status_routes(bin_dir, plain):
    assert plain.request("/version")["version"] == plimsoll(bin_dir, "--version").stdout.split()[1]
    assert ask(plain, "/ping").status == ask(plain, "/ping", b"").status == 200
    assert ask(plain, "/ping", method="PUT").getheader("Allow") == "GET, POST"
    (card,) = plain.request("/v1/models")["data"]
    for name in ("org/tiny", quote("org/tiny", safe="")):
        assert plain.request(f"/v1/models/{name}") == card
    assert "org/tiny" in error_of(ask(plain, "/v1/models/other"), 404)["message"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/embeddings", "embedding"),
        ("/v1/responses", "/v1/chat/completions"),
        ("/v1/load_lora_adapter", "LoRA"),
        ("/v1/audio/transcriptions", "audio models"),
    ],
)
def test_a_route_of_vllms_that_we_lack_is_named(plain, path, words):
    message = error_of(ask(plain, path, {}), 404)["message"]
    assert f"lacks vLLM's route {path}" in message
    assert words in message


def test_pause_and_resume(plain):
    def cached_tokens():
        usage = plain.request("/v1/completions", SHORT | {"prompt": [7] * 40})["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    for query, expected in [("?clear_cache=false", 32), ("", 0)]:
        cached_tokens()
        assert plain.request(f"/pause{query}", {}) == {"status": "paused"}
        assert plain.request("/resume", {}) == {"status": "resumed"}
        assert cached_tokens() == expected
    stream = Stream(plain, SHORT | {"max_tokens": 2000})
    control(plain, "/pause?wait_for_inflight_requests=true")
    assert stream.events()[-1]["choices"][0]["finish_reason"] == "length"
    control(plain, "/resume")


def test_the_request_log_has_a_line_a_request_and_no_secrets(guarded):
    ask(guarded, "/v1/completions", SHORT, KEY | {"X-Request-Id": "whole"})
    wait_for_log(guarded, r"^POST /v1/completions 200 in \S+ s, \d+ bytes in, \d+ out, id whole$")
    leaver = begin(guarded, "/v1/completions", ENDLESS, KEY | {"X-Request-Id": "gone"})
    wait_until(lambda: b":1}" in ask(guarded, "/load", headers=KEY).data, 30, lambda: "no load")
    leaver.close()
    wait_for_log(guarded, r"^POST /v1/completions 499 .* id gone; the client left$")
    for unwanted in ("secret", "first-key", "/load 200", "tokens/s"):
        assert unwanted not in guarded.log


def test_statistics_are_logged_while_there_is_traffic(plain):
    control(plain, "/pause")
    held = begin(plain, "/v1/completions", SHORT | {"n": 3})
    wait_for_log(plain, r"^Prompts \S+ tokens/s, replies \S+ tokens/s; 0 running, 3 waiting")
    control(plain, "/resume")
    assert finish(held).status == 200
    assert "POST /v1/completions" not in plain.log


def test_a_unix_socket_is_served_listed_taken_over_and_removed(bin_dir, model, tmp_path):
    path = tmp_path / "s"
    flags = (*CPU, "--uds", path)
    with start(bin_dir, model, *flags) as killed:
        killed.wait_until_serving()
        assert "already in use" in plimsoll(bin_dir, "serve", model, *flags).stderr
        assert ask(killed, "/health").status == 200
        killed.stop(signal.SIGKILL)
    assert path.is_socket()
    with serve(bin_dir, model, *flags) as server:
        assert ask(server, "/v1/completions", SHORT).status == 200
        control(server, "/reset_prefix_cache")
        (listing,) = [row for row in ps(bin_dir)["engines"] if row["pid"] == server.pid]
        assert (listing["url"], listing["port"]) == (f"unix:{path}", None)
    assert not path.exists()


def test_a_bad_socket_path_is_explained_and_no_file_is_lost(bin_dir, model, tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("kept")
    for path, words in [(notes, "not a socket"), (tmp_path / "a/b", "No such"), ("a" * 200, "107")]:
        result = plimsoll(bin_dir, "serve", model, *CPU, "--uds", path)
        assert result.returncode != 0
        assert words in result.stderr
    assert notes.read_text() == "kept"
