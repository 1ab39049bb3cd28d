import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGE_HOME = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")).resolve() / "python"
sys.path.insert(0, str(PACKAGE_HOME))


@pytest.fixture(scope="session")
def tiny_model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3-0.6B")


@pytest.fixture(scope="module")
def llm(tiny_model):
    from plimsoll import LLM

    with LLM(tiny_model, device="cpu", max_model_len=512) as llm:
        yield llm


@pytest.fixture
def start_python():
    """Starts a fresh interpreter on a script's path or its text, with piped input and output."""
    started = []

    def start(script, *arguments, env=None, **options):
        source = [script] if isinstance(script, Path) else ["-c", textwrap.dedent(script)]
        paths = filter(None, [str(PACKAGE_HOME), os.environ.get("PYTHONPATH")])
        process = subprocess.Popen(
            [sys.executable, "-u", *source, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | (env or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            **options,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def run_python(start_python):
    """Runs a script that must succeed, and returns what it printed and what it logged."""

    def run(script, *arguments):
        quiet = {"PLIMSOLL_LOG": "error"}
        process = start_python(script, *arguments, env=quiet, stderr=subprocess.PIPE)
        output, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
        return output, errors

    return run
