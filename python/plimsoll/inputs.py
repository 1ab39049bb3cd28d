"""The forms of a prompt."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypedDict

__all__ = ["PromptType", "TextPrompt", "TokensPrompt"]


class _PromptOptions(TypedDict, total=False):
    cache_salt: str  # prefixes are shared only among equal salts
    multi_modal_data: Mapping[str, Any]  # {"image": one, or a list}
    multi_modal_uuids: Mapping[str, Any]  # {"image": an id for each}
    mm_processor_kwargs: Mapping[str, Any]


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: list[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
