"""A rank that dies or hangs fails its requests in time, and no rank outlives its leader."""

import os
import signal
import time

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.load import completion
from tests.harness.ranks import rank_pids, split, wait_until_gone
from tests.harness.server import plimsoll, serve, start, wait_until
from tests.server.wire import ask, begin, error_of, finish

MODEL = "Qwen3-30B-A3B"
ENDLESS = completion([5, 6, 7], 30000) | {"logprobs": None}
STALL_SECONDS = 3
DEVICES = [pytest.param(CPU, id="cpu"), pytest.param(CUDA, id="cuda", marks=pytest.mark.gpu)]


def flags_of(device, **sizes):
    flags = (*device.flags, *split(device, **sizes), "--max-model-len", 32768)
    return (*flags, "--stall-timeout", STALL_SECONDS)


def begin_generating(server):
    request = begin(server, "/v1/completions", ENDLESS)
    wait_until(lambda: server.memory()["engine"]["generated_tokens"] > 2, 60, server.memory)
    return request


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("sizes", "fault", "words"),
    [
        ({"tensor": 2}, signal.SIGKILL, "was killed by signal 9"),
        ({"pipeline": 2}, signal.SIGTERM, "was killed by signal 15"),
        ({"tensor": 2}, signal.SIGSTOP, "--stall-timeout"),
    ],
    ids=["killed", "terminated", "hung"],
)
def test_a_lost_rank_fails_requests_in_time(bin_dir, tiny_checkpoint, device, sizes, fault, words):
    with serve(bin_dir, tiny_checkpoint(MODEL), *flags_of(device, **sizes)) as server:
        pids = rank_pids(server)
        request = begin_generating(server)
        os.kill(pids[1], fault)
        started = time.monotonic()
        message = error_of(finish(request), 503)["message"]
        assert time.monotonic() - started < STALL_SECONDS + 10
        assert f"rank 1 (pid {pids[1]})" in message
        assert words in message
        wait_until_gone(pids)
        assert ask(server, "/health").status == 503
        assert words in error_of(ask(server, "/v1/completions", ENDLESS), 503)["message"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"])
def test_a_rank_that_is_lost_while_idle_is_noticed(bin_dir, tiny_checkpoint, fault):
    with serve(bin_dir, tiny_checkpoint(MODEL), *flags_of(CPU, tensor=2)) as server:
        pids = rank_pids(server)
        os.kill(pids[0], fault)
        wait_until_gone(pids, STALL_SECONDS + 10)
        wait_until(lambda: b"rank 0" in ask(server, "/health").data, 10, lambda: "still well")


@pytest.mark.parametrize("device", DEVICES)
def test_no_rank_outlives_a_killed_leader(bin_dir, tiny_checkpoint, device):
    with start(bin_dir, tiny_checkpoint(MODEL), *flags_of(device, tensor=2)) as server:
        server.wait_until_serving()
        pids = rank_pids(server)
        request = begin_generating(server)
        os.kill(pids[1], signal.SIGSTOP)  # it can see nothing, and the other waits for it
        server.stop(signal.SIGKILL)
        wait_until_gone(pids)
        request.close()


def test_a_rank_that_cannot_load_says_why(bin_dir, tiny_checkpoint, tmp_path):
    link = tmp_path / "model"
    link.symlink_to(tiny_checkpoint(MODEL))
    with serve(bin_dir, link, *flags_of(CPU, pipeline=2), "--sleep-after", 0.2) as server:
        server.wait_for_state("asleep")
        assert rank_pids(server) == []
        target = link.readlink()
        link.unlink()
        short = completion([5], 2)
        message = error_of(ask(server, "/v1/completions", short), 503)["message"]
        assert "rank" in message
        assert str(link) in message
        assert rank_pids(server) == []
        link.symlink_to(target)
        assert ask(server, "/v1/completions", short).status == 200


def test_rank_is_no_command_for_users(bin_dir):
    result = plimsoll(bin_dir, "rank", "0", "1", "2")
    assert result.returncode != 0
    assert "'rank' is not a command" in result.stderr
