"""A client that leaves frees its memory within two steps, counted on the engine's own counter.

Another request keeps the engine stepping through a long prompt, so that each step is long enough
to be seen.
"""

import pytest

from tests.harness.server import serve, wait_until
from tests.server.wire import ask, begin

LONG_PROMPT = {"prompt": [1] * 30_000, "max_tokens": 2000, "ignore_eos": True}
LONG_REPLY = {"prompt": [2], "max_tokens": 30_000, "ignore_eos": True}
PROBES_BYTES = 64 * 1024  # what the test's own connections may hold
IO_THREADS = 4  # at most


@pytest.fixture(scope="module")
def server(bin_dir, tiny_checkpoint):
    flags = ["--device", "cpu", "--threads", 1, "--max-num-batched-tokens", 256]
    model = tiny_checkpoint("Qwen2.5-7B-Instruct")
    with serve(bin_dir, model, *flags, "--no-enable-prefix-caching") as server:
        yield server


def look(server):
    memory = server.memory()
    engine = memory["engine"]
    return engine | {
        "sequences": engine["running_sequences"] + engine["waiting_sequences"],
        "request_bytes": memory["pools"][0]["accounts"]["requests"],
    }


def look_until(server, condition):
    return wait_until(lambda: condition(now := look(server)) and now, 120, server.memory)


def send(server, body):
    """Returns the connection once the engine has the request, and has stepped on."""
    count = look(server)["sequences"]
    connection = begin(server, "/v1/completions", body)
    steps = look_until(server, lambda now: now["sequences"] > count)["steps"]
    look_until(server, lambda now: now["steps"] >= steps + 2)
    return connection


def leave(server, connection):
    """Returns the step count from when the server can know."""
    connection.close()
    # Connections go to the I/O threads in turn, so each thread has now seen what came before.
    for _ in range(IO_THREADS):
        ask(server, "/health")
    return look(server)["steps"]


@pytest.fixture(scope="module")
def other_alone(server):
    other = send(server, LONG_PROMPT)
    alone = look(server)
    other.close()
    look_until(server, lambda now: now["sequences"] == 0)
    return alone


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("stage", ["queued", "prefill", "decode"])
def test_leaving_frees_the_memory_within_two_steps(server, other_alone, stage, stream):
    generated = look(server)["generated_tokens"]
    body = (LONG_REPLY if stage == "decode" else LONG_PROMPT) | {"stream": stream}
    if stage == "queued":
        other, leaver = send(server, LONG_PROMPT), send(server, body)
    else:
        leaver, other = send(server, body), send(server, LONG_PROMPT)
    before = look(server)
    assert before["running_sequences"] == (2 if stage == "decode" else 1)
    assert (before["generated_tokens"] > generated) == (stage == "decode")
    assert before["request_bytes"] > other_alone["request_bytes"] + 8 * PROBES_BYTES

    left_at = leave(server, leaver)
    after = look_until(server, lambda now: now["steps"] >= left_at + 2)
    print(f"left at step {left_at}, looked at step {after['steps']}")
    assert (after["running_sequences"], after["waiting_sequences"]) == (1, 0)
    assert after["live_cache_bytes"] == other_alone["live_cache_bytes"]
    assert after["request_bytes"] <= other_alone["request_bytes"] + PROBES_BYTES

    # With nobody else there the engine stops, so this count is exact at any speed.
    left_at = leave(server, other)
    end = look_until(server, lambda now: now["sequences"] == 0)
    assert end["steps"] <= left_at + 2
    assert end["live_cache_bytes"] == 0
