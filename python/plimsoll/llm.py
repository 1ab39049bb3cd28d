"""Offline generation."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from . import _prompts
from ._backend import Backend, Chat, SleepMode
from ._batch import run_batch
from ._calls import Calls
from ._keywords import refuse_if_set, refuse_unknown, warn
from ._lifetime import leaves_no_reference
from ._local import LocalBackend
from ._owner import Owner
from ._sleep import check_sleep, check_tags
from ._template_inputs import warn_of_unread_inputs
from .engine.arg_utils import EngineArgs
from .errors import AsleepError, UnsupportedError
from .inputs import PromptType
from .outputs import RequestOutput
from .sampling_params import SamplingParams

__all__ = ["LLM"]

Conversation = Sequence[Mapping[str, Any]]


class LLM(Owner[Backend]):
    """A model, loaded in this process. Any thread may call it.

    `model` is a hub id or a path, and `settings` are those of EngineArgs. All memory is back as
    soon as the last reference is dropped, `close()` returns, or a `with` block ends.
    """

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        self._adopt(LocalBackend(EngineArgs(model, **settings)._settings()))

    @classmethod
    def connect(
        cls,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        model: str | None = None,
    ) -> "LLM":
        """The same interface over a running server, which closing leaves running.

        `api_key` defaults to $PLIMSOLL_API_KEY, then $VLLM_API_KEY. `model` names one of several.
        """
        from ._remote import RemoteBackend

        llm = cls.__new__(cls)
        llm._adopt(RemoteBackend(url, api_key, model))
        return llm

    def _adopt(self, backend: Backend) -> None:
        super()._adopt(backend)
        self._request_ids = itertools.count()
        self._calls = Calls(backend)
        self._has_paused = False

    @leaves_no_reference
    def generate(
        self,
        prompts: PromptType | Iterable[PromptType],
        sampling_params: SamplingParams | Iterable[SamplingParams] | None = None,
        *,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: None = None,
        priority: Sequence[int] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        **unknown: None,
    ) -> list[RequestOutput]:
        """Continues each prompt, with no chat template. The outputs are in the prompts' order."""
        refuse_unknown(LLM.generate, unknown)
        refuse_if_set(lora_request=lora_request)
        if priority is not None and any(priority):
            warn("priority has no effect: requests run in the order of their arrival")
        adds = _prompts.adds_special_tokens(tokenization_kwargs, default=True)
        read = partial(
            _prompts.read_prompt, add_special_tokens=adds, image_options=mm_processor_kwargs
        )
        self._refuse_if_paused()
        inputs = _prompts.each_prompt(prompts)
        with self._calls.begin() as call:
            return run_batch(
                self._backend, call, inputs, read, sampling_params, use_tqdm, self._request_ids
            )

    @leaves_no_reference
    def chat(
        self,
        messages: Conversation | Iterable[Conversation],
        sampling_params: SamplingParams | Iterable[SamplingParams] | None = None,
        use_tqdm: bool | Callable[..., Any] = True,
        lora_request: None = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        mm_processor_kwargs: Mapping[str, Any] | None = None,
        **unknown: None,
    ) -> list[RequestOutput]:
        """Answers one conversation, or each of several."""
        refuse_unknown(LLM.chat, unknown)
        refuse_if_set(lora_request=lora_request)
        if chat_template_content_format not in ("auto", "string"):
            refuse_if_set(chat_template_content_format=chat_template_content_format)
        settings = Chat(
            (),
            bool(add_generation_prompt),
            bool(continue_final_message),
            tools,
            chat_template_kwargs,
            _prompts.read_template(chat_template),
            _prompts.adds_special_tokens(tokenization_kwargs, default=False),
        )
        if tools or chat_template_kwargs:
            template = settings.template or self._backend.chat_template()
            warn_of_unread_inputs(settings, template, LLM.chat)
        read = partial(
            _prompts.read_conversation, settings=settings, image_options=mm_processor_kwargs
        )
        self._refuse_if_paused()
        inputs = _prompts.each_conversation(messages)
        with self._calls.begin() as call:
            return run_batch(
                self._backend, call, inputs, read, sampling_params, use_tqdm, self._request_ids
            )

    @leaves_no_reference
    def _refuse_if_paused(self) -> None:
        """The call would wait for a wake_up() that its own thread was to make."""
        if self._has_paused and self._backend.is_sleeping():
            raise AsleepError("the engine is paused by sleep(level=0); call wake_up() first")

    @leaves_no_reference
    def sleep(self, level: int = 1, mode: SleepMode = "abort") -> None:
        """Gives back everything on the device until wake_up(). Level 0 only pauses.

        Unfinished requests end ("abort"), finish first ("wait"), or go on afterwards ("keep").
        """
        check_sleep(level, mode)
        for seconds in self._calls.before_sleep(mode, threading.get_ident()):
            time.sleep(seconds)
        self._has_paused = level == 0
        self._backend.sleep(level, mode)

    @leaves_no_reference
    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        check_tags(tags)
        self._calls.before_wake_up()
        self._backend.wake_up()
        self._has_paused = False

    @leaves_no_reference
    def is_sleeping(self) -> bool:
        return self._backend.is_sleeping()

    @leaves_no_reference
    def reset_prefix_cache(
        self, reset_running_requests: bool = False, reset_connector: bool = False
    ) -> bool:
        """No later request reuses what earlier ones computed. Always True.

        Running requests never stand in its way, so vLLM's two switches are not needed.
        """
        self._backend.reset_prefix_cache()
        return True

    @leaves_no_reference
    def reset_mm_cache(self) -> None:
        """Drops the images that are kept by id."""
        self._backend.reset_mm_cache()

    @leaves_no_reference
    def get_metrics(self) -> NoReturn:
        raise UnsupportedError(
            'get_metrics() is not supported; get_memory()["engine"] has the counts'
        )

    @leaves_no_reference
    def _refuse_llm_engine(self) -> NoReturn:
        # Without a name, Python would store the LLM in the error.
        raise AttributeError(
            "an LLM has no llm_engine. If this line is there to free memory, delete it: "
            "llm.close() or `del llm` frees everything. get_plan() has the settings",
            name="llm_engine",
        )

    llm_engine = property(_refuse_llm_engine, None, _refuse_llm_engine)
