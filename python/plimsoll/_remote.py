"""The backend of `LLM.connect()`: a running server, through its HTTP API."""

from typing import Any, NoReturn

from ._backend import Chat, EncodedChat, SleepMode
from ._remote_http import CONNECT_SECONDS, Client
from ._remote_session import MOST_CONNECTIONS, RemoteSession
from ._remote_text import RemoteVocabulary, StandaloneVocabulary, refuse_over_http
from .errors import NotFoundError, UnavailableError
from .sampling_params import SamplingParams

_MODEL_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


class ServerSamplingParams(SamplingParams):
    """The server fills in the fields that are None from the model's generation_config.json."""

    def _check(self) -> None:
        unset = [name for name in _MODEL_FIELDS if getattr(self, name) is None]
        for name in unset:
            delattr(self, name)  # uncovers the class's default
        try:
            super()._check()
        finally:
            for name in unset:
                setattr(self, name, None)


class _PartialPlan(dict[str, Any]):
    def __missing__(self, key: str) -> NoReturn:
        refuse_over_http(f"the plan's {key!r}", "run `plimsoll plan` with the server's flags")


class RemoteBackend:
    def __init__(self, url: str) -> None:
        self._client = Client(url)
        self._vocabulary = RemoteVocabulary(self._client)
        try:
            card = self._client.call("/v1/models", timeout_seconds=CONNECT_SECONDS)["data"][0]
            is_plimsoll = card["owned_by"] == "plimsoll"
        except (LookupError, TypeError, NotFoundError):
            is_plimsoll = False
        if not is_plimsoll:
            self.close()
            raise UnavailableError(
                f"what answers at {self._client.url} is not a Plimsoll server\n"
                "  `plimsoll ps` lists those that run, with their ports"
            )
        self._plan = {
            "model": card["root"],
            "fits": True,
            "max_model_len": card["max_model_len"],
            "decisions": card["decisions"],
        }

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._vocabulary.encode(text, add_special_tokens)

    def encode_chat(self, chat: Chat) -> EncodedChat:
        return self._vocabulary.encode_chat(chat)

    def window(self) -> int:
        return MOST_CONNECTIONS

    def open_session(self) -> RemoteSession:
        self._client.check_open()
        return RemoteSession(self._client, self._vocabulary, self._plan["max_model_len"])

    def open_vocabulary(self) -> RemoteVocabulary:
        self._client.check_open()
        return StandaloneVocabulary(self._client.url)

    def default_sampling_params(self) -> SamplingParams:
        self._client.check_open()
        return ServerSamplingParams(**dict.fromkeys(_MODEL_FIELDS))  # type: ignore[arg-type]

    def sleep(self, level: int, mode: SleepMode) -> None:
        self._client.call(f"/sleep?level={level}&mode={mode}", {})

    def wake_up(self) -> None:
        self._client.call("/wake_up", {})

    def is_sleeping(self) -> bool:
        return bool(self._client.call("/is_sleeping")["is_sleeping"])

    def reset_prefix_cache(self) -> None:
        self._client.call("/reset_prefix_cache", {})

    def plan(self) -> dict[str, Any]:
        self._client.check_open()
        return _PartialPlan(self._plan)

    def memory(self) -> dict[str, Any]:
        return dict(self._client.call("/memory"))

    def close(self) -> None:
        self._client.close()
