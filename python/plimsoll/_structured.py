"""The form that a reply must have."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._keywords import refuse_if_set, warn
from .errors import InvalidInputError

_KINDS = ("json", "regex", "choice", "grammar", "json_object", "structural_tag")


def _json_text(name: str, value: Any) -> str:
    if hasattr(value, "model_json_schema"):
        value = value.model_json_schema()
    if isinstance(value, str):
        return value
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"{name} is {value!r:.80}, but it must be a dict or a JSON string")
    try:
        return json.dumps(dict(value), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"{name} may hold only JSON values: {error}") from None


def string_list(name: str, values: Any) -> list[str]:
    is_list = isinstance(values, Sequence) and not isinstance(values, str)
    if not (is_list and all(isinstance(value, str) for value in values)):
        raise InvalidInputError(f"{name} is {values!r:.80}, but it must be a list of strings")
    return list(values)


@dataclass
class StructuredOutputsParams:
    """Exactly one of the first five fields, or `structural_tag`, is set."""

    json: Any = None  # a schema: a dict, its text, or a pydantic model
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None  # EBNF or Lark
    json_object: bool | None = None
    disable_fallback: bool = False  # no effect: there is none
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        self._constraint()

    def _constraint(self) -> tuple[str, str | list[str] | bool]:
        """The field that is set, and its value as the HTTP API takes it."""
        refuse_if_set(
            whitespace_pattern=self.whitespace_pattern,
            disable_additional_properties=self.disable_additional_properties or None,
        )
        values = {kind: getattr(self, kind) for kind in _KINDS}
        given = [kind for kind, value in values.items() if value is not None and value is not False]
        if len(given) != 1:
            raise InvalidInputError(
                f"{type(self).__name__} needs exactly one of {', '.join(_KINDS)}, "
                f"but has {' and '.join(given) or 'none'}"
            )
        kind, value = given[0], values[given[0]]
        if kind == "json_object":
            return kind, True
        if kind == "choice":
            if not (choices := string_list(kind, value)):
                raise InvalidInputError("choice is empty")
            return kind, choices
        if kind in ("json", "structural_tag"):
            return kind, _json_text(kind, value)
        if not isinstance(value, str):
            raise InvalidInputError(f"{kind} is {value!r:.80}, but it must be a string")
        return kind, value


@dataclass
class GuidedDecodingParams(StructuredOutputsParams):
    """The older name, for `SamplingParams(guided_decoding=...)`."""

    backend: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.backend not in (None, "auto", "xgrammar"):
            warn(f"backend={self.backend!r} has no effect: XGrammar is the only one")

    @classmethod
    def from_optional(cls, **values: Any) -> "GuidedDecodingParams | None":
        """None if nothing is constrained."""
        return cls(**values) if any(values.get(kind) is not None for kind in _KINDS) else None
