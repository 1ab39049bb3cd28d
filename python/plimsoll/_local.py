"""The backend whose engine runs in this process."""

import json
import os
import select
import weakref
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _engine_errors
from ._backend import Chat, ChoiceUpdate, EncodedChat, Failure, Request, SleepMode, Update
from ._keywords import warn, warn_of_dropped_characters, warn_of_idle_thinking_budget
from ._lifetime import end_thread_if_exiting
from ._loader import load_native
from ._ray_share import assigned_resources, share_of
from .errors import ClosedError, DoesNotFitError, InvalidInputError, PlimsollError
from .outputs import Logprob
from .sampling_params import SamplingParams

if TYPE_CHECKING:
    from . import _native
else:
    _native = load_native()

__version__ = _native.version

_SIGNAL_CHECK_SECONDS = 0.05
_SMALLEST_WINDOW = 256
_CLOSED = Failure(ClosedError, "this engine was closed before the request finished")


def wait_for(pending: "_native.Pending") -> None:
    while not pending.wait(_SIGNAL_CHECK_SECONDS):
        pass


def _chat_json(chat: Chat) -> str:
    try:
        return json.dumps(chat._replace(template=None, images=())._asdict(), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(
            f"messages, tools and template variables may hold only JSON values: {error}"
        ) from None


def _tokenizer_config(folder: str, template_source: str | None) -> dict[str, Any]:
    config: dict[str, Any] = {"name_or_path": folder}
    if Path(folder).is_file():  # a GGUF model
        config.update(json.loads(_native.gguf_tokenizer_config(folder)))
    for file in (
        Path(folder, "special_tokens_map.json"),
        Path(folder, "tokenizer_config.json"),
    ):
        if file.exists():
            config.update(json.loads(file.read_bytes()))
    return config | {"chat_template": _chat_template(folder, template_source)}


def _chat_template(folder: str, template_source: str | None) -> str | dict[str, str] | None:
    """Several come as a dict by name, as in `transformers`."""
    if template_source is not None:
        return template_source
    texts = _native.named_chat_templates(folder)
    return texts.get("default") if texts.keys() <= {"default"} else texts


class _Templates:
    """Parsed chat templates of one model. Only the latest is kept."""

    def __init__(self, folder: str, default_variables: str | None = None) -> None:
        self._folder = folder
        self._default_variables = default_variables
        self._latest: tuple[str | None, _native.ChatTemplate] | None = None

    def get(self, source: str | None) -> "_native.ChatTemplate | None":
        latest = self._latest
        if latest and latest[0] == source:
            return latest[1]
        if template := _native.ChatTemplate.load(self._folder, source, self._default_variables):
            self._latest = source, template
        return template


class LocalVocabulary:
    """Read from the model's folder, so it owes nothing to an engine."""

    def __init__(self, folder: str, template_source: str | None) -> None:
        self._folder = folder
        self._template_source = template_source
        self._tokenizer = _native.Tokenizer.load(f"{folder}/tokenizer.json")
        self._templates = _Templates(folder)
        self._template = self._templates.get(template_source)
        self._config = _tokenizer_config(folder, template_source)

    def __reduce__(self) -> tuple[Any, ...]:
        return LocalVocabulary, (self._folder, self._template_source)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens)

    def encode_chat(self, chat: Chat) -> EncodedChat:
        template = self._template if chat.template is None else self._templates.get(chat.template)
        if template is None:
            raise InvalidInputError("this model has no chat template; give one with chat_template")
        text = template.render(_chat_json(chat))
        return EncodedChat(text, self.encode(text, chat.add_special_tokens))

    def decode(self, token_ids: list[int], skip_special_tokens: bool) -> str:
        return self._tokenizer.decode(token_ids, skip_special_tokens)

    def token_spelling(self, token_id: int) -> str | None:
        return self._tokenizer.token_spelling(token_id) or None

    def find_token(self, spelling: str) -> int | None:
        return self._tokenizer.find_token(spelling)

    def size(self) -> int:
        return self._tokenizer.size()

    def special_token_ids(self) -> list[int]:
        return list(filter(self._tokenizer.is_special, range(self.size())))

    def config(self) -> Mapping[str, Any]:
        return self._config


