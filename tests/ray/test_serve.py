"""The OpenAI routes on Ray Serve, through the real client."""

import contextlib
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from tests.harness.images import chat, picture
from tests.harness.processes import descendants, is_running
from tests.harness.ray_cluster import ROOT
from tests.harness.server import GIB, serve, wait_until

# The client has deprecated its completions.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")]

LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F"}  # 127.0.0.1, and the same in IPv6
ENDLESS = {"model": "open", "prompt": "On", "max_tokens": 8000, "n": 16}
ENDLESS_FIELDS = {"ignore_eos": True}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def servers_of(cluster):
    """Their command lines by their pids, the oldest first."""
    lines = {}
    for pid in sorted(descendants(cluster.pid)):
        with contextlib.suppress(OSError):
            if b"plimsoll\0serve" in (line := Path(f"/proc/{pid}/cmdline").read_bytes()):
                lines[pid] = line
    return lines


def listening_hosts(pids):
    """Of their TCP sockets, in the kernel's hexadecimal."""
    sockets = set()
    for path in (path for pid in pids for path in Path(f"/proc/{pid}").glob("fd/*")):
        with contextlib.suppress(OSError):
            sockets.add(os.readlink(path))
    tables = Path("/proc/net").glob("tcp*")
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listeners = [row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]
    return {row[1].partition(":")[0] for row in listeners}


def client_of(url, key="unused"):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, timeout=60)


def is_healthy(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", timeout=60).status_code == 200


class TestTwoApplications:
    @pytest.fixture(scope="class")
    @staticmethod
    def url(cluster, model):
        port = free_port()
        with cluster.drive(Path(__file__).parent / "scripts/serve_apps.py", model, port) as driver:
            driver.report()
            assert "did you mean --max-model-len?" in driver.output
            yield f"http://127.0.0.1:{port}"
            servers = servers_of(cluster)
            driver.resume()
            driver.finish()
        assert len(servers) == 2
        wait_until(lambda: not any(map(is_running, servers)), 10, lambda: "a server is left")

    def counts(self, url):
        return httpx.get(f"{url}/memory").json()["engine"]

    def wait_for_sequences(self, url, count):
        wait_until(
            lambda: self.counts(url)["running_sequences"] == count, 20, lambda: self.counts(url)
        )

    def test_replies_are_the_servers(self, url, bin_dir, model):
        body = chat(picture(280, 168), "What is it?", max_tokens=8)
        with serve(bin_dir, model, "--device", "cpu") as server:
            (expected,) = server.request("/v1/chat/completions", body)["choices"]
        client = client_of(url)
        assert [card.id for card in client.models.list()] == ["open"]
        request = {"model": "open", "messages": body.pop("messages"), "extra_body": body}
        (choice,) = client.chat.completions.create(**request).choices
        assert choice.token_ids == expected["token_ids"]
        chunks = client.chat.completions.create(**request, stream=True)
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert text == expected["message"]["content"]

    def test_settings_and_the_replicas_memory_reach_the_server(self, url):
        info = httpx.get(f"{url}/model_info").json()
        assert (info["default_sampling"]["top_k"], info["plan"]["max_model_len"]) == (7, 8192)
        assert GIB / 2 < info["plan"]["limit_bytes"] < GIB

    def test_errors_and_headers_pass(self, url):
        with pytest.raises(openai.BadRequestError, match="temperature"):
            client_of(url).completions.create(model="open", prompt="Hi", temperature=-1)
        large = httpx.post(f"{url}/v1/completions", json={"prompt": "a" * 8_000_000}, timeout=60)
        assert (large.status_code, "the limit is 1048576 bytes" in large.text) == (413, True)
        in_chunks = iter([json.dumps({"prompt": "Hi", "owl": 1}).encode()])
        headers = {"X-Request-Id": "trace-7", "Content-Type": "application/json"}
        reply = httpx.post(f"{url}/v1/completions", content=in_chunks, headers=headers)
        assert reply.json()["id"] == "cmpl-trace-7"
        assert reply.headers["X-Request-Id"] == "trace-7"
        assert reply.headers["X-Plimsoll-Ignored-Fields"] == "owl"

    def test_the_guards_hold(self, url, cluster):
        assert httpx.post(f"{url}/sleep").status_code == 403
        with pytest.raises(openai.AuthenticationError):
            client_of(f"{url}/keyed").completions.create(model="keyed", prompt="Hi")
        keyed = client_of(f"{url}/keyed", "sesame")
        assert keyed.completions.create(model="keyed", prompt="Hi").model == "keyed"
        assert not any(b"sesame" in line for line in servers_of(cluster).values())

    def test_everything_listens_on_loopback(self, url, cluster):
        hosts = listening_hosts(descendants(cluster.pid))
        assert hosts
        assert hosts <= LOOPBACK

    def test_a_client_that_leaves_ends_its_request(self, url):
        before = self.counts(url)["generated_tokens"]
        with client_of(url).completions.create(
            **ENDLESS, extra_body=ENDLESS_FIELDS, stream=True
        ) as stream:
            next(stream)
            self.wait_for_sequences(url, 16)
        self.wait_for_sequences(url, 0)

        body = json.dumps(ENDLESS | ENDLESS_FIELDS)
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
            head = f"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}"
            connection.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
            self.wait_for_sequences(url, 16)
        self.wait_for_sequences(url, 0)
        assert self.counts(url)["generated_tokens"] - before < 16 * 8000

    def test_many_requests_run_at_once(self, url):
        def open_stream(_):
            return client.completions.create(
                **ENDLESS | {"n": 1}, extra_body=ENDLESS_FIELDS, stream=True
            )

        client = client_of(url)
        with ThreadPoolExecutor(24) as pool, contextlib.ExitStack() as streams:
            for stream in pool.map(open_stream, range(24)):
                streams.enter_context(stream)
            self.wait_for_sequences(url, 24)
        self.wait_for_sequences(url, 0)

    def test_a_dead_server_fails_its_streams_and_is_replaced(self, url, cluster):
        stream = client_of(url).completions.create(
            **ENDLESS, extra_body=ENDLESS_FIELDS, stream=True
        )
        next(stream)
        os.kill(next(iter(servers_of(cluster))), signal.SIGKILL)
        with pytest.raises(openai.APIError, match="Ray is replacing it"):
            list(stream)
        wait_until(lambda: is_healthy(url), 90, lambda: "there is no new replica")
        assert client_of(url).completions.create(model="open", prompt="Hi").choices

    def test_a_server_does_not_outlive_its_replica(self, url, cluster):
        server = max(servers_of(cluster))
        replica = max(pid for pid in descendants(cluster.pid) if server in descendants(pid))
        os.kill(replica, signal.SIGKILL)
        wait_until(lambda: not is_running(server), 5, lambda: "the server lives on")
        wait_until(lambda: len(servers_of(cluster)) == 2, 90, lambda: "there is no new replica")


def test_the_example(cluster, model):
    url = f"http://127.0.0.1:{(port := free_port())}"
    with cluster.drive(ROOT / "examples/ray_serve.py", model, port):
        wait_until(lambda: is_healthy(url), 90, lambda: "it does not serve")
        messages = [{"role": "user", "content": "Hello"}]
        reply = client_of(url).chat.completions.create(
            model="chat", messages=messages, max_tokens=3
        )
        assert reply.usage.completion_tokens > 0
