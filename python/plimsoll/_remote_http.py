"""JSON over HTTP to one server, with no threads: many requests can be sent before any is read."""

import contextlib
import http.client
import json
import os
import select
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from ._backend import Failure
from ._keywords import warn, warn_of_dropped_characters
from .errors import (
    AsleepError,
    ClosedError,
    DoesNotFitError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
    PlimsollError,
    UnavailableError,
)

Connection = http.client.HTTPConnection

CONNECT_SECONDS = 30
FIRST_RETRY_SECONDS = 0.01
LONGEST_RETRY_SECONDS = 1.0
_LONGEST_IDLE_SECONDS = 30  # well before the server closes an idle connection
_KINDS: Mapping[int, type[PlimsollError]] = {
    400: InvalidInputError,
    403: UnavailableError,
    404: NotFoundError,
    408: UnavailableError,
    413: DoesNotFitError,
    429: OverloadedError,
    502: UnavailableError,
    503: UnavailableError,
    504: UnavailableError,
}
# By X-Plimsoll-Error-Kind, for those that share their status with another.
_FINER_KINDS: Mapping[str | None, type[PlimsollError]] = {
    "does_not_fit": DoesNotFitError,
    "asleep": AsleepError,
}
_KEY_VARIABLES = ("PLIMSOLL_API_KEY", "VLLM_API_KEY")
_BUDGET = "thinking_token_budget"


class Reply(NamedTuple):
    """The JSON of a success, or why there is none."""

    value: Any = None
    failure: Failure | None = None
    ignored_thinking_budget: bool = False
    notice: str = ""

    def is_overloaded(self) -> bool:
        return self.failure is not None and self.failure.kind is OverloadedError


def readable(connections: Iterable[Connection], timeout_seconds: float) -> list[Connection]:
    by_descriptor = {connection.sock.fileno(): connection for connection in connections}
    poll = select.poll()
    for descriptor in by_descriptor:
        poll.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poll.poll(timeout_seconds * 1000)]


