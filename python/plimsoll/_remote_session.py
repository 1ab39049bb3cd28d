"""One caller's requests to a server: each is a completion on a connection of its own."""

import json
import math
import struct
import threading
import time
from collections import deque
from typing import Any

from ._backend import ChoiceUpdate, Request, Update
from ._keywords import warn_of_idle_thinking_budget
from ._remote_http import (
    FIRST_RETRY_SECONDS,
    LONGEST_RETRY_SECONDS,
    Client,
    Connection,
    Reply,
    readable,
)
from ._remote_text import RemoteVocabulary
from .outputs import Logprob

MOST_CONNECTIONS = 256  # leaves most of the usual 1,024 descriptors to the caller
_MOST_ALTERNATIVES = 20
_NOT_FINITE = -9999.0
_ENDLESS_BUDGET = 2**31 - 1
_SAME_FIELDS = (
    "n",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "presence_penalty",
    "frequency_penalty",
    "repetition_penalty",
    "logit_bias",
    "seed",
    "min_tokens",
    "stop",
    "stop_token_ids",
    "prompt_logprobs",
    "allowed_token_ids",
    "bad_words",
    "thinking_token_budget",
)
_SAME_SWITCHES = ("ignore_eos", "skip_special_tokens", "include_stop_str_in_output")


def _format_fields(request: Request) -> dict[str, Any]:
    if (outputs := request.params.structured_outputs) is None:
        return {}
    kind, value = outputs._constraint()
    compact = bool(outputs.disable_any_whitespace)
    fields: dict[str, Any] = {
        "structured_outputs": {kind: value, "disable_any_whitespace": compact}
    }
    # A chat goes as a completion, which may open its reasoning only if it has a budget.
    if request.is_chat and request.params.thinking_token_budget is None:
        fields["thinking_token_budget"] = _ENDLESS_BUDGET
    return fields


def _image_fields(request: Request) -> dict[str, Any]:
    if not request.images:
        return {}
    parts = [
        {
            "image_url": image.source,
            "uuid": image.id,
            "mm_processor_kwargs": json.loads(image.options_json),
        }
        for image in request.images
    ]
    # With images, a completion that has no length may fill the context.
    return {"images": parts, "max_tokens": request.params.max_tokens}


def _completion_body(request: Request, max_model_len: int) -> dict[str, Any]:
    params = request.params
    rest_of_context = max(max_model_len - len(request.token_ids), params.min_tokens, 1)
    return {
        **{name: getattr(params, name) for name in _SAME_FIELDS},
        **{name: bool(getattr(params, name)) for name in _SAME_SWITCHES},
        **_format_fields(request),
        "prompt": request.token_ids,
        "cache_salt": request.cache_salt,
        "max_tokens": params.max_tokens or rest_of_context,
        # A completion carries no ranks, so they are counted among the alternatives.
        "logprobs": None if params.logprobs is None else _MOST_ALTERNATIVES,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
        **_image_fields(request),
    }


def _exact_logprob(sent: float) -> float:
    """The engine's float32, which the server wrote with as few digits as it could."""
    return -math.inf if sent == _NOT_FINITE else struct.unpack("f", struct.pack("f", sent))[0]


def _prompt_position(sent: dict[str, Any] | None) -> dict[int, Logprob] | None:
    if sent is None:
        return None
    return {
        int(token): Logprob(_exact_logprob(entry["logprob"]), entry["rank"], entry["decoded_token"])
        for token, entry in sent.items()
    }


