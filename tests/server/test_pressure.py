"""The server at its tightest memory limit, with a tiny model of random weights."""

import json
import os
import random
import select
import signal

import pytest

from tests.harness.server import MIB, plan, serve, start, status_bytes, wait_until
from tests.server.wire import Stream, ask, begin, connect, error_of, events_of, finish

CONTEXT = 8192
# Each goes on for far longer than any test waits.
ENDLESS = {"prompt": "a", "max_tokens": 8000, "ignore_eos": True, "n": 2}


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)


@pytest.fixture(scope="module")
def tight(bin_dir, model):
    flags = ["--device", "cpu", "--max-model-len", CONTEXT]
    limit = plan(bin_dir, model, *flags)["floor_bytes"]
    with serve(bin_dir, model, *flags, "--memory-limit", limit) as server:
        server.idle_bytes = request_bytes(server)
        yield server
        assert status_bytes(server.pid, "VmHWM") <= limit


def request_bytes(server):
    return server.pool("host")["accounts"]["requests"]


def wait_until_idle(server):
    def is_idle():
        return server.sequences() == 0 and request_bytes(server) <= server.idle_bytes

    wait_until(is_idle, 30, server.memory)


def test_64_long_chats_at_once_are_all_served(tight):
    words = random.Random(0).choices(["the", "object", "function", "value", "class"], k=1980)
    chats = [[{"role": "user", "content": f"{' '.join(words)} {index}"}] for index in range(64)]
    bodies = [{"messages": chat, "max_tokens": 2, "ignore_eos": True} for chat in chats]
    for connection in [begin(tight, "/v1/chat/completions", body) for body in bodies]:
        response = finish(connection)
        assert response.status == 200, response.data
        assert json.loads(response.data)["usage"]["prompt_tokens"] >= 1990
    wait_until_idle(tight)


def test_the_longest_request_gets_all_its_prompt_logprobs(tight):
    prompt = random.Random(0).choices(range(2000), k=CONTEXT - 1)
    body = {"prompt": prompt, "prompt_logprobs": 20, "echo": True, "logprobs": 20}
    (choice,) = tight.request("/v1/completions", body)["choices"]
    assert len(choice["prompt_logprobs"]) == CONTEXT - 1
    assert len(choice["prompt_logprobs"][-1]) >= 20
    assert len(choice["logprobs"]["top_logprobs"]) == CONTEXT
    wait_until_idle(tight)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_sequences(tight, stream):
    before = tight.memory()["engine"]["generated_tokens"]
    connection = begin(tight, "/v1/completions", ENDLESS | {"stream": stream})
    wait_until(lambda: tight.sequences() > 0, 30, tight.memory)
    connection.close()
    wait_until_idle(tight)
    assert tight.memory()["engine"]["generated_tokens"] - before < ENDLESS["max_tokens"]


