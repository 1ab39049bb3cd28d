"""Starts the engines that bench/speed.py measures: one at a time, and each as seldom as it can."""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

Report = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
LLAMA = "Llama-3.1-8B-Instruct"


class Workload(NamedTuple):
    prompts: int
    tokens_in: int
    tokens_out: int

    def __str__(self) -> str:
        return f"{self.prompts}x{self.tokens_in}/{self.tokens_out}"

    @property
    def counted_tokens(self) -> int:
        """Prefill is rated by the tokens that go in."""
        return self.prompts * (self.tokens_in if self.tokens_out == 1 else self.tokens_out)


@dataclass(frozen=True)
class Setup:
    model: str = LLAMA
    flags: tuple[str, ...] = ()
    is_portable: bool = False
    is_on_cpu: bool = False


def cache_files(folder: Path) -> None:
    """Otherwise the engine that starts first would pay for the disk."""

    def read(path: Path) -> None:
        buffer = bytearray(16 << 20)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, folder.glob("*.safetensors")))


class Program:
    """A process that prints a line of JSON after its first token, then one for each workload."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        started = time.monotonic()
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment
        )
        self.facts = self.read()
        self.facts["first_token_seconds"] = time.monotonic() - started

    def read(self) -> Report:
        assert self.process.stdout is not None
        if line := self.process.stdout.readline():
            return dict(json.loads(line))
        raise RuntimeError(f"the engine ended with status {self.process.wait()}")

    def run(self, workload: Workload) -> Report:
        print(workload, file=self.process.stdin, flush=True)
        return self.facts | self.read()

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


class Lab:
    def __init__(self, arguments: argparse.Namespace, engine_flags: list[str]) -> None:
        self.arguments = arguments
        self.engine_flags = engine_flags
        self._running: tuple[Setup, Program] | None = None
        self._reports: dict[tuple[Setup, Workload], Report] = {}
        self.start_count = 0

    def sized(self, prompts: int, tokens_in: int, tokens_out: int) -> Workload:
        sizes = (prompts, tokens_in, tokens_out)
        return Workload(*(max(size // self.arguments.shrink, min(size, 2)) for size in sizes))

    def folder(self, model: str) -> Path:
        if (chosen := self.arguments.model) and model.startswith("Llama"):
            if Path(chosen).is_dir():
                return Path(chosen)
            from huggingface_hub import snapshot_download

            patterns = ["*.json", "*.jinja", "model*.safetensors"]
            return Path(snapshot_download(chosen, allow_patterns=patterns))
        folder = Path(self.arguments.checkpoints) / model
        if not folder.exists():
            self.close()
            partial = folder.with_name(f"{model}.partial")
            command = [sys.executable, str(ROOT / "tools/make_checkpoint.py"), model, str(partial)]
            subprocess.run(command, stdout=sys.stderr, check=True)
            partial.rename(folder)
        return folder

    def model_name(self, model: str) -> str:
        name = self.arguments.model if self.arguments.model and model.startswith("Llama") else model
        is_random = (self.folder(model) / "RANDOM_WEIGHTS.txt").exists()
        return f"{Path(name).name} with random weights" if is_random else str(name)

    def _launch(self, verb: str, setup: Setup) -> tuple[list[str], dict[str, str]]:
        self.close()
        self.start_count += 1
        command = [str(self.arguments.plimsoll.resolve()), verb, str(self.folder(setup.model))]
        command += ["--device", "cpu" if setup.is_on_cpu else self.arguments.device]
        command += ["--fit", "off", *self.engine_flags, *setup.flags]
        if self.arguments.threads:
            command += ["--threads", str(self.arguments.threads)]
        portable = {"PLIMSOLL_CUDA_PORTABLE": "1"} if setup.is_portable else {}
        return command, {"PLIMSOLL_LOG": "warning"} | dict(os.environ) | portable

    def engine(self, setup: Setup) -> Program:
        if self._running is None or self._running[0] != setup:
            command, environment = self._launch("bench", setup)
            program = Program([*command, "--json", "--workloads", "-"], environment)
            self._running = setup, program
            program.facts |= program.read()  # the hardware's limits
        return self._running[1]

    def measure(self, setup: Setup, workload: Workload, in_new_process: bool = False) -> Report:
        """Rows that need the same figure share it."""
        if (setup, workload) not in self._reports:
            if in_new_process:
                self.close()
            self._reports[setup, workload] = self.engine(setup).run(workload)
        return self._reports[setup, workload]

    @contextlib.contextmanager
    def server(self, setup: Setup) -> Iterator[int]:
        """Gives its port on loopback."""
        command, environment = self._launch("serve", setup)
        command += ["--host", "127.0.0.1", "--port", "0"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as server:
            try:
                assert server.stdout is not None
                address = re.search(r":(\d+)$", server.stdout.readline())
                if address is None:
                    raise RuntimeError("the server did not start")
                yield int(address[1])
            finally:
                server.kill()

    def vocabulary_size(self, model: str) -> int:
        config = json.loads((self.folder(model) / "config.json").read_text())
        return int(config.get("text_config", config)["vocab_size"])

    def close(self) -> None:
        if self._running is not None:
            self._running[1].close()
            self._running = None
