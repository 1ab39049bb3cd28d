"""Checking what callers give as prompts and chats, and turning it into requests."""

import array
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _images
from ._backend import Backend, Chat, Image, Request
from ._keywords import describe_unknown, refuse_if_set, warn
from .errors import InvalidInputError, UnsupportedError
from .sampling_params import SamplingParams

_PROMPT_KEYS = ("prompt", "prompt_token_ids", "cache_salt")
_MEDIA_KEYS = ("multi_modal_data", "multi_modal_uuids", "mm_processor_kwargs", "prompt_embeds")
_PROMPT_KEY_ALIASES = {
    "mm_data": "multi_modal_data",
    "mm_uuids": "multi_modal_uuids",
    "image": "multi_modal_data",
    "images": "multi_modal_data",
    "text": "prompt",
    "input_ids": "prompt_token_ids",
}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MEDIA_WORDS = frozenset(("image", "img", "audio", "video", "file", "attachment", "media", "pixel"))


class Prompt(NamedTuple):
    text: str | None
    token_ids: list[int] | None = None
    cache_salt: str = ""
    add_special_tokens: bool = True
    images: tuple[Image, ...] = ()


def token_list(values: Any) -> list[int]:
    """From any sequence of integers, a NumPy array or a tensor."""
    try:
        listed = values.tolist() if hasattr(values, "tolist") else values
        return array.array("i", iter(listed)).tolist()
    except (TypeError, OverflowError) as error:
        raise InvalidInputError(f"token ids must be a flat list of integers: {error}") from None


def each_prompt(prompts: Any) -> Iterable[Any]:
    """Tells one prompt from several."""
    if hasattr(prompts, "tolist"):
        prompts = prompts.tolist()
    if isinstance(prompts, str | bytes | Mapping) or not isinstance(prompts, Iterable):
        return [prompts]
    if isinstance(prompts, Sequence) and prompts and isinstance(prompts[0], numbers.Integral):
        return [prompts]
    return prompts


def each_conversation(messages: Any) -> Iterable[Any]:
    if isinstance(messages, str | Mapping) or not isinstance(messages, Iterable):
        return [messages]
    if isinstance(messages, Sequence) and messages and isinstance(messages[0], Mapping):
        return [messages]
    return messages


def adds_special_tokens(tokenization_kwargs: Mapping[str, Any] | None, default: bool) -> bool:
    others = dict(tokenization_kwargs or {})
    adds = bool(others.pop("add_special_tokens", default))
    refuse_if_set(**{f"tokenization_kwargs[{k!r}]": value or None for k, value in others.items()})
    return adds


def read_prompt(prompt: Any, add_special_tokens: bool, image_options: Any = None) -> Prompt:
    if isinstance(prompt, str):
        return Prompt(prompt, add_special_tokens=add_special_tokens)
    if isinstance(prompt, list | tuple) or hasattr(prompt, "tolist"):
        return Prompt(None, token_list(prompt))
    if not isinstance(prompt, Mapping):
        raise InvalidInputError(
            f"a prompt is a string, a list of token ids or a dict, not {type(prompt).__name__}"
        )
    if "role" in prompt:
        raise InvalidInputError("this is a chat message, not a prompt; pass messages to chat()")
    refuse_if_set(prompt_embeds=prompt.get("prompt_embeds"))
    known = _PROMPT_KEYS + _MEDIA_KEYS
    for key in prompt:
        if key not in known:
            raise InvalidInputError(
                describe_unknown("a key of a prompt", key, known, _PROMPT_KEY_ALIASES)
            )
    text, token_ids, salt = (prompt.get(key) for key in _PROMPT_KEYS)
    if text is None and token_ids is None:
        raise InvalidInputError("a prompt needs the key 'prompt' or 'prompt_token_ids'")
    if not (isinstance(text, str | None) and isinstance(salt, str | None)):
        raise InvalidInputError("'prompt' and 'cache_salt' must be strings")
    token_ids = None if token_ids is None else token_list(token_ids)
    images = _images.read_prompt_images(prompt, image_options)
    return Prompt(text, token_ids, salt or "", add_special_tokens, images)


def _refuse_media(fields: Mapping[Any, Any], owner: str) -> None:
    """Other keys pass, as templates read keys of their own."""
    for key, value in fields.items():
        words = (word.removesuffix("s") for word in str(key).lower().split("_"))
        if key in _MEDIA_KEYS or key == "mm_data" or not _MEDIA_WORDS.isdisjoint(words):
            if value is None or (isinstance(value, list | tuple | dict) and not value):
                continue
            raise UnsupportedError(
                f"{key!r} in {owner} is not supported, and ignoring it would change results; "
                'an image is a part of the content, such as {"type": "image_pil", "image_pil": ...}'
            )


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    kind = part.get("type") if isinstance(part, Mapping) else type(part).__name__
    if kind not in _TEXT_PARTS:
        raise UnsupportedError(
            f"content of the type {kind!r} is not supported; text and images are"
        )
    _refuse_media(part, "a text part")
    if not isinstance(text := part.get("text"), str):
        raise InvalidInputError("a part of the type 'text' needs a string under the key 'text'")
    return text


