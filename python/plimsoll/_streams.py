"""Requests that an event loop awaits."""

import asyncio
import contextlib
import itertools
import weakref
from collections import OrderedDict
from collections.abc import AsyncGenerator, Iterator

from ._backend import Chat, Failure, Request
from ._calls import RETRY_SECONDS, Calls
from ._collector import Collector
from ._images import retry_seconds, with_open_images
from ._local import LocalBackend
from ._prompts import Prompt, make_request
from .errors import AsleepError, InvalidInputError, OverloadedError
from .outputs import RequestOutput
from .sampling_params import RequestOutputKind, SamplingParams

# Longer prompts, and chats, are tokenized on another thread, so that the loop goes on.
_MOST_INLINE_CHARACTERS = 8192


class _Reader:
    """Tells at once that a generator was dropped. asyncio closes it only on a later turn."""

    generator: "weakref.ref[AsyncGenerator[RequestOutput, None]]"

    def has_left(self) -> bool:
        return self.generator() is None


class _Stream:
    def __init__(self, key: int, dispatcher: "_Dispatcher", reader: _Reader) -> None:
        self.reader = reader
        self.key = key
        self.dispatcher = dispatcher
        self.changed = asyncio.Event()
        self.collector: Collector | None = None  # once submitted
        self.failure: Failure | None = None
        self.is_aborted = False

    def abort(self) -> None:
        """On the stream's loop."""
        self.is_aborted = True
        self.dispatcher.session.cancel(self.key)
        self.changed.set()


