"""llama.cpp's and Ollama's own programs, from conda-forge."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness.server import wait_until

PACKAGES = ("llama.cpp=9222=cpu*", "ollama=0.24.0=cpu*")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "plimsoll"


def program(name):
    home = CACHE / "gguf-tools"
    if not (home / "bin" / name).exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is needed to install llama.cpp and Ollama")
        command = ["micromamba", "create", "-q", "-y", "-p", home, "-c", "conda-forge", *PACKAGES]
        subprocess.run(command, check=True)
    return home / "bin" / name


def run(*command, env=None):
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def llama_quantize(source, out, file_type, *flags):
    run(program("llama-quantize"), *flags, source, out, file_type)
    return out


@contextlib.contextmanager
def ollama(store):
    """Yields `create(name, folder, *flags, lines="")`, which converts a checkpoint."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {
            "HOME": home,
            "OLLAMA_MODELS": str(store),
            "OLLAMA_HOST": "{}:{}".format(*address),
            "OLLAMA_NO_CLOUD": "1",
        }

        def is_listening():
            assert server.poll() is None, "Ollama has ended"
            with socket.socket() as client:
                return client.connect_ex(address) == 0

        def create(name, folder, *flags, lines=""):
            # It refuses links that leave the folder, as those of a hub cache do.
            copy = Path(home, name.replace(":", "-"))
            shutil.copytree(folder, copy)
            Path(home, "Modelfile").write_text(f"FROM {copy}\n{lines}")
            run(program("ollama"), "create", name, "-f", f"{home}/Modelfile", *flags, env=env)

        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([program("ollama"), "serve"], env=env, **quiet) as server:
            try:
                wait_until(is_listening, 60, lambda: "Ollama is not listening")
                yield create
            finally:
                server.terminate()
