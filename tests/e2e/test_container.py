"""With no flag, the limit is the container's."""

import re
import subprocess
import sys

from tests.harness.namespaces import OWN_PROCESSES, container
from tests.harness.sanitizers import skip_if_sanitized
from tests.harness.server import GIB, MIB, command_line, start
from tests.server.wire import ask, error_of

HOLDER = """
import subprocess, sys
held = b"x" * (200 << 20)
sys.exit(subprocess.call(sys.argv[1:]))
"""


def test_a_reply_that_the_container_could_not_hold_is_refused(bin_dir, tiny_checkpoint):
    skip_if_sanitized()
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    with start(bin_dir, model, "--device", "cpu", launcher=container(2 * GIB)) as server:
        server.wait_until_serving()
        assert 1.9 * GIB < server.pool("host")["limit_bytes"] <= 2 * GIB
        huge = {"prompt": "a", "n": 1000, "max_tokens": 8000, "logprobs": 20}
        message = error_of(ask(server, "/v1/completions", huge), 400)["message"]
        assert re.search(r"1000 x 8000 tokens of reply would take [\d.]+ GiB.* [\d.]+ .iB", message)
        assert ask(server, "/v1/completions", {"prompt": "a"}).status == 200


def test_a_start_that_finds_too_little_says_who_holds_how_much(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    line = [*container(20 * MIB, *OWN_PROCESSES), sys.executable, "-c", HOLDER]
    line += command_line(bin_dir, "serve", model, "--device", "cpu", "--port", 0)
    result = subprocess.run(line, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode == 1
    assert re.search(r"only [\d.]+ MiB is free", result.stderr)
    assert re.search(r"2[012]\d(\.\d)? MiB is held by pid 1: .*python", result.stderr)