def _json_bytes(body: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(body, separators=(",", ":"), allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"a request may hold only JSON values: {error}") from None


def _close_all(connections: set[Connection]) -> None:
    while connections:
        connections.pop().close()


class Client:
    """Any thread may use it. A connection is its sender's until `receive` or `drop`."""

    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            host, self._port = parts.hostname, parts.port
        except (TypeError, ValueError):
            host = None
        if not host or parts.scheme not in ("http", "https") or parts.query or parts.username:
            raise InvalidInputError(f"{url!r} is not a server's URL, such as http://127.0.0.1:8000")
        self._host = host
        self.model = model
        self._is_secure = parts.scheme == "https"
        # OpenAI's clients are given the same address with /v1.
        self._prefix = parts.path.rstrip("/").removesuffix("/v1")
        self.url = f"{parts.scheme}://{parts.netloc}{self._prefix}"
        self.api_key = api_key or next(filter(None, map(os.environ.get, _KEY_VARIABLES)), None)
        self._headers = {"Content-Type": "application/json"}
        if self.api_key is not None:
            key = self.api_key
            if not (isinstance(key, str) and key.isascii() and key.isprintable()):
                raise InvalidInputError("api_key must be a string of printable ASCII characters")
            self._headers["Authorization"] = f"Bearer {key}"
        self._pid = os.getpid()
        self._lock = threading.RLock()  # a signal handler or a finalizer may call close()
        self._is_closed = False
        self._open: set[Connection] = set()
        self._idle: list[tuple[Connection, float]] = []
        # What fills the server may be replies that this very thread has yet to read.
        self.pause_by_thread: dict[int, Callable[[float], None]] = {}
        weakref.finalize(self, _close_all, self._open)

    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def check_open(self) -> None:
        if self.is_inherited():
            raise ClosedError(
                f"this connection to {self.url} belongs to the process that this one was forked "
                "from; call LLM.connect() again here"
            )
        if self._is_closed:
            raise ClosedError(f"the connection to {self.url} is closed; call LLM.connect() again")

    def call(
        self, path: str, body: Mapping[str, Any] | None = None, timeout_seconds: float | None = None
    ) -> Any:
        """GET, or POST when there is a body. It tries again while the server is full."""
        pause = self.pause_by_thread.get(threading.get_ident(), time.sleep)
        retry_seconds = FIRST_RETRY_SECONDS
        while (reply := self.receive(self.send(path, body), timeout_seconds)).is_overloaded():
            pause(retry_seconds)
            retry_seconds = min(2 * retry_seconds, LONGEST_RETRY_SECONDS)
        if reply.failure:
            raise reply.failure.kind(reply.failure.message)
        return reply.value

    def send(self, path: str, body: Mapping[str, Any] | None) -> Connection:
        data = None if body is None else _json_bytes(body)
        method = "GET" if body is None else "POST"
        if self.model is not None:
            path += f"{'&' if '?' in path else '?'}model={quote(self.model, safe='')}"
        connection = self._take_idle() or self._connect()
        try:
            # The server may refuse before it has read everything. receive() finds out why.
            with contextlib.suppress(OSError):
                connection.request(method, self._prefix + path, data, self._headers)
            return connection
        except BaseException:
            self.drop(connection)
            raise

    def receive(self, connection: Connection, timeout_seconds: float | None = None) -> Reply:
        is_reusable = False
        try:
            connection.sock.settimeout(timeout_seconds)
            with connection.getresponse() as response:
                data = response.read()
            # A full server needs the memory of the connection back.
            is_reusable = not response.will_close and response.status != 429
            warn_of_dropped_characters(int(response.getheader("X-Plimsoll-Dropped-Characters", 0)))
            ignored = response.getheader("X-Plimsoll-Ignored-Fields", "").replace(",", " ").split()
            for field in ignored:
                self._warn_of_ignored(field)
            error_kind = response.getheader("X-Plimsoll-Error-Kind")
            reply = self._interpret(response.status, error_kind, data)
            notice = response.getheader("X-Plimsoll-Notice", "")
            return reply._replace(ignored_thinking_budget=_BUDGET in ignored, notice=notice)
        except TimeoutError:
            message = f"{self.url} does not answer; if it is still loading its model, try again"
            return Reply(failure=Failure(UnavailableError, message))
        except (OSError, http.client.HTTPException) as error:
            self.check_open()
            message = (
                f"the server at {self.url} went away before it answered ({error})\n"
                "  `plimsoll ps` on its machine shows whether it still runs"
            )
            return Reply(failure=Failure(UnavailableError, message))
        finally:
            with self._lock:
                if is_reusable and not self._is_closed:
                    self._idle.append((connection, time.monotonic()))
                else:
                    self.drop(connection)

    def drop(self, connection: Connection) -> None:
        """The server cancels what it was asked on that connection."""
        self._hang_up(connection)
        self._open.discard(connection)
        connection.close()

    def drop_idle(self, keep: int = 0) -> None:
        if self.is_inherited():
            return
        with self._lock:
            while len(self._idle) > keep:
                self.drop(self._idle.pop(0)[0])

    def close(self) -> None:
        """Wakes the threads that wait for a reply. Each closes its own connection."""
        self._is_closed = True
        for connection in list(self._open):
            self._hang_up(connection)
        self.drop_idle()

    def _hang_up(self, connection: Connection) -> None:
        # Unlike closing, this works though a forked child has a copy of the socket.
        if not self.is_inherited() and (stream := connection.sock):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)

    def _take_idle(self) -> Connection | None:
        self.check_open()
        with self._lock:
            while self._idle:
                connection, since = self._idle.pop()
                is_recent = time.monotonic() - since < _LONGEST_IDLE_SECONDS
                if is_recent and not readable([connection], 0):
                    connection.sock.settimeout(None)
                    return connection
                self.drop(connection)
        return None

    def _connect(self) -> Connection:
        kind = http.client.HTTPSConnection if self._is_secure else Connection
        connection = kind(self._host, self._port, timeout=CONNECT_SECONDS)
        self._open.add(connection)
        try:
            connection.connect()
            self.check_open()
        except BaseException as error:
            self.drop(connection)
            if not isinstance(error, OSError):
                raise
            raise UnavailableError(
                f"cannot reach a server at {self.url}: {error.strerror or error}\n"
                "  start one with `plimsoll serve MODEL`; `plimsoll ps` lists those that run"
            ) from None
        # A reply can take any time, so only the kernel's probes notice a machine that is gone.
        connection.sock.settimeout(None)
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 10)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 3)
        return connection

    def _warn_of_ignored(self, field: str) -> None:
        if field != (name := field.removeprefix("chat_template_kwargs.")):
            warn(f"{name!r} has no effect: the chat template never mentions it")
        elif field != _BUDGET:
            warn(f"the server at {self.url} is of another version, and ignores {field}")

    def _interpret(self, status: int, error_kind: str | None, data: bytes) -> Reply:
        if status == 401:
            problem = "needs a key" if self.api_key is None else "does not take this key"
            message = f"the server at {self.url} {problem}; pass its key as api_key"
            return Reply(failure=Failure(InvalidInputError, message))
        try:
            value = json.loads(data) if data else None
            if status == 200:
                return Reply(value)
            message = str(value["error"]["message"])  # type: ignore[index]
        except (ValueError, LookupError, TypeError, RecursionError):
            message = f"{self.url} answered {status}, but not as a Plimsoll server: {data[:80]!r}"
            kind = OverloadedError if status == 429 else UnavailableError
            return Reply(failure=Failure(kind, message))
        error_class = _FINER_KINDS.get(error_kind) or _KINDS.get(status, PlimsollError)
        return Reply(failure=Failure(error_class, message))
