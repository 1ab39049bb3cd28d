"""Sleeping, pausing and waking, with the memory as the kernel and the driver see it."""

import json
import shutil
import time

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.load import complete_all, completion
from tests.harness.server import GIB, MIB, serve, wait_until
from tests.harness.watcher import held_bytes
from tests.server.wire import Stream, ask, begin, control, error_of, finish

# Shorter than a cache block, so that every answer is computed in the same way.
QUESTION = completion([5, 6, 7, 8], 8)


@pytest.fixture
def model(tiny_checkpoint):
    """Its weights stand out from the rest of the process."""
    return tiny_checkpoint(
        "SmolLM2-135M-Instruct", layers=2, overrides={"intermediate_size": 16384}
    )


def answer(server, body=QUESTION):
    return complete_all(server.url, [body])[0]


def is_sleeping(server):
    return server.request("/is_sleeping")["is_sleeping"]


def assert_gave_everything_back(server, device, model, awake_bytes):
    asleep_bytes = held_bytes(device.name, server.pid)
    weights_bytes = (model / "model.safetensors").stat().st_size
    assert awake_bytes > weights_bytes > 20 * MIB
    assert asleep_bytes <= (awake_bytes - 0.9 * weights_bytes if device == CPU else 0)
    assert (server.state(), is_sleeping(server)) == ("asleep", True)
    assert ask(server, "/health").status == 200


def test_sleep_gives_everything_back_until_wake_up(bin_dir, model, device):
    with serve(bin_dir, model, *device.flags, env=device.env) as server:
        before = answer(server)
        for sleep, wake_up in [("", ""), ("?level=2", "?tags=weights&tags=kv_cache")]:
            awake_bytes = held_bytes(device.name, server.pid)
            for _ in range(2):
                control(server, f"/sleep{sleep}")
            assert_gave_everything_back(server, device, model, awake_bytes)
            for stream in (False, True):
                refusal = ask(server, "/v1/completions", QUESTION | {"stream": stream})
                assert "/wake_up" in error_of(refusal, 503)["message"]
            assert server.request("/tokenize", {"prompt": "a"})["count"] > 0
            for _ in range(2):
                control(server, f"/wake_up{wake_up}")
            assert (server.state(), is_sleeping(server)) == ("idle", False)
            assert answer(server) == before


def test_a_request_wakes_a_server_that_fell_asleep(bin_dir, model, device):
    with serve(bin_dir, model, *device.flags, "--sleep-after", 1, env=device.env) as server:
        before = answer(server)
        awake_bytes = held_bytes(device.name, server.pid)
        server.wait_for_state("asleep")
        assert_gave_everything_back(server, device, model, awake_bytes)
        assert answer(server) == before


@pytest.mark.parametrize("level", [0, 1])
def test_what_each_mode_does_with_an_unfinished_request(bin_dir, model, device, level):
    body = completion([5, 6, 7, 8], 200 if device == CPU else 3000)
    with serve(bin_dir, model, *device.flags, env=device.env) as server:
        expected = answer(server, body).tokens
        for mode in ("abort", "wait", "keep"):
            stream = Stream(server, body)
            control(server, f"/sleep?level={level}&mode={mode}")
            assert server.state() == ("asleep" if level else "paused")
            assert server.sequences() == (1 if mode == "keep" else 0)
            control(server, "/wake_up")
            if mode == "abort":
                error = stream.events()[-1]["error"]
                assert error["code"] == 503
                assert "aborted" in error["message"]
                continue
            tokens = stream.tokens()
            assert len(tokens) == len(expected)
            # A GPU rounds differently when it computes a lost cache again.
            if device == CPU or mode == "wait":
                assert tokens == expected


def test_a_pause_keeps_the_memory_and_holds_new_requests(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags) as server:
        before = answer(server)
        weights_bytes = server.pool("host")["accounts"]["weights"]
        control(server, "/sleep?level=0")
        assert is_sleeping(server)
        assert server.pool("host")["accounts"]["weights"] == weights_bytes
        counts = server.memory()["engine"]
        held = begin(server, "/v1/completions", QUESTION)
        wait_until(lambda: server.memory()["engine"] != counts, 30, server.memory)
        time.sleep(0.2)
        assert server.memory()["engine"]["steps"] == counts["steps"]
        control(server, "/wake_up")
        assert json.loads(finish(held).data)["choices"][0]["token_ids"] == before.tokens


