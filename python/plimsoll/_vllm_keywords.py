"""vLLM's engine keywords that Plimsoll has no setting for, judged by the command line's table."""

import functools
from collections.abc import Mapping
from typing import Any

from ._keywords import warn
from ._loader import load_native
from .errors import UnsupportedError
from .sampling_params import MOST_LOGPROBS

_PLAIN_TEXT = ("no effect", "replies are returned as plain text")
_NO_SERVER = ("harmless", "there is no server")

# What only `plimsoll serve` can honour: the values that ask for nothing, and the others' verdict.
_SERVERS_OWN: dict[str, tuple[tuple[Any, ...], tuple[str, str]]] = {
    "disable_log_requests": ((), _NO_SERVER),
    "disable_log_stats": ((), _NO_SERVER),
    "enable_auto_tool_choice": ((False,), _PLAIN_TEXT),
    "enable_log_requests": ((), _NO_SERVER),
    "guided_decoding_disable_any_whitespace": (
        (False,),
        ("refused", "set disable_any_whitespace in StructuredOutputsParams"),
    ),
    "max_logprobs": (
        tuple(range(MOST_LOGPROBS + 1)),
        ("no effect", f"a request gets {MOST_LOGPROBS} at most"),
    ),
    "reasoning_parser": ((), ("honoured", "")),  # by EngineArgs
    "served_model_name": ((), _NO_SERVER),
    "shutdown_timeout": ((), _NO_SERVER),
    "tool_call_parser": (("",), _PLAIN_TEXT),
}


@functools.cache
def vllm_keywords() -> frozenset[str]:
    shared = (name.replace("-", "_") for name in load_native().vllm_option_names())
    return frozenset((*shared, *_SERVERS_OWN, "structured_outputs_config"))


def _verdict(name: str, value: Any) -> tuple[str, str]:
    if name in _SERVERS_OWN:
        neutral_values, verdict = _SERVERS_OWN[name]
        return ("honoured", "") if value in neutral_values else verdict
    text = str(value).lower() if isinstance(value, bool) else str(value)
    judged: tuple[str, str] = load_native().judge_vllm_option(name.replace("_", "-"), text)
    return judged


def judge_keyword(name: str, value: Any) -> None:
    """Passes it, warns that it has no effect, or refuses it."""
    if value is None:
        return
    if name == "structured_outputs_config":
        if not isinstance(value, Mapping):
            raise UnsupportedError(f"{name} must be a dict, not {type(value).__name__}")
        for key, item in value.items():
            option = load_native().option_of_structured_outputs_key(key)
            judge_keyword(option.replace("-", "_"), item)
        return
    verdict, reason = _verdict(name, value)
    if verdict == "refused":
        raise UnsupportedError(f"{name}={value!r} is not supported: {reason}")
    if verdict == "no effect":
        warn(f"{name} has no effect: {reason}")
