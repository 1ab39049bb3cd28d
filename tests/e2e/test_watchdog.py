"""When no request advances for --stall-timeout, /health fails, until one does."""

from random import Random

import pytest
from PIL import Image

from tests.grammar.schemas import long_schema
from tests.harness.images import chat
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


def with_a_large_image():
    return chat(Image.new("RGB", (7000, 7000), "teal"))


def with_a_long_schema():
    return {
        "messages": [{"role": "user", "content": "Hello"}],
        "structured_outputs": {"json": long_schema(10)},
    }


@pytest.mark.parametrize("make_body", [with_a_large_image, with_a_long_schema])
def test_health_fails_while_requests_only_wait_and_recovers(bin_dir, tiny_checkpoint, make_body):
    model = tiny_checkpoint("Qwen2.5-VL-7B-Instruct")
    flags = ("--device", "cpu", "--mm-processor-kwargs", '{"max_pixels": 50176}')
    with serve(bin_dir, model, *flags, "--stall-timeout", 0.01) as server:
        request = begin(server, "/v1/chat/completions", make_body() | {"max_tokens": 1})
        wait_until(lambda: b"has advanced" in ask(server, "/health").data, 30, lambda: "well")
        assert finish(request).status == 200
        wait_until(lambda: ask(server, "/health").status == 200, 30, lambda: "still stalled")
