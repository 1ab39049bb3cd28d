"""2,000 open streams stay within the limit. bench/health_latency.py times /health under them."""

import asyncio
import collections
import resource
from random import Random

import aiohttp
import pytest

from tests.harness.load import completion, random_tokens
from tests.harness.server import MIB, plan, serve, status_bytes, wait_until
from tests.harness.watcher import watch
from tests.server.wire import ask, begin, control, events_of, finish

STREAMS = 2000
LIMIT_BYTES = 192 * MIB


@pytest.fixture
def set_open_file_limit():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda count: resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_2000_open_streams_all_finish_under_the_limit(
    bin_dir, tiny_checkpoint, set_open_file_limit
):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    flags = ["--device", "cpu", "--memory-limit", LIMIT_BYTES, "--max-num-seqs", 2048]
    random = Random(0)
    bodies = [
        completion(random_tokens(random, 8 + index % 40, 2000), 24 + index % 17, logprobs=None)
        for index in range(STREAMS)
    ]
    set_open_file_limit(1024)  # the usual default, which the server must raise by itself
    with watch("cpu") as watcher, serve(bin_dir, model, *flags, watcher=watcher) as server:
        set_open_file_limit(2 * STREAMS)
        control(server, "/pause")  # so that none ends before the last has begun
        streams = [begin(server, "/v1/completions", body | {"stream": True}) for body in bodies]
        wait_until(lambda: server.sequences() == STREAMS, 120, server.memory)
        assert server.request("/load") == {"server_load": STREAMS}
        control(server, "/resume")
        for index, (body, stream) in enumerate(zip(bodies, streams, strict=True)):
            if index % 100 == 0:
                assert ask(server, "/health").status == 200
            choices = [event["choices"][0] for event in events_of(finish(stream).data)]
            assert sum(len(choice["token_ids"] or []) for choice in choices) == body["max_tokens"]
        peak_bytes = max(watcher.usage().peak_bytes, status_bytes(server.pid, "VmHWM"))
        print(f"peak {peak_bytes / MIB:.1f} MiB of {LIMIT_BYTES // MIB} MiB")
        assert peak_bytes <= LIMIT_BYTES


def test_streams_beyond_the_memory_get_429(bin_dir, tiny_checkpoint, set_open_file_limit):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    flags = ["--device", "cpu", "--max-model-len", 2048]
    limit_bytes = plan(bin_dir, model, *flags)["floor_bytes"]
    set_open_file_limit(2 * STREAMS)

    async def status_of(session, index):
        body = {"prompt": [index] * 40, "max_tokens": 100, "ignore_eos": True, "stream": True}
        async with session.post("/v1/completions", json=body) as reply:
            data = await reply.read()
            if reply.status == 200:
                assert events_of(data)[-1]["choices"][0]["finish_reason"] == "length"
            else:
                assert reply.headers["Retry-After"] == "1", data
            return reply.status

    async def count_statuses(url):
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with aiohttp.ClientSession(url, connector=connector) as session:
            calls = [status_of(session, index) for index in range(STREAMS)]
            return collections.Counter(await asyncio.gather(*calls))

    flags += ["--memory-limit", limit_bytes]
    with watch("cpu") as watcher, serve(bin_dir, model, *flags, watcher=watcher) as server:
        statuses = asyncio.run(count_statuses(server.url))
        peak_bytes = max(watcher.usage().peak_bytes, status_bytes(server.pid, "VmHWM"))
        print(f"{statuses}, peak {peak_bytes / MIB:.1f} MiB of {limit_bytes / MIB:.1f} MiB")
        assert set(statuses) == {200, 429}
        assert peak_bytes <= limit_bytes