def test_callers_who_wait_for_a_sleep_hold_up_nobody(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags) as server:
        stream = Stream(server, completion([5], 8000, n=4))
        waiting = [begin(server, "/sleep?mode=wait", b"") for _ in range(32)]
        assert server.request("/tokenize", {"prompt": "a"})["count"] > 0
        assert server.sequences() == 4
        stream.close()
        # One that a later call has overtaken gets 503.
        assert {finish(connection).status for connection in waiting} - {503} == {200}
        assert server.state() == "asleep"


def test_a_failed_wake_is_a_503_and_can_be_tried_again(bin_dir, model, tmp_path):
    weights = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    with serve(
        bin_dir, weights.parent, *CPU.flags, "--sleep-after", 0, "--memory-wait", 0
    ) as server:
        server.wait_for_state("asleep")
        weights.write_bytes(b"")
        for path, body in [
            ("/v1/completions", QUESTION),
            ("/v1/completions", QUESTION | {"stream": True}),
            ("/wake_up", b""),
        ]:
            assert weights.name in error_of(ask(server, path, body), 503)["message"]
        assert ask(server, "/health").status == 200
        shutil.copy2(model / weights.name, weights)
        answer(server)


def test_reset_prefix_cache(bin_dir, model, device):
    body = completion([*range(40)], 1)
    with serve(bin_dir, model, *device.flags, env=device.env) as server:
        answer(server, body)
        assert answer(server, body).cached_tokens > 0
        control(server, "/reset_prefix_cache")
        assert answer(server, body).cached_tokens == 0


def test_only_a_local_program_with_good_parameters_changes_the_state(bin_dir, model):
    with serve(bin_dir, model, *CPU.flags) as server:
        for path in ("/sleep", "/wake_up", "/reset_prefix_cache", "/reset_mm_cache"):
            for header, value, reason in [
                ("Origin", "http://localhost:3000", "web page"),
                ("Host", "localhost.example.com", "localhost.example.com"),
                ("Host", f"127.0.0.1.example.com:{server.port}", "127.0.0.1.example.com"),
                ("X-Forwarded-For", "192.0.2.1", "proxy"),
            ]:
                assert reason in error_of(ask(server, path, b"", {header: value}), 403)["message"]
            error_of(ask(server, path), 405)
        for path, name in [
            ("/sleep?level=3", "level"),
            ("/sleep?levle=0", "levle"),
            ("/sleep?mode", "mode"),
            ("/wake_up?tags=everything", "tags"),
        ]:
            assert error_of(ask(server, path, b""), 400)["param"] == name
        assert "URL" in error_of(ask(server, "/sleep", {"level": 0}), 400)["message"]
        assert server.state() == "idle"
        for host in ("LocalHost", f"[::1]:{server.port}", "0.0.0.0:1"):
            assert ask(server, "/wake_up", {}, {"Host": host}).status == 200


@pytest.mark.slow
@pytest.mark.gpu
def test_7b_holds_nothing_asleep_and_answers_within_2_s(bin_dir, full_checkpoint):
    model = full_checkpoint("Qwen2.5-7B-Instruct")
    rounds = []
    with serve(bin_dir, model, *CUDA.flags, "--sleep-after", 2) as server:
        before = answer(server)
        for how in ("--sleep-after", "/sleep", "--sleep-after"):
            awake_bytes = held_bytes(CUDA.name, server.pid)
            if how == "/sleep":
                control(server, "/sleep")
            server.wait_for_state("asleep")
            asleep_bytes = held_bytes(CUDA.name, server.pid)
            started = time.monotonic()
            if how == "/sleep":
                control(server, "/wake_up")
            tokens = answer(server).tokens
            seconds = time.monotonic() - started
            print(
                f"\n{how}: {awake_bytes / MIB:,.0f} MiB awake, "
                f"{asleep_bytes / MIB:,.0f} MiB asleep, "
                f"{len(tokens)} tokens after {seconds:.2f} s, the same: {tokens == before.tokens}"
            )
            rounds.append((awake_bytes, asleep_bytes, tokens, seconds))
        for awake_bytes, asleep_bytes, tokens, seconds in rounds:
            assert awake_bytes > 14 * GIB
            assert asleep_bytes == 0
            assert tokens == before.tokens
            assert seconds <= 2
