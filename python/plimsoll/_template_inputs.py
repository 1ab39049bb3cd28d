"""Warning of what is given to a chat template that never reads it."""

import difflib
import inspect
import re
from collections.abc import Callable

from ._backend import Chat
from ._keywords import warn

_NAME = re.compile(r"\w+")


def _source(template: object) -> str | None:
    if isinstance(template, dict):
        return "\n".join(template.values())
    return template if isinstance(template, str) else None


def warn_of_unread_inputs(chat: Chat, template: object, caller: Callable[..., object]) -> None:
    """`template` is a text, or several by name. One that is not known gives no warning."""
    if (source := _source(template)) is None:
        return
    mentioned = set(_NAME.findall(source))
    for name in [*(["tools"] if chat.tools else []), *map(str, chat.variables or ())]:
        if name not in mentioned:
            known = mentioned.union(inspect.signature(caller).parameters) - {name}
            close = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
            advice = f"; did you mean {close[0]!r}?" if close and name != "tools" else ""
            warn(f"{name!r} has no effect: the chat template never mentions it{advice}")
