import contextlib
import json
import subprocess

import pytest


@pytest.fixture(scope="session")
def start_probe(bin_dir, real_model):
    """`with start_probe() as ask:` gives a process of its own, on the real model's vocabulary."""

    @contextlib.contextmanager
    def start():
        command = [bin_dir / "grammar_probe", real_model / "tokenizer.json"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, encoding="utf-8", **pipes) as process:

            def ask(kind, source="", **question):
                text = source if isinstance(source, str) else json.dumps(source)
                print(json.dumps({"kind": kind, "source": text, **question}), file=process.stdin)
                process.stdin.flush()
                line = process.stdout.readline()
                assert line, f"the probe ended with status {process.wait()}"
                return json.loads(line)

            try:
                yield ask
            finally:
                process.kill()

    return start


@pytest.fixture(scope="module")
def ask(start_probe):
    with start_probe() as ask:
        yield ask
