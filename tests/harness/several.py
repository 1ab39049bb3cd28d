"""A server of several models, and loads that interleave them."""

import contextlib
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.server import MIB, serve


@contextlib.contextmanager
def serve_all(bin_dir, models, *flags, **options):
    """`models` maps names to folders."""
    first, *others = models.values()
    # The harness puts a flag after the first model.
    flags = (*others, "--served-model-name", *models, *flags)
    with serve(bin_dir, first, *flags, **options) as server:
        yield server


def standings(server):
    return {model["name"]: model for model in server.memory()["models"]}


def awake(server):
    return {name for name, model in standings(server).items() if model.get("device_bytes")}


def limit_for_two(bin_dir, models, *flags):
    """On the CPU, it holds any two of three models, and never all."""
    with serve_all(bin_dir, models, *CPU.flags, *flags, "--memory-limit", "2GiB") as server:
        needs = sorted(model["awake_bytes"] for model in standings(server).values())
        return server.pool("host")["promised_bytes"] + needs[1] + needs[2] + 4 * MIB


def body_for(name, folder, random, prompt_range, output_range):
    prompt = random_tokens(random, random.randint(*prompt_range), vocabulary_size(folder))
    return completion(prompt, random.randint(*output_range)) | {"model": name}


def interleave(server, models, callers, seconds, prompt_range, output_range):
    """Each caller keeps to one model. Returns (body, answer, seconds) for every request, and the
    sets of models that were seen awake together."""
    deadline = time.monotonic() + seconds
    has_ended = threading.Event()

    def call(number):
        random, name = Random(number), list(models)[number % len(models)]
        results = []
        while (started := time.monotonic()) < deadline or len(results) < 3:
            body = body_for(name, models[name], random, prompt_range, output_range)
            results.append((body, *complete_all(server.url, [body]), time.monotonic() - started))
        return results

    def look():
        seen = set()
        while not has_ended.wait(0.02):
            seen.add(frozenset(awake(server)))
        return seen

    with ThreadPoolExecutor(callers + 1) as pool:
        looking = pool.submit(look)
        try:
            results = [result for part in pool.map(call, range(callers)) for result in part]
        finally:
            has_ended.set()
        return results, looking.result()


def swap_count(server):
    return len(re.findall("sleeps, to make room", server.log))
