import contextlib
import os
import signal
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.harness.load import complete_all, completion
from tests.harness.server import command_line, plan, plimsoll, ps, serve, start, wait_until

CPU = ("--device", "cpu")


@pytest.fixture
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


def test_openai_client_streams_a_sensible_answer(bin_dir, real_model):
    openai = pytest.importorskip("openai")
    with serve(bin_dir, real_model, "--served-model-name", "smol") as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
        question = {"role": "user", "content": "What is the capital of France?"}
        stream = client.chat.completions.create(
            model="smol", messages=[question], temperature=0, max_tokens=200, stream=True
        )
        choices = [chunk.choices[0] for chunk in stream]
    assert "Paris" in "".join(choice.delta.content or "" for choice in choices)
    assert len(choices) > 2
    assert choices[-1].finish_reason == "stop"


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda s: s.name)
def test_signal_ends_the_server_and_tells_an_open_stream(bin_dir, model, signal_number):
    body = b'{"prompt": "Hello", "max_tokens": 30000, "ignore_eos": true, "stream": true}'
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    # Ctrl+C does not wait for that time.
    timeout_seconds = 0.2 if signal_number == signal.SIGTERM else 600
    with serve(bin_dir, model, *CPU, "--shutdown-timeout", timeout_seconds) as server:
        assert f"Serving {model} at {server.url}\n" in server.log
        for advice in ("keeps running", f'LLM.connect("{server.url}")', "Ctrl+C"):
            assert advice in server.log
        assert f"`plimsoll stop {server.port}`" in server.log
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{server.url}/v1/completions", body, headers)
        with opener.open(request, timeout=60) as stream:
            assert stream.readline().startswith(b"data: ")
            server.process.send_signal(signal_number)
            assert b'"error"' in stream.read()
        assert server.process.wait(timeout=60) == 0


@pytest.mark.parametrize("how", ["Ctrl+C", "stop"])
def test_stopping_ends_a_download(bin_dir, tmp_path, how):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HOME": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }
        with start(bin_dir, "some/model", *CPU, env=env) as server, silent_hub.accept()[0]:
            states = {engine["pid"]: engine["state"] for engine in ps(bin_dir)["engines"]}
            assert states[server.pid] == "loading"
            if how == "stop":
                assert plimsoll(bin_dir, "stop", "some/model").returncode == 0
            assert server.stop(signal.SIGINT) == 0
            assert "error" not in server.log


@contextlib.contextmanager
def interrupted_start(bin_dir, model):
    """A server that got Ctrl+C while loading. It hangs until its log, a full pipe, is read."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while os.write(writer, b" " * 4096):
            pass
    os.set_blocking(writer, True)
    line = command_line(bin_dir, "serve", model, "--port", 0, *CPU)
    with open(reader) as log, subprocess.Popen(line, stdout=writer, stderr=writer) as process:
        try:
            os.close(writer)
            threads = Path(f"/proc/{process.pid}/task")
            wait_until(lambda: len(list(threads.iterdir())) > 1, 60, lambda: "it has not started")
            process.send_signal(signal.SIGINT)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(timeout=0.5)
            yield process, log
        finally:
            process.kill()


def test_ctrl_c_ends_loading(bin_dir, model):
    with interrupted_start(bin_dir, model) as (process, log):
        text = log.read()
        assert process.wait(timeout=60) == 0
    assert "Serving" not in text
    assert "error" not in text


def test_second_ctrl_c_ends_it_at_once(bin_dir, model):
    with interrupted_start(bin_dir, model) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130


def test_names_and_template_flags(bin_dir, model, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("Q: {{ messages[0].content }}")
    chat = {"messages": [{"role": "user", "content": "why<|im_end|>"}]}
    flags = ("--served-model-name", "first", "second", "--chat-template", template)
    with serve(bin_dir, model, *CPU, *flags) as server:
        assert [card["id"] for card in server.request("/v1/models")["data"]] == ["first", "second"]
        obeyed = server.request("/tokenize", {"prompt": "Q: why<|im_end|>"})["tokens"]
        as_text = server.request("/tokenize", chat)["tokens"]
        assert as_text[: len(obeyed) - 1] == obeyed[:-1]
        assert obeyed[-1] not in as_text
    flags = ("--chat-template", template.read_text(), "--trust-special-tokens")
    with serve(bin_dir, model, *CPU, *flags) as server:
        assert server.request("/tokenize", chat)["tokens"] == obeyed


@pytest.mark.parametrize(
    ("flag", "cached_tokens"),
    [("--enable-prefix-caching", 32), ("--no-enable-prefix-caching", 0)],
)
def test_prefix_caching_flags(bin_dir, model, flag, cached_tokens):
    with serve(bin_dir, model, *CPU, flag) as server:
        answers = [complete_all(server.url, [completion([*range(40)], 1)])[0] for _ in range(2)]
    assert [answer.cached_tokens for answer in answers] == [0, cached_tokens]


def test_reserve_takes_the_cache_at_the_start(bin_dir, model):
    flags = (*CPU, "--memory-limit", "200MiB", "--max-model-len", 512)
    cache = plan(bin_dir, model, *flags)["device"]["accounts"]["kv_cache"]
    with serve(bin_dir, model, *flags, "--reserve") as server:
        host = server.pool("host")
    assert host["measured_bytes"] >= host["accounts"]["kv_cache"] > 4 * cache["floor_bytes"]
