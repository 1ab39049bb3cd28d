"""A small model on the mock hub, and the program that downloads it."""

import json
import random
import subprocess
from pathlib import Path

from tests.checkpoint.mock_hub import REPO, etag_of

SHARDS = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
SHARD = SHARDS[0]
INDEX = "model.safetensors.index.json"
FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "generation_config.json": b"{}",
    "chat_template.jinja": b"",
    INDEX: json.dumps({"weight_map": {f"w{i}": name for i, name in enumerate(SHARDS)}}).encode(),
} | {name: random.Random(name).randbytes(300_000) for name in SHARDS}


class Probe:
    """Runs hub_probe against one hub, with an environment and a home of its own."""

    def __init__(self, program, home, endpoint):
        self.program, self.home = program, home
        self.environment = {"HOME": str(home), "HF_ENDPOINT": endpoint}
        self.cache = home / ".cache/huggingface/hub"
        self.repo = self.cache / "models--acme--tiny"
        self.blob = self.repo / "blobs" / etag_of(SHARD, FILES[SHARD])
        self.partial = self.blob.with_suffix(".incomplete")
        self.started = []

    def start(self, *arguments, model=REPO, stderr=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [self.program, model, *arguments],
            env=self.environment | variables,
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )
        self.started.append(process)
        return process

    def finish(self, process, status):
        output, self.log = process.communicate(timeout=60)
        assert process.returncode == status, self.log
        return Path(output.strip())

    def fetch(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options), 0)

    def error(self, *arguments, **options):
        self.finish(self.start(*arguments, **options), 1)
        return self.log


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def spoil(hub, name=SHARD, host="storage", method="GET", times=1000, headers=None, **changes):
    """Changes the first `times` replies about one file."""
    spoiled = []

    def tamper(request, reply):
        if (request.host, request.method, request.name) == (host, method, name):
            spoiled.append(request)
            if len(spoiled) <= times:
                vars(reply).update(changes)
                reply.headers |= headers or {}

    hub.tamper = tamper


def ranges(hub):
    return [request.headers.get("Range") for request in hub.downloads(SHARD)]
