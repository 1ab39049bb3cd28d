"""Limits that force a step of fitting, and servers that are held to them from outside."""

import contextlib
import json
import time
from random import Random

from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.server import MIB, plimsoll, serve, status_bytes
from tests.harness.watcher import watch


def least_bytes(bin_dir, model, device, *flags):
    """The lowest limit at which the model fits, with all that the flags leave to fitting."""
    flags = (*device.flags, "--memory-limit", "1MiB", *flags)
    result = plimsoll(bin_dir, "plan", model, "--json", *flags, env=device.env)
    return json.loads(result.stdout)["floor_bytes"]


@contextlib.contextmanager
def held_to(limit_bytes, bin_dir, model, device, *flags):
    """Yields a server whose peak must stay under `limit_bytes`, and under its host's limit."""
    with watch(device.name) as watcher:
        started = time.monotonic()
        with serve(bin_dir, model, *flags, env=device.env, watcher=watcher) as server:
            print(f"\nserving after {time.monotonic() - started:.1f} s\n{server.log}")
            yield server
            host_bytes = status_bytes(server.pid, "VmHWM")
            pools = server.memory()["pools"]
        peak_bytes = host_bytes if device == CPU else watcher.usage().peak_bytes
    print(f"peak {peak_bytes / MIB:,.0f} of {limit_bytes / MIB:,.0f} MiB;", end=" ")
    print(f"VmHWM {host_bytes / MIB:,.0f} MiB\n{pools}")
    assert peak_bytes <= limit_bytes
    assert host_bytes <= pools[0]["limit_bytes"]


def complete_distinct(server, model, count, prompt_range, output_range):
    """Sends them all at once. Each must give all of its tokens, with finite log-probabilities."""
    random, vocabulary = Random(0), vocabulary_size(model)
    lengths = zip(
        spread(random, count, *prompt_range), spread(random, count, *output_range), strict=True
    )
    bodies = [completion(random_tokens(random, size, vocabulary), out) for size, out in lengths]
    started = time.monotonic()
    answers = complete_all(server.url, bodies, timeout_seconds=600)
    print(f"{count} answers in {time.monotonic() - started:.1f} s; {server.memory()['engine']}")
    assert all(-100 < logprob <= 0 for answer in answers for logprob in answer.logprobs)
    return answers