def _read_parts(parts: Sequence[Any], images: list[Image], image_options: Any) -> Any:
    """Without an image they become one string, as most templates expect."""
    if not any(map(_images.is_image_part, parts)):
        return "\n".join(map(_part_text, parts))
    read = []
    for part in parts:
        if _images.is_image_part(part):
            images.append(_images.read_image_part(part, image_options))
            read.append({"type": "image"})
        else:
            read.append({"type": "text", "text": _part_text(part)})
    return read


def _read_message(message: Any, images: list[Image], image_options: Any) -> dict[str, Any]:
    if not (isinstance(message, Mapping) and isinstance(message.get("role"), str)):
        raise InvalidInputError(
            f"a message is a dict with 'role' and 'content', not {message!r:.80}"
        )
    _refuse_media(message, "a message")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = _read_parts(content, images, image_options)
    elif content is None and message["role"] == "assistant":
        content = ""
    elif not isinstance(content, str):
        raise InvalidInputError(
            f"a message's 'content' is a string or a list of parts, not {content!r:.80}"
        )
    return {**message, "content": content}


def read_conversation(messages: Any, settings: Chat, image_options: Any = None) -> Chat:
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InvalidInputError(
            'a conversation is a list such as [{"role": "user", "content": "Hello"}], '
            f"not {messages!r:.80}"
        )
    if settings.add_generation_prompt and settings.continue_final_message:
        raise InvalidInputError("continue_final_message needs add_generation_prompt=False")
    images: list[Image] = []
    read = [_read_message(message, images, image_options) for message in messages]
    return settings._replace(messages=read, images=tuple(images))


def read_template(template: str | os.PathLike[str] | None) -> str | None:
    """From a file, or the source itself."""
    if template is None:
        return None
    if os.path.isfile(path := os.path.expanduser(template)):
        try:
            return Path(path).read_text(encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise InvalidInputError(
                f"the chat template {path} is not valid UTF-8 at byte {error.start}; "
                "save it as UTF-8"
            ) from None
    # A mistyped path would otherwise become every prompt.
    if not isinstance(template, str) or "{" not in template:
        raise InvalidInputError(
            f"chat_template {template!r} is neither a file nor a Jinja template"
        )
    return template


def checked_params(params: Any) -> SamplingParams:
    if not isinstance(params, SamplingParams):
        kind = f"{type(params).__module__}.{type(params).__name__}"
        raise TypeError(f"sampling_params must be a plimsoll.SamplingParams, not {kind}")
    return params._checked_copy()


def _has_two_bos(backend: Backend, token_ids: Sequence[int]) -> bool:
    """Whether a text begins with the token that the tokenizer has put before it."""
    is_doubled = len(token_ids) > 1 and token_ids[0] == token_ids[1]
    return is_doubled and backend.encode("", True)[:1] == [token_ids[0]]


def make_request(
    backend: Backend, source: Prompt | Chat, params: SamplingParams, max_model_len: int
) -> tuple[str | None, Request]:
    """The prompt's text, where it is known, and its request, whose images are not yet open."""
    if source.images:
        backend.check_images(len(source.images))
    if isinstance(source, Chat):
        chat = backend.encode_chat(source)
        text: str | None = chat.text
        request = Request(
            chat.token_ids, params, source.continue_final_message, "", True, source.template
        )
    else:
        text, token_ids = source.text, source.token_ids
        if token_ids is None:
            token_ids = backend.encode(text or "", source.add_special_tokens)
        request = Request(token_ids, params, True, source.cache_salt)
    is_encoded_here = isinstance(source, Chat) or source.token_ids is None
    if is_encoded_here and source.add_special_tokens and _has_two_bos(backend, request.token_ids):
        warn(
            "the prompt begins with two BOS tokens, which can worsen replies: if it has its own, "
            'pass tokenization_kwargs={"add_special_tokens": False}'
        )
    if params.max_tokens and len(request.token_ids) + params.max_tokens > max_model_len:
        # As in vLLM, the reply ends with the context, and its finish_reason says so.
        request = request._replace(params=params._checked_copy())
        request.params.max_tokens = None
    return text, request._replace(images=source.images)
