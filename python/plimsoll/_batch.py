"""Running any number of prompts through a bounded window."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import closing
from typing import Any, TypeAlias

from ._backend import Backend, Chat, Session, Update
from ._calls import RETRY_SECONDS, Call
from ._collector import Collector
from ._images import retry_seconds, with_open_images
from ._progress import Progress
from ._prompts import Prompt, checked_params, make_request
from .errors import AsleepError, DoesNotFitError, InvalidInputError, OverloadedError
from .outputs import RequestOutput
from .sampling_params import SamplingParams

_WAIT_SECONDS = 0.1

_Item: TypeAlias = tuple[int, Any, SamplingParams]
_Reader: TypeAlias = Callable[[Any], Prompt | Chat]


def _pair_up(inputs: Iterable[Any], params: Any) -> Iterator[_Item]:
    if isinstance(params, dict) or not isinstance(params, Iterable):
        yield from zip(itertools.count(), inputs, itertools.repeat(checked_params(params)))
        return
    missing = object()
    for index, (one, its_params) in enumerate(
        itertools.zip_longest(inputs, params, fillvalue=missing)
    ):
        if one is missing or its_params is missing:
            more = (
                "sampling_params than prompts" if one is missing else "prompts than sampling_params"
            )
            raise InvalidInputError(f"there are more {more}; give one in all, or one for each")
        yield index, one, checked_params(its_params)


def _name_prompt(error: Exception, index: int) -> None:
    error.args = (f"prompts[{index}]: {error}",)


class _Batch:
    def __init__(
        self,
        backend: Backend,
        call: Call,
        items: Iterator[_Item],
        read: _Reader,
        request_ids: Iterator[int],
    ) -> None:
        self._call = call
        self._met_sleep = False
        self._backend = backend
        self._items = items
        self._read = read
        self._request_ids = request_ids
        self._window = backend.window()
        self._max_model_len: int = backend.plan()["max_model_len"]
        self._has_items = True
        self._unsent: deque[tuple[int, Collector]] = deque()
        self._in_flight: dict[int, Collector] = {}
        self._sequences_in_flight = 0
        self._retry_at = 0.0
        self._refusals = 0  # in a row
        self._outputs: list[Any] = []

    def run(self, session: Session, progress: Progress) -> list[RequestOutput]:
        while self._has_items or self._unsent or self._in_flight:
            self._fill_window(session)
            progress.advance(0, 0)
            if not (self._has_items or self._unsent or self._in_flight):
                break
            for update in session.take(RETRY_SECONDS if self._retry_at else _WAIT_SECONDS):
                self._absorb(update, progress)
        return self._outputs

    def _fill_window(self, session: Session) -> None:
        if time.monotonic() < self._retry_at:
            return
        if self._met_sleep and self._call.keeps_place and self._backend.is_sleeping():
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return
        self._retry_at, self._met_sleep = 0, False
        while self._sequences_in_flight < self._window:
            try:
                if not self._unsent and not self._prepare_next():
                    return
                index, collector = self._unsent[0]
                self._submit(session, index, collector)
            except OverloadedError:
                self._pause_after_refusal()
                return
            except AsleepError:
                if not self._call.keeps_place:
                    raise
                self._met_sleep = True
                return
            self._unsent.popleft()
            self._refusals = 0

    def _pause_after_refusal(self) -> None:
        seconds = RETRY_SECONDS
        if self._unsent:
            seconds = retry_seconds(self._unsent[0][1].request, self._refusals)
        self._retry_at = time.monotonic() + seconds
        self._refusals += 1

    def _prepare_next(self) -> bool:
        # Not sooner: a generator may reuse the last prompt's image once it is asked for the next.
        item = next(self._items, None)
        if item is None:
            self._has_items = False
            return False
        index, source, params = item
        try:
            text, request = make_request(
                self._backend, self._read(source), params, self._max_model_len
            )
        except (InvalidInputError, DoesNotFitError) as error:
            _name_prompt(error, index)
            raise
        self._unsent.append((index, Collector(str(next(self._request_ids)), text, request)))
        self._outputs.append(None)
        return True

    def _submit(self, session: Session, index: int, collector: Collector) -> None:
        try:
            request = with_open_images(self._backend, collector.request)
            session.submit(index, request)
        except (InvalidInputError, DoesNotFitError) as error:
            _name_prompt(error, index)
            raise
        collector.request = request  # should it be sent again, its sources may have changed
        self._in_flight[index] = collector
        self._sequences_in_flight += collector.request.params.n

    def _absorb(self, update: Update, progress: Progress) -> None:
        index = update.key
        collector = self._in_flight[index]
        if update.finished:
            del self._in_flight[index]
            self._sequences_in_flight -= collector.request.params.n
        if update.failure is None:
            collector.add(update)
            progress.advance(update.finished, sum(len(news.token_ids) for news in update.choices))
            if update.finished:
                self._outputs[index] = collector.everything()
                self._retry_at = 0
        elif update.failure.kind is OverloadedError:
            self._unsent.append((index, self._afresh(collector)))
            self._retry_at = time.monotonic() + RETRY_SECONDS
        elif update.failure.kind is AsleepError and self._call.keeps_place:
            self._unsent.append((index, collector))
            self._met_sleep = True
        else:
            raise update.failure.kind(f"prompts[{index}]: {update.failure.message}")

    def _afresh(self, collector: Collector) -> Collector:
        request = collector.request
        if collector.has_news() and request.params.max_tokens is None:
            # Its reply ran out of room. With a stated length, the room is set aside first.
            request = request._replace(params=request.params._checked_copy())
            request.params.max_tokens = self._max_model_len - len(collector.prompt_token_ids)
        return Collector(collector.request_id, collector.prompt, request)


def _check_ahead(items: Iterator[_Item], read: _Reader) -> None:
    """A malformed last prompt should not cost the work done on all the others."""
    for index, source, _ in items:
        try:
            read(source)
        except InvalidInputError as error:
            _name_prompt(error, index)
            raise


def run_batch(
    backend: Backend,
    call: Call,
    inputs: Iterable[Any],
    read: _Reader,
    params: SamplingParams | Iterable[SamplingParams] | None,
    use_tqdm: bool | Callable[..., Any],
    request_ids: Iterator[int],
) -> list[RequestOutput]:
    """The outputs, in the order of the inputs. Any failure cancels the rest."""
    if params is None:
        params = backend.default_sampling_params()
    if isinstance(inputs, Sequence) and not isinstance(params, Iterator):
        _check_ahead(_pair_up(inputs, params), read)
    batch = _Batch(backend, call, _pair_up(inputs, params), read, request_ids)
    progress = Progress(use_tqdm, len(inputs) if isinstance(inputs, Sized) else None)
    is_complete = False
    try:
        with closing(backend.open_session()) as session:
            outputs = batch.run(session, progress)
        is_complete = True
        return outputs
    finally:
        progress.close(is_complete)
