"""How tokens are chosen, and when a reply ends."""

import copy
import enum
import math
import numbers
import operator
from dataclasses import dataclass, fields
from typing import Any

from ._keywords import describe_unknown, refuse_if_set, warn
from ._structured import GuidedDecodingParams, StructuredOutputsParams, string_list
from .errors import InvalidInputError, UnsupportedError

__all__ = ["GuidedDecodingParams", "RequestOutputKind", "SamplingParams", "StructuredOutputsParams"]

_MOST_CHOICES = 16384
MOST_LOGPROBS = 20
_LARGEST_BIAS = 100
_LOWEST_TEMPERATURE = 0.01
_INT32_MAX = 2**31 - 1
_ALIASES = {
    "max_new_tokens": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_length": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
    "do_sample": "temperature",
    "eos_token_id": "stop_token_ids",
    "stop_strings": "stop",
    "stop_sequences": "stop",
    "top_logprobs": "logprobs",
}
_UNSUPPORTED = (
    "extra_args",
    "logits_processors",
    "logprob_token_ids",
    "repetition_detection",
    "truncate_prompt_tokens",
)


class RequestOutputKind(enum.Enum):
    CUMULATIVE = 0  # each output holds everything so far
    DELTA = 1  # each output holds what is new
    FINAL_ONLY = 2


