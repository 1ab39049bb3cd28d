"""A server's tokenizer, through /tokenize and /detokenize."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

from ._backend import Chat, EncodedChat
from ._remote_http import Client
from .errors import UnsupportedError

_FIRST_TOKENS = 8  # enough to get past special tokens at the start of a reply


def refuse_over_http(feature: str, advice: str = "load the model with LLM(model)") -> NoReturn:
    raise UnsupportedError(f"{feature} is not available over LLM.connect(); {advice}")


class _Unknown:
    """Stands for a setting of the tokenizer, where None would claim that the model has none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}, which is not available over LLM.connect()>"

    def _refuse(self, *operands: object) -> NoReturn:
        refuse_over_http(self._name)

    __str__ = __bool__ = __len__ = __add__ = __radd__ = __contains__ = _refuse


class RemoteVocabulary:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._token_texts: dict[int, str] = {}
        # No route lists the vocabulary, but /tokenize spells the tokens that it returns.
        self._spellings: dict[int, str] = {}
        self._ids: dict[str, int] = {}

    def _call(self, path: str, body: Mapping[str, Any] | None) -> Any:
        return self._client.call(path, body)

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        body = {"prompt": text, "add_special_tokens": add_special_tokens, "return_token_strs": True}
        reply = self._call("/tokenize", body)
        self._spellings.update(zip(reply["tokens"], reply["token_strs"], strict=True))
        self._ids.update(zip(reply["token_strs"], reply["tokens"], strict=True))
        return list(reply["tokens"])

    def encode_chat(self, chat: Chat) -> EncodedChat:
        if chat.template is not None:
            refuse_over_http("chat_template", "start the server with --chat-template")
        body = {
            "messages": list(chat.messages),
            "add_generation_prompt": chat.add_generation_prompt,
            "continue_final_message": chat.continue_final_message,
            "chat_template_kwargs": dict(chat.variables or {}),
            "add_special_tokens": chat.add_special_tokens,
        }
        if chat.tools:
            body["tools"] = list(chat.tools)
        token_ids = self._call("/tokenize", body)["tokens"]
        return EncodedChat(self.decode(token_ids, skip_special_tokens=False), token_ids)

    def decode(self, token_ids: list[int], skip_special_tokens: bool) -> str:
        body = {"tokens": token_ids, "skip_special_tokens": skip_special_tokens}
        return str(self._call("/detokenize", body)["prompt"])

    def token_text(self, token_id: int) -> str:
        """As it reads in the middle of a text."""
        if token_id not in self._token_texts:
            self._token_texts[token_id] = self._decode_continuation([token_id], False)
        return self._token_texts[token_id]

    def leading_padding(self, token_ids: list[int], skip_special_tokens: bool) -> int:
        """How many characters these tokens lose when they begin a text instead of continuing it."""
        first = token_ids[:_FIRST_TOKENS]
        continuation = self._decode_continuation(first, skip_special_tokens)
        return len(continuation) - len(self.decode(first, skip_special_tokens))

    @cached_property
    def _opening(self) -> tuple[list[int], str]:
        token_ids = self.encode("a", add_special_tokens=False)
        return token_ids, self.decode(token_ids, skip_special_tokens=False)

    def _decode_continuation(self, token_ids: list[int], skip_special_tokens: bool) -> str:
        opening_ids, opening_text = self._opening
        return self.decode(opening_ids + token_ids, skip_special_tokens).removeprefix(opening_text)

    def token_spelling(self, token_id: int) -> str | None:
        if token_id not in self._spellings:
            self.encode(self.token_text(token_id), add_special_tokens=False)
        if token_id not in self._spellings:
            refuse_over_http(f"the spelling of token {token_id}")
        return self._spellings[token_id]

    def find_token(self, spelling: str) -> int | None:
        if spelling not in self._ids:
            self.encode(str(spelling), add_special_tokens=False)
        if spelling not in self._ids:
            refuse_over_http(f"the id of the token {spelling!r}")
        return self._ids[spelling]

    @cached_property
    def _info(self) -> Mapping[str, Any]:
        return dict(self._call("/model_info", None)["tokenizer"])

    def size(self) -> int:
        return int(self._info["size"])

    def special_token_ids(self) -> list[int]:
        return list(self._info["special_token_ids"])

    def config(self) -> Mapping[str, Any]:
        return {**self._info["named_tokens"], "chat_template": _Unknown("chat_template")}


class StandaloneVocabulary(RemoteVocabulary):
    """Has a connection of its own in each process, as data loaders fork and pickle tokenizers."""

    def __init__(self, url: str, api_key: str | None = None, model: str | None = None) -> None:
        super().__init__(Client(url, api_key, model))

    def __reduce__(self) -> tuple[Any, ...]:
        return StandaloneVocabulary, (self._client.url, self._client.api_key, self._client.model)

    def _call(self, path: str, body: Mapping[str, Any] | None) -> Any:
        if self._client.is_inherited():
            self._client = Client(self._client.url, self._client.api_key, self._client.model)
        return super()._call(path, body)
