"""The forms of a prompt."""

from typing import TypeAlias, TypedDict

__all__ = ["PromptType", "TextPrompt", "TokensPrompt"]


class _PromptOptions(TypedDict, total=False):
    cache_salt: str  # prefixes are shared only among equal salts


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: list[int]


PromptType: TypeAlias = str | list[int] | TextPrompt | TokensPrompt