class LocalSession:
    def __init__(self, engine: "_native.Engine", reasoning_parser: str | None) -> None:
        self._engine = engine
        self._reasoning_parser = reasoning_parser
        self._channel = _native.Channel()
        self._poller = select.poll()
        self._poller.register(self._channel, select.POLLIN)
        self._scored_prompts: dict[int, list[int]] = {}
        self._image_prompts: dict[int, tuple[list[int], str]] = {}  # until the first update
        self._token_texts: dict[int, str] = {}

    def fileno(self) -> int:
        """Readable when take() has news."""
        return self._channel.fileno()

    def submit(self, key: int, request: Request) -> None:
        bound = self._channel.submit(self._engine, key, request, self._reasoning_format(request))
        if bound:
            self._image_prompts[key] = bound
        if request.params.prompt_logprobs is not None:
            self._scored_prompts[key] = bound[0] if bound else request.token_ids

    def take(self, timeout_seconds: float) -> list[Update]:
        if timeout_seconds > 0:
            self._poller.poll(timeout_seconds * 1000)
        return [self._update(news) for news in self._channel.take()]

    def cancel(self, key: int) -> None:
        self._channel.cancel(key)
        self._scored_prompts.pop(key, None)
        self._image_prompts.pop(key, None)

    def close(self) -> None:
        self._channel.close()

    def _reasoning_format(self, request: Request) -> str:
        has_budget = request.params.thinking_token_budget is not None
        if request.params.structured_outputs is None and not has_budget:
            return "none"
        name = self._reasoning_parser or self._engine.reasoning_format(request.chat_template)
        if has_budget and name == "none":
            warn_of_idle_thinking_budget()
        return name

    def _update(self, news: "_native.News") -> Update:
        key, choices, finished, prompt_scores, cached_tokens, error = news
        if error:
            self.cancel(key)
            failure = _CLOSED if self._engine.is_closed() else _engine_errors.failure(*error)
            return Update(key, [], True, failure=failure)
        try:
            prompt_logprobs: list[dict[int, Logprob] | None] | None = None
            if prompt_scores is not None:
                prompt = self._scored_prompts.pop(key)
                prompt_logprobs = [None, *self._logprobs(prompt[1:], prompt_scores)]
            updates = [self._choice(choice) for choice in choices]
        except ClosedError:
            self.cancel(key)
            return Update(key, [], True, failure=_CLOSED)
        token_ids, scaling = self._image_prompts.pop(key, (None, ""))
        return Update(
            key, updates, finished, prompt_logprobs, cached_tokens, None, token_ids, scaling
        )

    def _choice(self, choice: "_native.Choice") -> ChoiceUpdate:
        index, tokens, text, scores, finish_reason, stop_reason = choice
        logprobs = self._logprobs(tokens, scores) if scores else None
        return ChoiceUpdate(index, tokens, text, logprobs, finish_reason, stop_reason)

    def _logprobs(self, tokens: list[int], scores: "_native.Logprobs") -> list[dict[int, Logprob]]:
        positions = []
        for token, (logprob, rank, top) in zip(tokens, scores, strict=True):
            position = {token: Logprob(logprob, rank, self._token_text(token))}
            for top_rank, (other, other_logprob) in enumerate(top, start=1):
                position[other] = Logprob(other_logprob, top_rank, self._token_text(other))
            positions.append(position)
        return positions

    def _token_text(self, token: int) -> str:
        if token not in self._token_texts:
            self._token_texts[token] = self._engine.token_text(token)
        return self._token_texts[token]