def test_what_can_never_fit_is_refused_while_others_go_on(tight):
    other = begin(tight, "/v1/completions", ENDLESS | {"max_tokens": 300, "stream": True})
    error = error_of(ask(tight, "/v1/completions", {"prompt": [1] * 9000}), 400)
    assert "8192" in error["message"]
    assert "9000" in error["message"]
    assert ask(tight, "/v1/completions", {"prompt": "a", "max_tokens": 1}).status == 200
    for element in (b"[],", b"1,", b'{"":0},'):
        body = b'{"prompt":[' + element * (4 * MIB // len(element)) + b"1]}"
        assert "parsing" in error_of(ask(tight, "/v1/completions", body), 413)["message"]
    keys = {"prompt": "a"} | {str(key): 0 for key in range(100_000)}
    assert "1024 keys" in error_of(ask(tight, "/v1/completions", keys), 400)["message"]
    assert "tokenizing" in error_of(ask(tight, "/tokenize", {"prompt": "a" * MIB}), 400)["message"]
    assert events_of(finish(other).data)[-1]["choices"][0]["finish_reason"] == "length"
    wait_until_idle(tight)


def test_full_memory_gives_429_and_health_still_answers(tight):
    holders = []
    size = 16 * MIB
    while size >= 1024:
        # A body is charged, or refused, before the server asks for it.
        holder = connect(tight)
        holder.request(
            "POST", "/tokenize", None, {"Content-Length": size, "Expect": "100-continue"}
        )
        if holder.sock.recv(4096).startswith(b"HTTP/1.1 100"):
            holders.append(holder)
        else:
            holder.close()
            size //= 2
    response = ask(tight, "/v1/completions", {"prompt": "a" * 20_000})
    error_of(response, 429)
    assert response.getheader("Retry-After") == "1"
    assert ask(tight, "/health").status == 200
    assert ask(tight, "/metrics").status == 200
    for holder in holders:
        holder.close()
    wait_until_idle(tight)
    assert ask(tight, "/v1/completions", {"prompt": "a"}).status == 200


def test_huge_chats_hold_up_neither_health_nor_a_stream(bin_dir, model):
    text = "".join(random.Random(0).choices("abcdefgh ", k=4 * MIB))
    chat = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    with serve(bin_dir, model, "--device", "cpu", "--memory-limit", "2GiB") as server:
        stream = begin(
            server, "/v1/completions", ENDLESS | {"n": 8, "stream": True, "return_token_ids": True}
        )
        events = stream.getresponse()
        chats = [begin(server, "/tokenize", chat) for _ in range(4)]  # one for each I/O thread
        wait_until(lambda: server.request("/load")["server_load"] == 5, 60, server.memory)
        steps = server.memory()["engine"]["steps"]
        tokens = 0
        while tokens < steps + 3:  # so some were sampled and sent after the chats came
            event = json.loads(events.readline().removeprefix(b"data: "))
            events.readline()
            tokens += sum(len(c["token_ids"] or []) for c in event["choices"] if c["index"] == 0)
        assert ask(server, "/health").status == 200
        answered, _, _ = select.select([chat.sock for chat in chats], [], [], 0)
        assert len(answered) < len(chats)
        stream.close()
        assert [finish(chat).status for chat in chats] == [200] * 4


def test_template_variables_a_full_queue_and_shutdown(bin_dir, model):
    template = "{{ greeting }}{{ messages[0].content }}"
    flags = ["--device", "cpu", "--max-num-queued-reqs", 4, "--chat-template", template]
    with start(bin_dir, model, *flags) as server:
        server.wait_until_serving()
        chat = {"messages": [{"role": "user", "content": "b"}]}
        rendered = server.request("/tokenize", chat | {"chat_template_kwargs": {"greeting": "a "}})
        assert rendered == server.request("/tokenize", {"prompt": "a b"})

        whole = begin(server, "/v1/completions", ENDLESS)
        streamed = Stream(server, ENDLESS)
        wait_until(lambda: server.sequences() == 4, 30, server.memory)
        error_of(ask(server, "/v1/completions", {"prompt": "a"}), 429)

        server.process.send_signal(signal.SIGINT)
        error = streamed.events()[-1]["error"]
        assert error == error_of(finish(whole), 503)
        assert "shutting down" in error["message"]
        assert server.process.wait(timeout=60) == 0


def test_a_caller_who_follows_up_at_once_finds_its_place_in_the_queue_free(bin_dir, model):
    with serve(bin_dir, model, "--device", "cpu", "--max-num-queued-reqs", 1) as server:
        # On one core, the caller that an answer wakes runs before the step loop goes on.
        core = {min(os.sched_getaffinity(0))}
        for thread in os.listdir(f"/proc/{server.process.pid}/task"):
            os.sched_setaffinity(int(thread), core)
        body = {"prompt": "a", "max_tokens": 1}
        assert {ask(server, "/v1/completions", body).status for _ in range(500)} == {200}


def assert_no_size_is_told_to_wait(server):
    """Closes in on the largest text that is served. A band of 429 above it cannot be missed."""

    def is_served(size_bytes):
        wait_until_idle(server)
        response = ask(server, "/tokenize", {"prompt": "abc " * (size_bytes // 4)})
        assert response.status in (200, 400, 413), f"{size_bytes} bytes: {response.data}"
        return response.status == 200

    served_bytes, refused_bytes = 1024, 4 * MIB
    assert is_served(served_bytes)
    assert not is_served(refused_bytes)
    while refused_bytes - served_bytes > 4:
        middle = (served_bytes + refused_bytes) // 2
        if is_served(middle):
            served_bytes = middle
        else:
            refused_bytes = middle


def test_an_idle_server_never_says_to_try_again(bin_dir, model, tight):
    """What does not fit when nothing else is there never will."""
    assert_no_size_is_told_to_wait(tight)
    flags = ["--device", "cpu", "--max-model-len", CONTEXT, "--memory-limit", "192MiB", "--reserve"]
    with serve(bin_dir, model, *flags) as reserved:
        reserved.idle_bytes = request_bytes(reserved)
        assert_no_size_is_told_to_wait(reserved)