class _Dispatcher:
    """One loop's streams. The loop watches a descriptor that the step thread writes to."""

    def __init__(self, backend: LocalBackend, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.session = backend.open_session()
        self.streams: dict[int, _Stream] = {}
        # Under overload, only the oldest request keeps asking.
        self._line: OrderedDict[int, _Stream] = OrderedDict()
        self._has_room = asyncio.Event()
        loop.add_reader(self.session.fileno(), self._hand_out)

    def close(self) -> None:
        self.loop.remove_reader(self.session.fileno())
        self.session.close()

    @contextlib.contextmanager
    def in_line(self, stream: _Stream) -> Iterator[None]:
        self._line[stream.key] = stream
        try:
            yield
        finally:
            del self._line[stream.key]
            if self._line:
                next(iter(self._line.values())).changed.set()

    async def wait_for_turn(self, stream: _Stream) -> None:
        """An abort ends the wait too."""
        while not stream.is_aborted and next(iter(self._line)) != stream.key:
            stream.changed.clear()
            await stream.changed.wait()

    async def wait_for_room(self, most_seconds: float) -> None:
        self._has_room.clear()
        timer = self.loop.call_later(most_seconds, self._has_room.set)
        try:
            await self._has_room.wait()
        finally:
            timer.cancel()

    def _hand_out(self) -> None:
        for update in self.session.take(0):
            stream = self.streams[update.key]
            stream.failure = update.failure
            if stream.collector and not update.failure:
                stream.collector.add(update)
            stream.changed.set()
            if update.finished:
                self._has_room.set()


class Streams:
    """All of an AsyncLLM's requests, on whichever loops."""

    def __init__(self, backend: LocalBackend) -> None:
        self.calls = Calls(backend)
        self._backend = backend
        self._max_model_len: int = backend.plan()["max_model_len"]
        self._keys = itertools.count()
        self._dispatchers: dict[asyncio.AbstractEventLoop, _Dispatcher] = {}
        self._by_request_id: dict[str, _Stream] = {}

    def request_ids(self) -> list[str]:
        return list(self._by_request_id)

    def abort(self, request_id: str) -> None:
        if (stream := self._by_request_id.get(request_id)) is None:
            return
        if stream.dispatcher.loop is asyncio.get_running_loop():
            stream.abort()
        else:
            with contextlib.suppress(RuntimeError):  # that loop is closed
                stream.dispatcher.loop.call_soon_threadsafe(stream.abort)

    def run(
        self, request_id: str, prompt: Prompt | Chat, params: SamplingParams
    ) -> AsyncGenerator[RequestOutput, None]:
        reader = _Reader()
        generator = self._run(request_id, prompt, params, reader)
        reader.generator = weakref.ref(generator)
        return generator

    async def _run(
        self, request_id: str, prompt: Prompt | Chat, params: SamplingParams, reader: _Reader
    ) -> AsyncGenerator[RequestOutput, None]:
        stream = self._open(request_id, reader)
        kind = params.output_kind
        try:
            collector = await self._admit(stream, request_id, prompt, params)
            while True:
                await stream.changed.wait()
                stream.changed.clear()
                if stream.is_aborted:
                    collector.abort()
                elif stream.failure:
                    raise stream.failure.kind(stream.failure.message)
                if collector.finished:
                    break
                if kind is not RequestOutputKind.FINAL_ONLY and collector.has_news():
                    yield _output(collector, kind)
        finally:
            self._close(request_id, stream)
        # Callers often stop at the last output, so nothing is left to clean up after it.
        yield _output(collector, kind)

    def _open(self, request_id: str, reader: _Reader) -> _Stream:
        if earlier := self._by_request_id.get(request_id):
            if not (earlier.is_aborted or earlier.reader.has_left()):
                raise InvalidInputError(f"request_id {request_id!r} is in use; give each its own")
            self.abort(request_id)
        loop = asyncio.get_running_loop()
        if loop not in self._dispatchers:
            self._dispatchers[loop] = _Dispatcher(self._backend, loop)
        stream = _Stream(next(self._keys), self._dispatchers[loop], reader)
        self._by_request_id[request_id] = stream.dispatcher.streams[stream.key] = stream
        return stream

    def _close(self, request_id: str, stream: _Stream) -> None:
        dispatcher = stream.dispatcher
        dispatcher.session.cancel(stream.key)
        del dispatcher.streams[stream.key]
        if self._by_request_id.get(request_id) is stream:
            del self._by_request_id[request_id]
        if not dispatcher.streams:
            self._dispatchers.pop(dispatcher.loop).close()

    async def _admit(
        self, stream: _Stream, request_id: str, prompt: Prompt | Chat, params: SamplingParams
    ) -> Collector:
        dispatcher = stream.dispatcher
        prepared = None
        with self.calls.begin() as call, dispatcher.in_line(stream):
            await dispatcher.wait_for_turn(stream)
            for refusals in itertools.takewhile(lambda _: not stream.is_aborted, itertools.count()):
                try:
                    prepared = prepared or await self._prepare(prompt, params)
                    await self._submit(stream, prepared[1])
                    break
                except OverloadedError:
                    pass
                except AsleepError:
                    if not call.keeps_place:
                        raise
                await dispatcher.wait_for_room(
                    retry_seconds(prepared[1], refusals) if prepared else RETRY_SECONDS
                )
        # One that was aborted in line has not been tokenized.
        given = prompt if isinstance(prompt, Prompt) else Prompt(None)
        text, request = prepared or (given.text, Request(given.token_ids or [], params, True, ""))
        stream.collector = Collector(request_id, text, request)
        return stream.collector

    async def _prepare(
        self, prompt: Prompt | Chat, params: SamplingParams
    ) -> tuple[str | None, Request]:
        arguments = self._backend, prompt, params, self._max_model_len
        if isinstance(prompt, Prompt) and len(prompt.text or "") <= _MOST_INLINE_CHARACTERS:
            return make_request(*arguments)
        return await asyncio.to_thread(make_request, *arguments)

    async def _submit(self, stream: _Stream, request: Request) -> None:
        if request.images and not stream.is_aborted:
            request = await asyncio.to_thread(with_open_images, self._backend, request)
        if not stream.is_aborted:
            stream.dispatcher.session.submit(stream.key, request)


def _output(collector: Collector, kind: RequestOutputKind) -> RequestOutput:
    return collector.delta() if kind is RequestOutputKind.DELTA else collector.everything()
