"""Replicas behind one endpoint share the load, and a prompt goes where its prefix is cached."""

import os
import signal
from random import Random

import pytest

from tests.harness.devices import CPU
from tests.harness.fitting import complete_distinct
from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.ranks import lives, rank_pids, split, wait_until_gone
from tests.harness.server import serve, wait_until
from tests.server.wire import ask, control

FLAGS = (*CPU.flags, "--max-model-len", 1024)


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


def test_all_replicas_work_and_answer_as_one_engine_does(bin_dir, model):
    with serve(bin_dir, model, *FLAGS) as server:
        expected = complete_distinct(server, model, 12, (5, 100), (10, 40))
    with serve(bin_dir, model, *FLAGS, *split(CPU, pipeline=2, data=2)) as server:
        assert complete_distinct(server, model, 12, (5, 100), (10, 40)) == expected
        assert all(server.pool(f"rank{rank}.host")["accounts"]["scratch"] for rank in range(4))
        generated = sum(len(answer.tokens) for answer in expected)
        wait_until(
            lambda: server.memory()["engine"]["generated_tokens"] == generated, 5, server.memory
        )
        pids = rank_pids(server)
        control(server, "/sleep")
        assert not any(map(lives, pids))
        control(server, "/wake_up")
        assert len(rank_pids(server)) == 4


def test_a_conversation_returns_to_its_replica(bin_dir, model):
    random = Random(0)
    openings = [random_tokens(random, 200, vocabulary_size(model)) for _ in range(4)]
    with serve(bin_dir, model, *FLAGS, *split(CPU, data=3)) as server:
        for opening in openings:
            complete_all(server.url, [completion(opening, 2)])
        for opening in [*reversed(openings), *openings]:
            (answer,) = complete_all(server.url, [completion([*opening, 7, 8], 2)])
            assert answer.cached_tokens >= 192


def test_the_others_serve_on_when_a_replica_is_lost(bin_dir, model):
    with serve(bin_dir, model, *FLAGS, *split(CPU, tensor=2, data=2)) as server:
        pids = rank_pids(server)
        os.kill(pids[2], signal.SIGKILL)
        wait_until(lambda: b"rank 2" in ask(server, "/health").data, 10, lambda: "still well")
        wait_until_gone(pids[2:])
        complete_distinct(server, model, 6, (5, 50), (4, 8))
        control(server, "/sleep")
        assert rank_pids(server) == []


def test_a_replica_that_wakes_leaves_the_others_cache_alone(bin_dir, model):
    kept = completion(random_tokens(Random(0), 900, vocabulary_size(model)), 1)

    def cached_tokens():
        return complete_all(server.url, [kept])[0].cached_tokens

    flags = (*FLAGS, *split(CPU, data=2), "--sleep-after", 2, "--kv-slab-size", "2MiB")
    with serve(bin_dir, model, *flags) as server:
        wait_until(lambda: cached_tokens() and len(rank_pids(server)) == 1, 30, server.memory)
        complete_distinct(server, model, 24, (5, 10), (20, 30))
        assert len(rank_pids(server)) == 2
        assert cached_tokens() > 800
