"""Runs the `plimsoll` program as a user would."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path

from tests.harness.sanitizers import skip_if_sanitized

MIB = 2**20
GIB = 2**30


def wait_until(condition, seconds, failure):
    """Returns the condition's first true value. `failure()` words the error."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"after {seconds} s: {failure()}"
        time.sleep(0.01)
    return value


def status_bytes(pid, field):
    """The kernel's figure for a process, such as VmRSS or VmHWM."""
    skip_if_sanitized()
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[1]) * 1024


def command_line(bin_dir, *arguments):
    flags = {str(word).split("=")[0] for word in arguments}
    if "plan" not in arguments and flags & {"--memory-limit", "--host-memory-limit"}:
        skip_if_sanitized("a sanitizer's own memory would count against the limit")
    return [str(word) for word in (Path(bin_dir) / "plimsoll", *arguments)]


def plimsoll(bin_dir, *arguments, env=None, stdin=""):
    """Runs one command to its end. `env` is added to this process's environment."""
    return subprocess.run(
        command_line(bin_dir, *arguments),
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def plan(bin_dir, model, *flags, env=None):
    """The plan of a model that fits."""
    result = plimsoll(bin_dir, "plan", model, "--json", *flags, env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def ps(bin_dir, env=None):
    result = plimsoll(bin_dir, "ps", "--json", env=env)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self.pid = process.pid
        self.url = None
        # Those of a model repository: "127.0.0.1:8001", "http://127.0.0.1:8002/metrics".
        self.grpc_address = None
        self.metrics_url = None
        self._log_path = log_path
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @property
    def log(self):
        """All that it has written so far, on both outputs."""
        return self._log_path.read_text(errors="replace")

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    @property
    def http_address(self):
        """As `tritonclient` wants it."""
        return self.url.removeprefix("http://")

    def request(self, path, body=None):
        """GET, or POST when there is a body. Returns the JSON of a successful reply."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with self._opener.open(request, timeout=300) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{path}: {error.code} {error.read().decode()}") from None

    def memory(self):
        return self.request("/memory")

    def state(self):
        """The engine's, or without one the pipelines'."""
        memory = self.memory()
        return memory.get("engine", memory.get("pipelines"))["state"]

    def sequences(self):
        engine = self.memory()["engine"]
        return engine["running_sequences"] + engine["waiting_sequences"]

    def wait_for_state(self, state):
        wait_until(lambda: self.state() == state, 60, self.memory)

    def pool(self, pool_id):
        return next(pool for pool in self.memory()["pools"] if pool["id"] == pool_id)

    def wait_until_serving(self):
        def announcement():
            assert self.process.poll() is None, f"it ended with status {self.process.returncode}"
            return re.search(r"^Serving .* at ((?:http|grpc|unix):\S+)\n", self.log, re.MULTILINE)

        self.url = wait_until(announcement, 300, lambda: "the server is not serving")[1]
        others = dict(re.findall(r"^  (gRPC|Metrics): (\S+)$", self.log, re.MULTILINE))
        self.grpc_address, self.metrics_url = others.get("gRPC"), others.get("Metrics")

    def stop(self, signal_number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(timeout=60)


@contextlib.contextmanager
def start(bin_dir, model, *flags, env=None, launcher=()):
    """`plimsoll serve` on a free port, from the moment that its process exists.

    `model` is None for a model repository alone. `launcher` goes before the command.
    """
    models = [] if model is None else [model]
    with tempfile.NamedTemporaryFile(prefix="plimsoll-", suffix=".log") as log:
        process = subprocess.Popen(
            [*launcher, *command_line(bin_dir, "serve", *models, "--port", 0, *flags)],
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        server = Server(process, Path(log.name))
        try:
            yield server
        except BaseException:
            print(f"--- the server's log ---\n{server.log[-6000:]}")
            raise
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def serve(bin_dir, model, *flags, env=None, watcher=None):
    """A server that is ready for requests. Afterwards it must end cleanly."""
    with start(bin_dir, model, *flags, env=env) as server:
        if watcher:
            watcher.follow(server.pid)
        server.wait_until_serving()
        yield server
        status = server.stop()
        assert status == 0, f"the server ended with status {status}"
