"""Formats over HTTP: that replies meet them, and what grammars cost everyone else."""

import contextlib
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.grammar.schemas import EVERYDAY, long_schema, record, violations
from tests.harness.server import MIB, serve, status_bytes, wait_until


@pytest.fixture(scope="module")
def server(bin_dir, real_model):
    with serve(bin_dir, real_model, "--device", "cpu", "--idle-release", 1) as server:
        yield server


def grammar_bytes(server):
    return server.pool("host")["accounts"].get("grammars", 0)


def complete(server, **fields):
    return server.request("/v1/completions", {"prompt": "JSON:", "max_tokens": 8, **fields})


@contextlib.contextmanager
def waiting_client(server, schema):
    """One that has asked for that schema, and leaves without reading."""
    body = json.dumps({"prompt": "JSON:", "guided_json": schema}).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n".encode() + body)
        yield


def test_200_sampled_replies_under_20_schemas_are_valid(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def sample(name):
        return client.chat.completions.create(
            model=client.models.list().data[0].id,
            messages=[{"role": "user", "content": f"Give a very short example, as JSON: {name}"}],
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "example", "schema": EVERYDAY[name]},
            },
            n=10,
            temperature=1,
            seed=1,
            max_tokens=160,
        ).choices

    with ThreadPoolExecutor(len(EVERYDAY)) as pool:
        choices = dict(zip(EVERYDAY, pool.map(sample, EVERYDAY), strict=True))
    assert (len(choices), sum(map(len, choices.values()))) == (20, 200)
    cut = {}
    for name, replies in choices.items():
        whole = [reply.message.content for reply in replies if reply.finish_reason != "length"]
        assert whole, name
        for text in whole:
            assert violations(EVERYDAY[name], text) == [], text
        if len(whole) < len(replies):
            cut[name] = len(replies) - len(whole)
    print(f"{sum(cut.values())} of 200 were cut by max_tokens: {cut}")


def test_a_client_that_leaves_cancels_its_compilation(server):
    schema = long_schema(400)
    assert json.dumps(schema, indent=1).count("\n") > 10_000
    wait_until(lambda: grammar_bytes(server) == 0, 60, server.memory)
    expected = complete(server, temperature=0)["choices"][0]["text"]
    with waiting_client(server, schema):
        wait_until(lambda: grammar_bytes(server) > 16 * MIB, 60, server.memory)
        assert complete(server, temperature=0)["choices"][0]["text"] == expected
        assert complete(server, guided_choice=["a"])["choices"][0]["text"] == "a"
        # Both have overtaken it.
        assert server.memory()["engine"]["waiting_sequences"] == 1
    # A grammar that had been compiled to its end would be in the cache, and far larger.
    wait_until(lambda: grammar_bytes(server) < 16 * MIB, 10, server.memory)
    assert server.sequences() == 0
    assert complete(server, temperature=0)["choices"][0]["text"] == expected
    wait_until(lambda: grammar_bytes(server) == 0, 60, server.memory)


def test_a_format_that_compiles_into_a_sleep_is_not_kept(server):
    def has_no_work():
        def cpu_ticks():
            return Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()[11:13]

        before = cpu_ticks()
        time.sleep(0.5)
        return cpu_ticks() == before

    wait_until(lambda: grammar_bytes(server) == 0, 60, server.memory)
    with waiting_client(server, long_schema(10)):
        wait_until(lambda: grammar_bytes(server), 60, server.memory)
        server.request("/sleep?mode=keep", {})
        wait_until(has_no_work, 120, server.memory)
    wait_until(lambda: grammar_bytes(server) == 0, 20, server.memory)
    server.request("/wake_up", {})


@pytest.mark.parametrize("count", [300, pytest.param(3000, marks=pytest.mark.slow)])
def test_memory_is_flat_over_a_long_constrained_run(bin_dir, tiny_checkpoint, device, count):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    flags = (*device.flags, "--max-model-len", 256, "--no-enable-prefix-caching")
    with serve(bin_dir, model, *flags, env=device.env) as server:

        def run(numbers, is_constrained=True):
            def ask(number):
                schema = record(**{f"key {number}": {"type": "array", "items": {"type": "number"}}})
                fields = {"guided_json": schema} if is_constrained else {}
                return complete(server, n=2, max_tokens=20 + number % 13, **fields)

            with ThreadPoolExecutor(8) as pool:
                for reply in pool.map(ask, numbers):
                    assert not is_constrained or reply["choices"][0]["text"].startswith("{")
            return status_bytes(server.pid, "VmRSS"), grammar_bytes(server)

        free_resident, free_charged = run(range(300), is_constrained=False)
        assert free_charged == 0
        # By then the cache of grammars is full.
        warm_resident, warm_charged = run(range(300))
        resident, charged = run(range(300, 300 + count))
        print(f"resident {free_resident} without formats, {warm_resident} to {resident} with them")
        print(f"grammars {warm_charged} to {charged}")
        assert 0 < charged < 1.1 * warm_charged
        assert resident < warm_resident + 8 * MIB
        assert resident < free_resident + charged + 8 * MIB
        host = server.pool("host")
        assert host["highest_measured_bytes"] <= host["highest_charged_bytes"]
        with pytest.raises(AssertionError, match=r"400 .*uniqueItems"):
            complete(server, guided_json={"type": "array", "uniqueItems": True})
