"""Turning down names and features, with a word on what to write instead."""

import contextlib
import difflib
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from types import FrameType

from .errors import PlimsollWarning, UnsupportedError

_collected: ContextVar[list[str] | None] = ContextVar("collected", default=None)


def describe_unknown(
    what: str, name: object, known: Iterable[str], aliases: Mapping[str, str] | None = None
) -> str:
    """`aliases` maps other libraries' names to ours, where the spelling gives no hint."""
    names = sorted(known)
    alias = (aliases or {}).get(str(name))
    close = [alias] if alias else difflib.get_close_matches(str(name), names, n=1)
    advice = f"did you mean {close[0]!r}?" if close else f"the known ones are {', '.join(names)}"
    return f"{name!r} is not {what}; {advice}"


def refuse_if_set(**features: object) -> None:
    for name, value in features.items():
        if value is not None and not (isinstance(value, list | tuple | dict) and not value):
            raise UnsupportedError(
                f"{name} is not supported yet, and ignoring it would change results; leave it out"
            )


@contextlib.contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Those of this task alone, which `warnings.catch_warnings` cannot tell from the others'."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn(message: str) -> None:
    """Warns at the line that called into the package."""
    if (messages := _collected.get()) is not None:
        if message not in messages:
            messages.append(message)
        return
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, level = frame.f_back, level + 1
    del frame
    warnings.warn(message, PlimsollWarning, stacklevel=level)


def refuse_unknown(function: Callable[..., object], unknown: Mapping[str, object]) -> None:
    """For what has landed in a function's `**unknown`."""
    if unknown:
        parameters = inspect.signature(function).parameters
        known = [name for name in parameters if name not in ("self", "unknown")]
        what = f"a keyword of {function.__name__}()"
        raise TypeError(describe_unknown(what, next(iter(unknown)), known))


def warn_of_dropped_characters(count: int) -> None:
    if count:
        warn(f"this model has no token for {count} of a prompt's characters")


def warn_of_idle_thinking_budget() -> None:
    warn("thinking_token_budget has no effect: the chat template shows no sign of reasoning")
