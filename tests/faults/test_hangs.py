"""A call into the system that does not return is reported, and a slow one stops nothing."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from tests.faults import workloads
from tests.faults.injection import Injector
from tests.harness.load import random_tokens, vocabulary_size
from tests.harness.repository import write_repository
from tests.harness.server import MIB, plan, serve, wait_until
from tests.server.wire import ask

STALL_SECONDS = 2
FLAGS = ("--device", "cpu", "--stall-timeout", STALL_SECONDS)
MODEL_FLAGS = (*FLAGS, "--threads", 1, "--max-model-len", 256, "--enable-sleep-mode")
PROMPT = {"prompt": [5, 6, 7], "max_tokens": 2}


@pytest.fixture
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen2.5-7B-Instruct")


@contextlib.contextmanager
def faulty_server(bin_dir, folder, kind, model, *flags):
    injector = Injector(bin_dir, folder, kind)
    with serve(injector.bin_dir, model, *flags, env=injector.env) as server:
        yield server, injector


def check_hang_is_reported(server, injector, words, path, body):
    """The request leads to the call that is held up."""
    injector.arm()
    with ThreadPoolExecutor(1) as pool:
        try:
            answer = pool.submit(server.request, path, body)
            wait_until(lambda: "warning: /health fails" in server.log, 30, lambda: "it is silent")
            health = ask(server, "/health")
        finally:
            injector.disarm()
        answer.result()
    assert health.status == 503
    assert words in health.data.decode()
    assert words in server.log
    wait_until(lambda: "/health passes again" in server.log, 30, lambda: "it has not recovered")
    assert ask(server, "/health").status == 200


def check_slow_waking_is_healthy(server, injector):
    server.request("/sleep", {})
    injector.arm()
    started = time.monotonic()
    statuses = set()
    with ThreadPoolExecutor(1) as pool:
        waking = pool.submit(server.request, "/wake_up", {})
        while not waking.done():
            statuses.add(ask(server, "/health").status)
            time.sleep(0.05)
        waking.result()
    injector.disarm()
    assert time.monotonic() - started > 1.2 * STALL_SECONDS, "too quick to show anything"
    assert statuses == {200}


def test_falling_asleep(bin_dir, tmp_path, model):
    with faulty_server(bin_dir, tmp_path, "held unmapping", model, *MODEL_FLAGS) as faulty:
        check_hang_is_reported(*faulty, "has been falling asleep", "/sleep", {})


def test_waking(bin_dir, tmp_path, model):
    with faulty_server(bin_dir, tmp_path, "held mapping", model, *MODEL_FLAGS) as faulty:
        faulty[0].request("/sleep", {})
        check_hang_is_reported(*faulty, "has made no progress", "/wake_up", {})


def test_giving_memory_back_when_idle(bin_dir, tmp_path, model):
    flags = (*MODEL_FLAGS, "--idle-release", 0)
    with faulty_server(bin_dir, tmp_path, "held unmapping", model, *flags) as faulty:
        check_hang_is_reported(*faulty, "between two steps", "/v1/completions", PROMPT)


def test_pipelines_falling_asleep(bin_dir, tmp_path):
    flags = (*FLAGS, "--model-repository", write_repository(tmp_path / "models", side=512))
    flags += ("--grpc-port", 0, "--metrics-port", 0, "--idle-release", 600)
    with faulty_server(bin_dir, tmp_path, "held unmapping", None, *flags) as faulty:
        workloads.preprocess(faulty[0], None)
        check_hang_is_reported(*faulty, "giving memory back", "/sleep", {})


def test_waking_from_a_slow_disk_is_no_hang(bin_dir, tmp_path, model):
    with faulty_server(bin_dir, tmp_path, "slow read", model, *MODEL_FLAGS) as faulty:
        check_slow_waking_is_healthy(*faulty)


@pytest.mark.parametrize("stages", [1, 2])
def test_taking_a_large_reserve_is_no_hang(bin_dir, tmp_path, model, stages):
    flags = (*MODEL_FLAGS, "--pipeline-parallel-size", stages, "--reserve")
    flags += ("--kv-slab-size", "2MiB", "--kv-cache-memory-bytes", "80MiB")
    with faulty_server(bin_dir, tmp_path, "slow mapping", model, *flags) as (server, injector):
        check_slow_waking_is_healthy(server, injector)
        # The account also holds the cache's tables, which are less than a slab.
        slabs = [pool["accounts"]["kv_cache"] // (2 * MIB) for pool in server.memory()["pools"]]
        assert [count for count in slabs if count > 0] == [40] * stages
        workloads.fetch(server, "/v1/completions", PROMPT)


def test_a_request_is_answered_when_mappings_are_slow_to_fail(bin_dir, tmp_path, model):
    flags = (*MODEL_FLAGS, "--memory-wait", 1)
    with faulty_server(bin_dir, tmp_path, "slow refusal", model, *flags) as (server, injector):
        injector.arm()
        with pytest.raises(workloads.Refusal, match="no memory to go on with"):
            workloads.fetch(server, "/v1/completions", PROMPT)
        injector.disarm()
        workloads.fetch(server, "/v1/completions", PROMPT)


def test_requests_go_on_when_only_spare_room_is_slow_to_be_refused(bin_dir, tmp_path, model):
    flags = (*MODEL_FLAGS, "--idle-release", 600)
    random, vocabulary = Random(0), vocabulary_size(model)

    def complete():
        prompt = random_tokens(random, 250, vocabulary)
        workloads.fetch(server, "/v1/completions", {"prompt": prompt, "max_tokens": 1})

    with faulty_server(bin_dir, tmp_path, "slow refusal", model, *flags) as (server, injector):
        complete()
        cache_bytes = server.pool("host")["accounts"]["kv_cache"]
        injector.arm()
        # Twice what the cache holds, so it would like to grow rather than evict.
        token_bytes = plan(bin_dir, model, "--device", "cpu")["kv_bytes_per_token"]
        for _ in range(2 * cache_bytes // (250 * token_bytes)):
            complete()
        assert server.pool("host")["accounts"]["kv_cache"] == cache_bytes