class RemoteSession:
    def __init__(self, client: Client, vocabulary: RemoteVocabulary, max_model_len: int) -> None:
        self._client = client
        self._vocabulary = vocabulary
        self._max_model_len = max_model_len
        self._requests: dict[int, Request] = {}
        # A key is in one of these three.
        self._unsent: deque[int] = deque()
        self._sent: dict[Connection, int] = {}
        self._answered: dict[int, Reply] = {}
        # Falls to what the server holds when it answers 429, and creeps up again.
        self._most_sent = float(MOST_CONNECTIONS)
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._quiet_until = 0.0
        self._thread = threading.get_ident()
        client.pause_by_thread[self._thread] = self._receive

    def submit(self, key: int, request: Request) -> None:
        self._client.check_open()
        self._requests[key] = request
        self._unsent.append(key)
        self._receive(0)
        self._send()

    def take(self, timeout_seconds: float) -> list[Update]:
        self._client.check_open()
        self._send()
        if not self._answered:
            if (quiet_seconds := self._quiet_until - time.monotonic()) > 0:
                timeout_seconds = min(timeout_seconds, quiet_seconds)
            self._receive(timeout_seconds)
            self._send()
        answered, self._answered = self._answered, {}
        return [self._update(key, reply) for key, reply in answered.items()]

    def cancel(self, key: int) -> None:
        self._requests.pop(key, None)
        self._answered.pop(key, None)
        if key in self._unsent:
            self._unsent.remove(key)
        for connection in [connection for connection, sent in self._sent.items() if sent == key]:
            del self._sent[connection]
            self._client.drop(connection)

    def close(self) -> None:
        self._client.pause_by_thread.pop(self._thread, None)
        while self._sent:
            self._client.drop(self._sent.popitem()[0])
        self._client.drop_idle(keep=1)
        for held in (self._requests, self._unsent, self._answered):
            held.clear()

    def _send(self) -> None:
        if time.monotonic() < self._quiet_until:
            return
        while self._unsent and len(self._sent) + 1 <= self._most_sent:
            key = self._unsent.popleft()
            body = _completion_body(self._requests[key], self._max_model_len)
            self._sent[self._client.send("/v1/completions", body)] = key

    def _receive(self, timeout_seconds: float) -> None:
        for connection in readable(self._sent, timeout_seconds):
            key = self._sent.pop(connection)
            reply = self._client.receive(connection)
            if reply.is_overloaded():
                self._back_off(key)
            else:
                self._answered[key] = reply
                self._most_sent = min(self._most_sent + 0.25, MOST_CONNECTIONS)
                self._retry_seconds = FIRST_RETRY_SECONDS

    def _back_off(self, key: int) -> None:
        self._unsent.appendleft(key)
        self._most_sent = max(min(self._most_sent, len(self._sent)), 1)
        if not self._sent:  # others fill the server, so no reply of ours will signal room
            self._quiet_until = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)

    def _update(self, key: int, reply: Reply) -> Update:
        request = self._requests.pop(key)
        if reply.failure:
            return Update(key, [], finished=True, failure=reply.failure)
        if reply.ignored_thinking_budget and request.params.thinking_token_budget is not None:
            warn_of_idle_thinking_budget()
        choices = reply.value["choices"]
        positions = choices[0].get("prompt_logprobs")
        return Update(
            key,
            [self._choice(request, choice) for choice in choices],
            finished=True,
            prompt_logprobs=positions and [_prompt_position(sent) for sent in positions],
            cached_tokens=reply.value["usage"]["prompt_tokens_details"]["cached_tokens"],
            prompt_token_ids=choices[0]["prompt_token_ids"] if request.images else None,
            scaling=reply.notice if reply.value.get("scaled_images") else "",
        )

    def _choice(self, request: Request, sent: dict[str, Any]) -> ChoiceUpdate:
        params, text, token_ids = request.params, sent["text"], sent["token_ids"]
        keeps_space = request.continues_text or params.structured_outputs is not None
        if not keeps_space and text.startswith(" "):
            skips = bool(params.skip_special_tokens)
            text = text[self._vocabulary.leading_padding(token_ids, skips) :]
        logprobs = None
        if params.logprobs is not None:
            positions = zip(token_ids, sent["logprobs"]["top_logprobs"], strict=True)
            logprobs = [self._position(token, top, params.logprobs) for token, top in positions]
        return ChoiceUpdate(
            sent["index"], token_ids, text, logprobs, sent["finish_reason"], sent["stop_reason"]
        )

    def _position(self, chosen: int, sent: dict[str, float], count: int) -> dict[int, Logprob]:
        values = {int(name.removeprefix("token_id:")): value for name, value in sent.items()}
        likeliest = sorted(values, key=lambda token: (-values[token], token))[:_MOST_ALTERNATIVES]
        ranks: dict[int, int | None] = {chosen: None}
        if chosen in likeliest:
            ranks[chosen] = 1 + sum(value > values[chosen] for value in values.values())
        ranks.update((token, rank) for rank, token in enumerate(likeliest[:count], start=1))
        return {
            token: Logprob(_exact_logprob(values[token]), rank, self._vocabulary.token_text(token))
            for token, rank in ranks.items()
        }
