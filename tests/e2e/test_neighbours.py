"""Engines that share a device with each other, and with other programs."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.gpu_hog import gpu_hog
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.server import MIB, ps, serve, wait_until
from tests.harness.watcher import held_bytes
from tests.server.wire import ask, error_of, events_of


def test_a_starting_engine_makes_its_neighbour_drop_its_cache(bin_dir, tiny_checkpoint, device):
    overrides = {"num_key_value_heads": 4, "intermediate_size": 128}  # 32 KiB of cache a token
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=32, overrides=overrides)
    random = Random(0)
    count = 4 if device == CPU else 32
    bodies = [completion(random_tokens(random, 300, 1000), 2) for _ in range(count)]
    with serve(bin_dir, model, *device.flags, env=device.env) as first:
        complete_all(first.url, bodies)
        loaded_bytes = held_bytes(device.name, first.pid)
        with serve(bin_dir, model, *device.flags, env=device.env) as second:
            assert held_bytes(device.name, first.pid) <= loaded_bytes - count * 6 * MIB
            fresh = [completion([5, 6, 7, 8], 8)]
            assert complete_all(first.url, fresh) == complete_all(second.url, fresh)


def test_waking_with_room_to_spare_leaves_a_neighbour_its_cache(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("Qwen3-0.6B")
    body = completion(list(range(100)), 2)
    with (
        serve(bin_dir, model, *CPU.flags, "--sleep-after", 0.1) as sleeper,
        serve(bin_dir, model, *CPU.flags) as neighbour,
    ):
        complete_all(neighbour.url, [body])
        sleeper.wait_for_state("asleep")
        complete_all(sleeper.url, [body])
        assert complete_all(neighbour.url, [body])[0].cached_tokens == 96


def outcome(server, body, holder_pid):
    """A request must finish, or fail with a 503 that names the holder."""
    response = ask(server, "/v1/completions", body)
    if response.status != 200:
        assert f"pid {holder_pid}:" in error_of(response, 503)["message"]
        return "503"
    replies = events_of(response.data) if body.get("stream") else [json.loads(response.data)]
    if error := replies[-1].get("error"):
        assert error["code"] == 503
        assert f"pid {holder_pid}:" in error["message"]
        return "503 in a stream"
    assert sum(len(reply["choices"][0]["token_ids"]) for reply in replies) == body["max_tokens"]
    return "finished"


def take_everything(hog):
    free_bytes = hog.take()
    print(f"\npid {hog.pid} has left {free_bytes / MIB:.0f} MiB free")
    assert free_bytes < 64 * MIB


def report(stage, futures):
    started = time.monotonic()
    outcomes = Counter(future.result() for future in futures)
    print(f"{stage}: {dict(outcomes)} within {time.monotonic() - started:.1f} s")
    return outcomes


@pytest.mark.slow
@pytest.mark.gpu
def test_7b_outlives_a_process_that_takes_all_free_gpu_memory(bin_dir, full_checkpoint):
    model = full_checkpoint("Qwen2.5-7B-Instruct")
    random, vocabulary = Random(0), vocabulary_size(model)
    lengths = zip(spread(random, 64, 200, 3000), spread(random, 64, 32, 128), strict=True)
    load = [
        completion(random_tokens(random, length, vocabulary), output, stream=index % 2 == 0)
        for index, (length, output) in enumerate(lengths)
    ]
    long_prompt = random_tokens(random, 8000, vocabulary)
    long_pair = [completion(long_prompt, 8, stream=stream) for stream in (False, True)]
    short = completion([5, 6, 7, 8], 8)
    flags = (*CUDA.flags, "--memory-wait", 1, "--idle-release", 1, "--sleep-after", 5)

    with (
        gpu_hog() as hog,
        ThreadPoolExecutor(len(load)) as clients,
        serve(bin_dir, model, *flags) as server,
    ):

        def send(bodies):
            return [clients.submit(outcome, server, body, hog.pid) for body in bodies]

        def cache_bytes():
            return server.pool(CUDA.pool_id)["accounts"]["kv_cache"]

        (before,) = complete_all(server.url, [short])
        futures = send(load)
        wait_until(lambda: cache_bytes() > 1024 * MIB, 30, server.memory)
        take_everything(hog)
        assert server.sequences() > 0, "the load ended before the memory was taken"
        report("in the middle of a load", futures)
        print(server.memory()["engine"])

        wait_until(lambda: cache_bytes() < 200 * MIB, 30, server.memory)
        time.sleep(0.2)  # scratch goes back with the cache
        take_everything(hog)
        assert server.state() == "idle"
        assert report("after an idle release", send(long_pair)) == {"503": 2}
        assert ask(server, "/health").status == 200
        hog.let_go()
        assert report("once it has let go", send(long_pair)) == {"finished": 2}

        take_everything(hog)
        server.wait_for_state("asleep")
        take_everything(hog)
        assert report("asleep", send(long_pair)) == {"503": 2}
        message = error_of(ask(server, "/wake_up", b""), 503)["message"]
        print(message)
        assert f"pid {hog.pid}:" in message
        assert ask(server, "/health").status == 200
        assert held_bytes(CUDA.name, server.pid) == 0
        holders = [holder for gpu in ps(bin_dir)["gpus"] for holder in gpu["other_holders"]]
        assert any(one["pid"] == hog.pid and one["bytes"] > 1024 * MIB for one in holders)

        hog.end()
        (after,) = complete_all(server.url, [short])
        assert after.tokens == before.tokens
        assert report("once it has ended", send(load[:8])) == {"finished": 8}