def _integer(name: str, value: Any, lowest: int, highest: int = _INT32_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise InvalidInputError(f"{name} is {value!r}, but it must be an integer") from None
    if not lowest <= number <= highest:
        raise InvalidInputError(f"{name} is {number}, but it must be from {lowest} to {highest}")
    return number


def _real(name: str, value: Any, lowest: float, highest: float = math.inf) -> float:
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise InvalidInputError(f"{name} is {value!r}, but it must be a finite number")
    if not lowest <= float(value) <= highest:
        bounds = f"{lowest} or more" if highest == math.inf else f"from {lowest} to {highest}"
        raise InvalidInputError(f"{name} is {value}, but it must be {bounds}")
    return float(value)


def _bias(value: Any) -> float:
    if isinstance(value, numbers.Real) and abs(float(value)) > _LARGEST_BIAS:
        warn(f"values in logit_bias are clamped to between -{_LARGEST_BIAS} and {_LARGEST_BIAS}")
        value = -_LARGEST_BIAS if value < 0 else _LARGEST_BIAS
    return _real("a value in logit_bias", value, -_LARGEST_BIAS, _LARGEST_BIAS)


@dataclass(init=False)
class SamplingParams:
    """vLLM's fields and defaults. A bad value raises ValueError."""

    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None  # always a list once checked
    stop_token_ids: list[int] | None = None  # likewise
    ignore_eos: bool = False
    max_tokens: int | None = 16  # None runs to the context's end
    min_tokens: int = 0
    logprobs: int | None = None
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True  # no effect, as with vLLM's fast tokenizers
    include_stop_str_in_output: bool = False
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    logit_bias: dict[int, float] | None = None
    structured_outputs: StructuredOutputsParams | None = None
    allowed_token_ids: list[int] | None = None
    bad_words: list[str] | None = None  # always a list once checked
    thinking_token_budget: int | None = None

    def __init__(self, n: int = 1, **values: Any) -> None:
        self.n = n
        if (guided := values.pop("guided_decoding", None)) is not None:
            if values.get("structured_outputs") is not None:
                raise InvalidInputError("guided_decoding is structured_outputs' old name; give one")
            values["structured_outputs"] = guided
        for name, value in values.items():
            setattr(self, name, value)
        self._check()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dataclass_fields__:
            object.__setattr__(self, name, value)
        elif name == "guided_decoding":
            self.structured_outputs = value
        elif name in _UNSUPPORTED:
            refuse_if_set(**{name: value})
        elif name == "best_of":
            if value not in (None, self.n):
                raise UnsupportedError("best_of is not supported; ask for n choices, and pick one")
        else:
            known = [field.name for field in fields(self)]
            raise TypeError(describe_unknown("a field of SamplingParams", name, known, _ALIASES))

    @property
    def guided_decoding(self) -> StructuredOutputsParams | None:
        return self.structured_outputs

    @classmethod
    def from_optional(cls, **values: Any) -> "SamplingParams":
        """Like the constructor, but None stands for a field's default, except in max_tokens."""
        given = {k: v for k, v in values.items() if v is not None or k == "max_tokens"}
        return cls(**given)

    def clone(self) -> "SamplingParams":
        return copy.deepcopy(self)

    def _checked_copy(self) -> "SamplingParams":
        """Fields may have been assigned since construction, and may be again."""
        twin = copy.copy(self)
        twin._check()
        return twin

    def _check(self) -> None:
        self.n = _integer("n", self.n, 1, _MOST_CHOICES)
        self._check_distribution()
        self._check_ending()
        self._check_constraints()
        for name in ("logprobs", "prompt_logprobs"):
            if (count := getattr(self, name)) is not None:
                setattr(self, name, _integer(name, count, 0, MOST_LOGPROBS))
        if self.seed is not None:
            seed = _integer("seed", self.seed, -(2**63), 2**64 - 1)
            self.seed = None if seed == -1 else seed
        if not isinstance(self.output_kind, RequestOutputKind):
            raise InvalidInputError(
                f"output_kind is {self.output_kind!r}, but it must be a RequestOutputKind"
            )

    def _check_distribution(self) -> None:
        self.presence_penalty = _real("presence_penalty", self.presence_penalty, -2, 2)
        self.frequency_penalty = _real("frequency_penalty", self.frequency_penalty, -2, 2)
        self.repetition_penalty = _real("repetition_penalty", self.repetition_penalty, 0.001, 1000)
        self.temperature = _real("temperature", self.temperature, 0)
        self.top_p = _real("top_p", self.top_p, 0, 1)
        self.top_k = _integer("top_k", self.top_k, -1)
        self.min_p = _real("min_p", self.min_p, 0, 1)
        if self.top_p == 0:
            raise InvalidInputError("top_p is 0, but it must be above 0 and at most 1")
        if self.temperature == 0:
            if self.n > 1:
                raise InvalidInputError(f"n is {self.n}, but it must be 1 when temperature is 0")
            self.top_p, self.top_k, self.min_p = 1.0, 0, 0.0
        elif self.temperature < _LOWEST_TEMPERATURE:
            warn(f"temperature {self.temperature} is raised to {_LOWEST_TEMPERATURE}; 0 is greedy")
            self.temperature = _LOWEST_TEMPERATURE
        if self.logit_bias is not None:
            # Keys that have been through JSON are strings.
            self.logit_bias = {
                _integer("a token in logit_bias", int(token), 0): _bias(bias)
                for token, bias in self.logit_bias.items()
            }

    def _check_constraints(self) -> None:
        if not isinstance(self.structured_outputs, StructuredOutputsParams | None):
            raise InvalidInputError(
                f"structured_outputs is {self.structured_outputs!r:.80}, "
                "but it must be a StructuredOutputsParams"
            )
        if self.allowed_token_ids is not None:
            self.allowed_token_ids = [
                _integer("a token in allowed_token_ids", token, 0)
                for token in self.allowed_token_ids
            ]
            if not self.allowed_token_ids:
                raise InvalidInputError("allowed_token_ids is empty, so no token could be sampled")
        self.bad_words = string_list("bad_words", self.bad_words or [])
        if "" in self.bad_words:
            raise InvalidInputError("bad_words holds an empty string")
        if (budget := self.thinking_token_budget) is not None:
            budget = _integer("thinking_token_budget", budget, -1)
            self.thinking_token_budget = None if budget == -1 else budget

    def _check_ending(self) -> None:
        if self.max_tokens is not None:
            self.max_tokens = _integer("max_tokens", self.max_tokens, 1)
        self.min_tokens = _integer("min_tokens", self.min_tokens, 0, self.max_tokens or _INT32_MAX)
        self.stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or ())
        for stop in self.stop:
            if not (isinstance(stop, str) and stop):
                raise InvalidInputError(f"stop holds {stop!r}, but it takes only non-empty strings")
        if self.stop and not self.detokenize:
            raise InvalidInputError("stop strings need detokenize=True; or use stop_token_ids")
        self.stop_token_ids = [
            _integer("a token in stop_token_ids", token, 0) for token in self.stop_token_ids or ()
        ]