class LocalBackend:
    def __init__(self, settings: "_native.Settings") -> None:
        resources = assigned_resources()
        share = share_of(resources or {}, settings)
        for note in share.notes:
            _native.log_info(note)
        self._settings = settings | share.limits
        self._engine = _native.Engine(self._settings)
        weakref.finalize(self, self._engine.close)  # also at exit, should it still be loading
        try:
            wait_for(self._engine.loading())
            self._folder = str(Path(self._engine.model_folder()).absolute())
            self._templates = _Templates(self._folder, settings["default_chat_template_kwargs"])
            for compromise in self.plan()["compromises"]:
                warn(_engine_errors.with_keywords(compromise))
            if resources is not None:
                self._settle_in_ray_worker(resources)
        except BaseException as error:
            if isinstance(error, DoesNotFitError):
                error.args = ("\n  ".join([str(error), *share.notes]),)
            was_ended = isinstance(error, PlimsollError) and self._engine.is_closed()
            self.close()
            if was_ended:
                end_thread_if_exiting()
            raise

    def _settle_in_ray_worker(self, resources: Mapping[str, float]) -> None:
        if not resources.get("GPU") and any("gpu" in pool["id"] for pool in self.memory()["pools"]):
            warn(
                "the engine is on a GPU that Ray did not give this worker, and may give to others; "
                'set num_gpus, or device="cpu"'
            )
        # Only here is the host's allocator touched: Ray unpickles pictures on many threads, and
        # malloc would keep their room in the arena of each.
        is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
        if self.plan().get("max_image_tokens") and not is_tuned:
            _native.configure_heap()

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        token_ids, dropped = self._engine.encode(text, add_special_tokens)
        warn_of_dropped_characters(dropped)
        return token_ids

    def encode_chat(self, chat: Chat) -> EncodedChat:
        replacement = None if chat.template is None else self._templates.get(chat.template)
        is_trusting = self._settings["trust_special_tokens"]
        text, token_ids, dropped = self._engine.encode_chat(
            _chat_json(chat), replacement, is_trusting, chat.add_special_tokens
        )
        warn_of_dropped_characters(dropped)
        return EncodedChat(text, token_ids)

    def window(self) -> int:
        running: int = self.plan()["max_num_seqs"]
        return max(2 * running, _SMALLEST_WINDOW)

    def is_remote(self) -> bool:
        return False

    def check_images(self, count: int) -> None:
        self._engine.check_images(count)

    def open_image(
        self, read: Callable[[], bytes | str], least_bytes: int, earlier_bytes: int
    ) -> "_native.OpenImage":
        return self._engine.open_image(read, least_bytes, earlier_bytes)

    def open_session(self) -> LocalSession:
        return LocalSession(self._engine, self._settings.get("reasoning_parser"))

    def open_vocabulary(self) -> LocalVocabulary:
        return LocalVocabulary(self._folder, self._settings["chat_template"])

    def chat_template(self) -> object:
        return self._chat_template

    @cached_property
    def _chat_template(self) -> object:
        return _chat_template(self._folder, self._settings["chat_template"])

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams(**json.loads(self._engine.model_info_json())["default_sampling"])

    def start_sleep(self, level: int, mode: SleepMode) -> "_native.Pending":
        begin = self._engine.pause if level == 0 else self._engine.sleep
        return begin(_native.Unfinished[mode])

    def start_wake_up(self) -> "_native.Pending":
        return self._engine.wake_up()

    def start_prefix_cache_reset(self) -> "_native.Pending":
        return self._engine.reset_prefix_cache()

    def sleep(self, level: int, mode: SleepMode) -> None:
        wait_for(self.start_sleep(level, mode))

    def wake_up(self) -> None:
        wait_for(self.start_wake_up())

    def reset_prefix_cache(self) -> None:
        wait_for(self.start_prefix_cache_reset())

    def reset_mm_cache(self) -> None:
        self._engine.reset_mm_cache()

    def state(self) -> str:
        return self._engine.state()

    def is_sleeping(self) -> bool:
        return self.state() in ("asleep", "paused")

    def health_problem(self) -> str | None:
        return self._engine.health_problem()

    def plan(self) -> dict[str, Any]:
        return dict(json.loads(self._engine.model_info_json())["plan"])

    def memory(self) -> dict[str, Any]:
        return dict(json.loads(self._engine.memory_json()))

    def is_closed(self) -> bool:
        return self._engine.is_closed()

    def close(self) -> None:
        self._engine.close()
