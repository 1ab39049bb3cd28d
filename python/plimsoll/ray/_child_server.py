"""A `plimsoll serve` of this process's own, on a private socket, that cannot outlive it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from .._loader import explain_load_failure, find_program
from ..errors import UnavailableError

_KEPT_LOG_LINES = 20
_LONGEST_FOLDER = 60  # a socket's whole path must fit in 108 bytes
_STOP_SECONDS = 5


def config_text(flags: Mapping[str, Any]) -> str:
    """JSON values are YAML. A file keeps keys out of the command line, which anyone can read."""

    def plain(value: Any) -> Any:
        return dict(value) if isinstance(value, Mapping) else str(value).removeprefix("torch.")

    return "".join(
        f"{name}: {json.dumps(value, ensure_ascii=False, default=plain)}\n"
        for name, value in flags.items()
        if value is not None
    )


class ChildServer:
    """Ready for requests once it is made. `on_death` gets the cause, unless it was stopped."""

    def __init__(self, flags: Mapping[str, Any], on_death: Callable[[str], None]) -> None:
        is_short = len(tempfile.gettempdir()) <= _LONGEST_FOLDER
        self._folder = Path(tempfile.mkdtemp(prefix="plimsoll-", dir=None if is_short else "/tmp"))
        self.socket_path = str(self._folder / "http")
        self._on_death = on_death
        self._is_serving = False
        self._log: deque[str] = deque(maxlen=_KEPT_LOG_LINES)
        config = self._folder / "engine_kwargs"
        try:
            config.write_text(config_text({**flags, "uds": self.socket_path}), encoding="utf-8")
            self._start([find_program(), "serve", "--config", config])
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        config.unlink()

    def stop(self) -> None:
        self._is_serving = False
        self._process.terminate()
        self._keeper.join(_STOP_SECONDS)
        self._process.kill()
        self._keeper.join()

    def _start(self, command: list[str | Path]) -> None:
        started: Future[subprocess.Popen[str]] = Future()
        self._keeper = threading.Thread(target=self._keep, args=(command, started), daemon=True)
        self._keeper.start()
        self._process = started.result()
        assert self._process.stdout
        if not self._process.stdout.readline().startswith("Serving "):
            self.stop()
            log = "".join(self._log).strip() or f"its status is {self._process.returncode}"
            raise UnavailableError(f"the server did not start:\n{explain_load_failure(log) or log}")
        self._is_serving = True

    def _keep(self, command: list[str | Path], started: "Future[subprocess.Popen[str]]") -> None:
        """The kernel kills the child when the thread that started it ends, so this one stays."""
        launcher = Path(__file__).with_name("_launch.py")
        try:
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", launcher, str(os.getpid()), *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                errors="replace",
            )
        except OSError as error:
            started.set_exception(error)
            return
        started.set_result(process)
        for line in process.stderr or ():
            self._log.append(line)
            print(line, end="", file=sys.stderr, flush=True)
        status = process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
        if self._is_serving:
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            self._on_death(f"the replica's server, pid {process.pid}, {how}")
