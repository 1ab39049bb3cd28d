"""NVIDIA's DALI, on the CPU, as the reference for pipelines.

It is installed in a folder of its own, and runs this same file in a child process.
"""

import contextlib
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

from tests.harness import side_packages

VERSION = "1.53.0"
ROOT = Path(__file__).resolve().parents[2]


def install():
    return side_packages.install(f"dali-{VERSION}", f"nvidia-dali-cuda120=={VERSION}")


class Dali:
    """`with Dali() as dali:` keeps the child, whose import of DALI takes seconds."""

    def __enter__(self):
        self.process = subprocess.Popen(
            [sys.executable, "-W", "ignore", "-m", "tests.harness.dali"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": str(install())},
        )
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)

    def _ask(self, *request):
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        error, result = pickle.load(self.process.stdout)
        if error:
            raise RuntimeError(f"DALI: {error}")
        return result

    def serialize(self, file):
        """The bytes of a model.dali for a dali.py, with its devices as they are."""
        return self._ask("serialize", Path(file).read_text())

    def run(self, file, samples):
        """For each sample, the list of a dali.py's outputs, with every operator on the CPU.

        A sample maps the inputs' names to arrays, or to the bytes of files.
        """
        return self._ask("run", Path(file).read_text(), samples)


def build(source, **settings):
    scope = {"__name__": "model"}
    exec(source, scope)
    (function,) = [each for each in scope.values() if hasattr(each, "_is_autoserialize")]
    return function(device_id=None, **settings)


def serialize(source):
    return build(source).serialize()


def run(source, samples):
    import numpy as np

    on_cpu = re.sub(r"""device=["'](mixed|gpu)["']""", 'device="cpu"', source)
    pipeline = build(on_cpu.replace(".gpu()", ""), batch_size=1, prefetch_queue_depth=1)
    pipeline.build()
    results = []
    for sample in samples:
        for name, value in sample.items():
            array = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            pipeline.feed_input(name, [np.array(array)])
        results.append([np.array(output[0]) for output in pipeline.run()])
    return results


def serve():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        while True:
            action, *arguments = pickle.load(sys.stdin.buffer)
            try:
                reply = None, {"run": run, "serialize": serialize}[action](*arguments)
            except Exception as error:
                reply = repr(error), None
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    serve()
