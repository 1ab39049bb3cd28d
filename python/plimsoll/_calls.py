"""Calls that have prompts still to submit, which the engine cannot know of when it sleeps."""

import contextlib
import threading
from collections.abc import Iterator

from ._backend import Backend, SleepMode
from .errors import UnavailableError

RETRY_SECONDS = 0.05  # when the room is taken by other callers, whose requests end unannounced


class Call:
    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.keeps_place = False  # it submits again once the engine is awake


class Calls:
    """Any thread may use it."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._open: set[Call] = set()
        self._latest_order = object()

    @contextlib.contextmanager
    def begin(self) -> Iterator[Call]:
        call = Call()
        self._open.add(call)
        try:
            yield call
        finally:
            self._open.discard(call)

    def before_sleep(self, mode: SleepMode, blocked_thread: int | None = None) -> Iterator[float]:
        """Yields seconds to wait, until the engine may be told to sleep."""
        order = self._latest_order = object()
        if mode == "wait":
            earlier = {call for call in self._open.copy() if call.thread != blocked_thread}
            while earlier & self._open and not self._backend.is_sleeping():
                yield RETRY_SECONDS
                if self._latest_order is not order:
                    raise UnavailableError("a later sleep() or wake_up() took over")
        for call in self._open.copy():
            call.keeps_place = mode != "abort"

    def before_wake_up(self) -> None:
        self._latest_order = object()
