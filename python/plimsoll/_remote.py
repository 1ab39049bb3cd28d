"""The backend of `LLM.connect()`: a running server, through its HTTP API."""

import base64
from collections.abc import Callable
from typing import Any

from ._backend import Chat, EncodedChat, SleepMode
from ._remote_http import CONNECT_SECONDS, Client
from ._remote_session import MOST_CONNECTIONS, RemoteSession
from ._remote_text import RemoteVocabulary, StandaloneVocabulary
from .errors import NotFoundError, PlimsollError, UnavailableError
from .sampling_params import SamplingParams


class RemoteBackend:
    def __init__(self, url: str, api_key: str | None, model: str | None) -> None:
        self._client = Client(url, api_key, model)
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
        try:
            self._max_model_len: int = self._client.call("/model_info")["plan"]["max_model_len"]
        except PlimsollError:
            self.close()
            raise

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self._vocabulary.encode(text, add_special_tokens)

    def encode_chat(self, chat: Chat) -> EncodedChat:
        return self._vocabulary.encode_chat(chat)

    def window(self) -> int:
        return MOST_CONNECTIONS

    def is_remote(self) -> bool:
        return True

    def check_images(self, count: int) -> None:
        """The server does, when it has the request."""

    def open_image(
        self, read: Callable[[], bytes | str], least_bytes: int, earlier_bytes: int
    ) -> str:
        file_or_url = read()
        if isinstance(file_or_url, str):
            return file_or_url
        return "data:;base64," + base64.b64encode(file_or_url).decode()

    def open_session(self) -> RemoteSession:
        self._client.check_open()
        return RemoteSession(self._client, self._vocabulary, self._max_model_len)

    def open_vocabulary(self) -> RemoteVocabulary:
        self._client.check_open()
        return StandaloneVocabulary(self._client.url, self._client.api_key, self._client.model)

    def chat_template(self) -> object:
        return None

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams(**self._client.call("/model_info")["default_sampling"])

    def sleep(self, level: int, mode: SleepMode) -> None:
        self._client.call(f"/sleep?level={level}&mode={mode}", {})

    def wake_up(self) -> None:
        self._client.call("/wake_up", {})

    def is_sleeping(self) -> bool:
        return bool(self._client.call("/is_sleeping")["is_sleeping"])

    def reset_prefix_cache(self) -> None:
        self._client.call("/reset_prefix_cache", {})

    def reset_mm_cache(self) -> None:
        self._client.call("/reset_mm_cache", {})

    def plan(self) -> dict[str, Any]:
        return dict(self._client.call("/model_info")["plan"])

    def memory(self) -> dict[str, Any]:
        return dict(self._client.call("/memory"))

    def close(self) -> None:
        self._client.close()
