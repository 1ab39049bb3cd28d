"""Streaming generation for asyncio."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from . import _prompts
from ._backend import Chat, SleepMode
from ._keywords import refuse_if_set, refuse_unknown, warn
from ._lifetime import leaves_no_reference
from ._local import LocalBackend
from ._owner import Owner
from ._sleep import check_sleep, check_tags
from ._streams import Streams
from ._template_inputs import warn_of_unread_inputs
from .engine.arg_utils import EngineArgs
from .errors import UnavailableError
from .inputs import PromptType
from .outputs import RequestOutput
from .sampling_params import SamplingParams

if TYPE_CHECKING:
    from ._native import Pending

__all__ = ["AsyncLLM", "AsyncLLMEngine"]

_T = TypeVar("_T")
_Later: TypeAlias = Coroutine[Any, Any, _T]
_WAIT_SECONDS = 0.5  # how long a cancelled wait keeps its thread


async def _finish(start: Callable[[], "Pending"]) -> None:
    pending = start()
    while not await asyncio.to_thread(pending.wait, _WAIT_SECONDS):
        pass


async def _call(function: Callable[[], _T]) -> _T:
    return function()


async def _abort(streams: Streams, request_ids: Iterable[str]) -> None:
    for request_id in request_ids:
        streams.abort(request_id)


async def _sleep(backend: LocalBackend, streams: Streams, level: int, mode: SleepMode) -> None:
    if mode == "abort":
        await _abort(streams, streams.request_ids())
    for seconds in streams.calls.before_sleep(mode):
        await asyncio.sleep(seconds)
    await _finish(partial(backend.start_sleep, level, mode))


async def _pause(backend: LocalBackend, streams: Streams, mode: SleepMode, clears: bool) -> None:
    await _sleep(backend, streams, 0, mode)
    if clears:
        await _reset_prefix_cache(backend)


async def _wake_up(backend: LocalBackend, streams: Streams) -> None:
    streams.calls.before_wake_up()
    await _finish(backend.start_wake_up)


async def _reset_prefix_cache(backend: LocalBackend) -> bool:
    await _finish(backend.start_prefix_cache_reset)
    return True


def _check_health(backend: LocalBackend) -> None:
    if problem := backend.health_problem():
        raise UnavailableError(problem)


# Methods return coroutines that lack `self`: a suspended or failed one would hold the memory.
class AsyncLLM(Owner[LocalBackend]):
    """A model, loaded in this process before the constructor returns. It ends as an LLM does."""

    def __init__(self, model: str | os.PathLike[str] | EngineArgs, **settings: Any) -> None:
        if not isinstance(model, EngineArgs):
            model = EngineArgs(model, **settings)
        elif settings:
            raise TypeError("give settings either in the EngineArgs or as keywords, not both")
        self._adopt(LocalBackend(model._settings()))
        self._streams = Streams(self._backend)

    @classmethod
    def from_engine_args(
        cls, engine_args: EngineArgs, start_engine_loop: bool = True, usage_context: object = None
    ) -> "AsyncLLM":
        return cls(engine_args)

    async def __aenter__(self) -> "AsyncLLM":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await asyncio.to_thread(self._backend.close)

    def shutdown(self, timeout: float | None = None) -> None:
        """As close(), which ends any ranks by itself, so `timeout` is not needed."""
        self.close()

    @property
    def is_running(self) -> bool:
        return not self.errored

    @property
    def errored(self) -> bool:
        return self._backend.is_closed() or self._backend.state() == "failed"

    @leaves_no_reference
    def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        *,
        lora_request: None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        trace_headers: Mapping[str, str] | None = None,
        priority: int = 0,
        **unknown: None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Outputs of one prompt. Cancelling the task or closing the generator aborts it."""
        refuse_unknown(AsyncLLM.generate, unknown)
        refuse_if_set(lora_request=lora_request)
        if priority:
            warn("priority has no effect: requests run in the order of their arrival")
        if trace_headers:
            warn("trace_headers has no effect: Plimsoll sends no traces")
        adds = _prompts.adds_special_tokens(tokenization_kwargs, default=True)
        return self._streams.run(
            request_id, _prompts.read_prompt(prompt, adds), _prompts.checked_params(sampling_params)
        )

    @leaves_no_reference
    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        sampling_params: SamplingParams,
        request_id: str,
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        **unknown: None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """As generate(), for one conversation of LLM.chat."""
        refuse_unknown(AsyncLLM.chat, unknown)
        settings = Chat(
            (),
            bool(add_generation_prompt),
            bool(continue_final_message),
            tools,
            chat_template_kwargs,
        )
        if tools or chat_template_kwargs:
            warn_of_unread_inputs(settings, self._backend.chat_template(), AsyncLLM.chat)
        chat = _prompts.read_conversation(messages, settings, mm_processor_kwargs)
        return self._streams.run(request_id, chat, _prompts.checked_params(sampling_params))

    def abort(self, request_id: str | Iterable[str]) -> _Later[None]:
        """Each request ends with an output whose finish_reason is "abort"."""
        return _abort(self._streams, [request_id] if isinstance(request_id, str) else request_id)

    def check_health(self) -> _Later[None]:
        return _call(partial(_check_health, self._backend))

    @leaves_no_reference
    def sleep(self, level: int = 1, mode: SleepMode = "abort") -> _Later[None]:
        """As LLM.sleep."""
        check_sleep(level, mode)
        return _sleep(self._backend, self._streams, level, mode)

    @leaves_no_reference
    def wake_up(self, tags: Sequence[str] | None = None) -> _Later[None]:
        check_tags(tags)
        return _wake_up(self._backend, self._streams)

    def is_sleeping(self) -> _Later[bool]:
        return _call(self._backend.is_sleeping)

    def is_paused(self) -> _Later[bool]:
        """True while asleep, too."""
        return self.is_sleeping()

    def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> _Later[bool]:
        """As LLM.reset_prefix_cache."""
        return _reset_prefix_cache(self._backend)

    def reset_mm_cache(self) -> _Later[None]:
        """As LLM.reset_mm_cache."""
        return _call(self._backend.reset_mm_cache)

    @leaves_no_reference
    def pause_generation(
        self,
        *,
        mode: SleepMode = "abort",
        wait_for_inflight_requests: bool | None = None,
        clear_cache: bool = True,
    ) -> _Later[None]:
        """Stops stepping and keeps the memory. New requests wait for resume_generation()."""
        check_sleep(0, mode)
        mode = "wait" if wait_for_inflight_requests else mode
        return _pause(self._backend, self._streams, mode, clear_cache)

    def resume_generation(self) -> _Later[None]:
        return self.wake_up()


AsyncLLMEngine = AsyncLLM
