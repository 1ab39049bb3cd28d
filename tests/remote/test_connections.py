"""Load, interruption and loss, between LLM.connect() and its server."""

import http.server
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from plimsoll import LLM, SamplingParams
from plimsoll.errors import ClosedError, InvalidInputError, UnavailableError

from tests.harness.server import serve, start, wait_until

ENDLESS = SamplingParams(max_tokens=None, ignore_eos=True)
SHORT = SamplingParams(temperature=0, max_tokens=4)


def wait_for_sequences(server, count):
    def sequences():
        engine = server.memory()["engine"]
        return engine["running_sequences"] + engine["waiting_sequences"]

    wait_until(lambda: sequences() == count, 20, lambda: f"the server has {sequences()} sequences")


def descriptor_count():
    return len(list(Path("/proc/self/fd").iterdir()))


def texts(outputs):
    return [output.outputs[0].text for output in outputs]


def test_connections_are_bounded_and_closed(server):
    before = descriptor_count()
    counts = []

    def prompts():
        for index in range(1000):
            if index % 20 == 0:
                counts.append(descriptor_count() - before)
            yield {"prompt_token_ids": [index]}

    with LLM.connect(server.url + "/v1/") as llm:
        outputs = llm.generate(prompts(), SHORT)
    assert [output.prompt_token_ids for output in outputs] == [[index] for index in range(1000)]
    assert 1 < max(counts) <= 257
    assert descriptor_count() == before


def test_a_full_queue_is_waited_out(bin_dir, model, remote):
    prompts = [f"Prompt {index}" for index in range(60)]
    with (
        serve(bin_dir, model, "--device", "cpu", "--max-num-queued-reqs", 3) as small,
        LLM.connect(small.url) as llm,
        LLM.connect(small.url) as other,
        ThreadPoolExecutor() as pool,
    ):
        pool.submit(other.generate, ["a"] * 3, ENDLESS)
        wait_for_sequences(small, 3)
        waiting = pool.submit(llm.generate, prompts, SHORT)
        with pytest.raises(AssertionError, match="429"):
            small.request("/v1/completions", {"prompt": "a"})
        assert not waiting.done()
        other.close()
        assert texts(waiting.result(60)) == texts(remote.generate(prompts, SHORT))


def test_close_cancels_and_leaves_the_server_running(server, remote):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(remote.generate, ["a", "b", "c"], ENDLESS)
        wait_for_sequences(server, 3)
        remote.close()
        assert isinstance(call.exception(20), ClosedError)
    wait_for_sequences(server, 0)
    with pytest.raises(ClosedError):
        remote.generate("a")
    with LLM.connect(server.url) as again:
        assert again.generate("a", SHORT)[0].finished


def test_ctrl_c_cancels(server, remote):
    def interrupt():
        try:
            wait_for_sequences(server, 3)
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with ThreadPoolExecutor() as pool:
        interruption = pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            remote.generate(["a", "b", "c"], ENDLESS)
        interruption.result()
    signal.signal(signal.SIGINT, previous)
    wait_for_sequences(server, 0)
    assert remote.generate("a", SHORT)[0].finished


def test_a_server_that_goes_away_and_comes_back(bin_dir, model):
    with start(bin_dir, model, "--device", "cpu") as server, ThreadPoolExecutor() as pool:
        server.wait_until_serving()
        llm = LLM.connect(server.url)
        expected = texts(llm.generate("a", SHORT))
        call = pool.submit(llm.generate, "a", ENDLESS)
        wait_for_sequences(server, 1)
        server.stop(signal.SIGKILL)
        with pytest.raises(UnavailableError, match=f"{server.url} went away"):
            call.result(20)
    with pytest.raises(UnavailableError, match="cannot reach"):
        llm.generate("a")
    with llm, serve(bin_dir, model, "--device", "cpu", "--port", server.url.rpartition(":")[2]):
        assert texts(llm.generate("a", SHORT)) == expected


def test_no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match=r"Connection refused\n.*plimsoll serve"):
            LLM.connect(f"127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    ("status", "body"),
    [(200, b"<html>"), (200, b'{"data": [{"owned_by": "other"}]}'), (404, b""), (200, b"[]")],
)
def test_another_kind_of_server(status, body):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as other, ThreadPoolExecutor() as pool:
        pool.submit(other.handle_request)
        with pytest.raises(UnavailableError, match="a Plimsoll server"):
            LLM.connect(f"http://127.0.0.1:{other.server_port}")


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port", 8000, None])
def test_a_bad_url(url):
    with pytest.raises(InvalidInputError, match="is not a server's URL"):
        LLM.connect(url)
