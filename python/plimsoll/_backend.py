"""What `LLM` needs of an engine, whether in this process or behind a server.

Failures are the classes of `plimsoll.errors`. Every wait releases the GIL and obeys Ctrl+C. Nothing
here refers to the `LLM`, which closes its backend when it is dropped.
"""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, Literal, NamedTuple, Protocol

from .errors import PlimsollError
from .outputs import Logprob
from .sampling_params import SamplingParams

SleepMode = Literal["abort", "wait", "keep"]


class Image(NamedTuple):
    source: Any  # as the caller gave it, or in a Request from Backend.open_image(); None: by its id
    id: str
    options_json: str  # mm_processor_kwargs
    is_open: bool = False  # its source comes from Backend.open_image()


class Request(NamedTuple):
    token_ids: list[int]
    params: SamplingParams  # checked; output_kind and detokenize are not the backend's business
    continues_text: bool  # the reply runs on from the prompt, so a leading space is kept
    cache_salt: str
    is_chat: bool = False
    chat_template: str | None = None  # if it is not the model's
    images: tuple[Image, ...] = ()  # one for each placeholder among the tokens


class Chat(NamedTuple):
    messages: Sequence[Mapping[str, Any]]  # JSON values; a content is a string or a list of parts
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    tools: Sequence[Mapping[str, Any]] | None = None
    variables: Mapping[str, Any] | None = None  # chat_template_kwargs
    template: str | None = None  # Jinja source that replaces the model's
    add_special_tokens: bool = False
    images: tuple[Image, ...] = ()  # one for each part {"type": "image"}


class EncodedChat(NamedTuple):
    text: str
    token_ids: list[int]


class ChoiceUpdate(NamedTuple):
    """What one choice has produced since its last update."""

    choice: int
    token_ids: list[int]
    text: str
    logprobs: list[dict[int, Logprob]] | None  # one a token, the chosen token among its keys
    finish_reason: str | None
    stop_reason: int | str | None


class Failure(NamedTuple):
    """Not an exception: one that is stored and then raised forms a cycle with its frames."""

    kind: type[PlimsollError]
    message: str


class Update(NamedTuple):
    """A request's news. A backend may send everything in one update."""

    key: int
    choices: list[ChoiceUpdate]
    finished: bool  # nothing follows, and the session has forgotten the key
    prompt_logprobs: list[dict[int, Logprob] | None] | None = None  # once, whole
    cached_tokens: int = 0
    failure: Failure | None = None  # why it finished early; OverloadedError: submit it again
    prompt_token_ids: list[int] | None = None  # once, if images have changed them
    scaling: str = ""  # once: which images were scaled down


class Session(Protocol):
    """One caller's requests. One thread uses it."""

    def submit(self, key: int, request: Request) -> None:
        """Returns at once. OverloadedError means: take some updates, then try again."""

    def take(self, timeout_seconds: float) -> list[Update]:
        """Waits that long at most for news. It may return nothing sooner."""

    def cancel(self, key: int) -> None:
        """No update follows for that key. An unknown key is harmless."""

    def close(self) -> None:
        """Cancels what is unfinished."""


class Encoder(Protocol):
    def encode(self, text: str, add_special_tokens: bool) -> list[int]: ...

    def encode_chat(self, chat: Chat) -> EncodedChat: ...


class Vocabulary(Encoder, Protocol):
    """What `get_tokenizer()` stands on. It goes on working after its backend is closed."""

    def decode(self, token_ids: list[int], skip_special_tokens: bool) -> str: ...

    def token_spelling(self, token_id: int) -> str | None:
        """As tokenizer.json spells it, such as "Ġthe"."""

    def find_token(self, spelling: str) -> int | None: ...

    def size(self) -> int: ...

    def special_token_ids(self) -> list[int]: ...

    def config(self) -> Mapping[str, Any]:
        """What is known of tokenizer_config.json: eos_token, chat_template and so on."""


class Backend(Encoder, Protocol):
    """Any thread may call it. After close(), calls raise ClosedError."""

    def window(self) -> int:
        """How many sequences one caller should keep in flight."""

    def is_remote(self) -> bool: ...

    def check_images(self, count: int) -> None:
        """May refuse so many images before any work is spent on them."""

    def open_image(
        self, read: Callable[[], bytes | str], least_bytes: int, earlier_bytes: int
    ) -> Sized:
        """The file or URL that `read` gives, for one submission. Its length is the bytes that it
        holds, as the request's earlier images hold `earlier_bytes`. OverloadedError means that
        there is no room for it now."""

    def open_session(self) -> Session: ...

    def open_vocabulary(self) -> Vocabulary: ...

    def chat_template(self) -> object:
        """Its text, or several by name, or None if it is not known."""

    def default_sampling_params(self) -> SamplingParams:
        """With the values of the model's generation_config.json."""

    def sleep(self, level: int, mode: SleepMode) -> None:
        """Level 0 pauses; 1 and 2 give everything back."""

    def wake_up(self) -> None: ...

    def is_sleeping(self) -> bool:
        """True while paused, too."""

    def reset_prefix_cache(self) -> None: ...

    def reset_mm_cache(self) -> None: ...

    def plan(self) -> dict[str, Any]:
        """With the keys of `plimsoll plan --json`."""

    def memory(self) -> dict[str, Any]:
        """With the keys of GET /memory."""

    def close(self) -> None:
        """Harmless the second time, and in a forked child."""
