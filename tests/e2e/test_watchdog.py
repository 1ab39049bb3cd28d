"""A step that outlasts --stall-timeout makes /health fail, until it ends."""

from random import Random

from tests.harness.load import random_tokens, vocabulary_size
from tests.harness.server import serve, wait_until
from tests.server.wire import ask, begin, finish


def test_health_fails_during_a_stalled_step_and_recovers(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("Qwen2.5-7B-Instruct")
    # One thread takes far longer than the timeout over one step of this size.
    flags = ("--device", "cpu", "--threads", 1, "--max-num-batched-tokens", 2048)
    prompt = random_tokens(Random(0), 2048, vocabulary_size(model))
    with serve(bin_dir, model, *flags, "--stall-timeout", 0.01) as server:
        assert ask(server, "/health").status == 200
        request = begin(server, "/v1/completions", {"prompt": prompt, "max_tokens": 1})
        wait_until(lambda: b"--stall-timeout" in ask(server, "/health").data, 30, lambda: "well")
        assert finish(request).status == 200
        wait_until(lambda: ask(server, "/health").status == 200, 30, lambda: "still stalled")
