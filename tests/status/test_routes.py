"""What the status page asks of the server. test_page.py has the page itself, in a browser."""

import base64
import contextlib
import hashlib
import json
import re

import pytest

from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion
from tests.harness.server import serve, wait_until
from tests.server.wire import ask, error_of
from tests.status.holder import memory_holder

KEY = {"Authorization": "Bearer the-key"}


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


@pytest.fixture(scope="module")
def servers(bin_dir, model):
    plain = ["--sleep-after", 0.5, "--enable-log-requests", "--disable-log-stats"]
    guarded = ["--api-key", "the-key", "--root-path", "/llm", "--served-model-name", "private-name"]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(serve(bin_dir, model, *CPU.flags, *flags))
            for flags in (plain, guarded)
        ]


def status(server, query="", headers=None):
    response = ask(server, f"/status{query}", headers=headers)
    assert response.status == 200, response.data
    return json.loads(response.data)


def test_the_policy_allows_the_pages_own_code_and_nothing_else(servers):
    server, _ = servers
    assert f"Status page: {server.url}/\n" in server.log
    response = ask(server, "/")
    assert response.getheader("Content-Type") == "text/html; charset=utf-8"
    policy = dict(
        part.split(" ", 1) for part in response.getheader("Content-Security-Policy").split("; ")
    )
    for tag in ("script", "style"):
        (code,) = re.findall(rf"<{tag}\b[^>]*>(.+?)</{tag}>".encode(), response.data, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(code).digest()).decode()
        assert policy[f"{tag}-src"] == f"'sha256-{digest}'"
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
    assert set(re.findall(rb"https?://[^/]+", response.data)) == {b"http://www.w3.org"}


def test_only_the_empty_page_needs_no_key(servers):
    plain, guarded = servers
    for path in ("/", "/llm", "/llm/"):
        assert ask(guarded, path).data == ask(plain, "/").data
    assert ask(guarded, "/", b"a body", method="GET").status == 401
    for path in ("/status", "/llm/status"):
        assert ask(guarded, path).status == 401
        assert b"private-name" in ask(guarded, path, headers=KEY).data


def test_polling_lets_a_model_sleep_and_leaves_no_trace(servers):
    server, _ = servers
    complete_all(server.url, [completion([5, 6, 7], 4)])

    def polled_state():
        assert ask(server, "/").status == 200
        return status(server)["memory"]["models"][0]["state"]

    wait_until(lambda: polled_state() == "asleep", 30, server.memory)
    newest = status(server)["samples"][-1]["milliseconds"]
    while not status(server, f"?after={newest}")["samples"]:
        assert polled_state() == "asleep"
    assert "POST /v1/completions 200" in server.log
    assert "GET /" not in server.log
    handlers = re.findall(r'handler="(.*?)"', ask(server, "/metrics").data.decode())
    assert set(handlers) == {"/v1/completions"}


def test_the_history_has_what_happened_before_anyone_looked(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags, "--memory-limit", "1GiB") as server:
        complete_all(server.url, [completion([5, 6, 7], 40)])
        ended = status(server)["milliseconds"]
        wait_until(lambda: status(server, f"?after={ended}")["samples"], 30, server.memory)
        report = status(server)
    first, *_, last = report["samples"]
    assert (first["generated_tokens"], last["generated_tokens"]) == (0, 40)
    limit_bytes, measured_bytes, *account_bytes = last["pools"]["host"]
    accounts = dict(zip(report["accounts"], account_bytes, strict=True))
    (pool,) = report["memory"]["pools"]
    assert limit_bytes == 2**30
    assert accounts["weights"] == pool["accounts"]["weights"] < measured_bytes
    assert accounts["kv_cache"] == pool["accounts"]["kv_cache"] > 0


def test_commands_are_masked_and_only_for_a_local_program_or_a_key(servers):
    plain, guarded = servers

    def holder_seen(server, headers):
        def listed():
            devices = status(server, headers=headers)["devices"] or [{"holders": []}]
            return [one for one in devices[0]["holders"] if one["pid"] == holder.pid]

        return wait_until(listed, 30, lambda: status(server, headers=headers))[0]

    with memory_holder("trainer --api-key hunter2") as holder:
        status(guarded, headers=KEY)
        for server, headers in [(plain, None), (guarded, KEY | {"Origin": "https://a.example"})]:
            assert holder_seen(server, headers)["command"].startswith("trainer --api-key ***")
        for headers in ({"Origin": "https://a.example"}, {"Host": "a.example"}):
            assert holder_seen(plain, headers)["command"] is None


@pytest.mark.parametrize("query", ["after=soon", "after=", "since=1", "after=1&more=2"])
def test_a_wrong_query_is_named(servers, query):
    assert query in error_of(ask(servers[0], f"/status?{query}"), 400)["message"]
