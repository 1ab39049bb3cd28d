"""What lets an engine end with the last reference to its owner, and with the interpreter."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .errors import ClosedError

_Method = TypeVar("_Method", bound=Callable[..., Any])


def end_thread_if_exiting() -> None:
    """Exit closes every engine. A daemon thread that was using one ends without a traceback."""
    if threading.current_thread().daemon and not threading.main_thread().is_alive():
        raise SystemExit


def leaves_no_reference(method: _Method) -> _Method:
    """Keeps `self` out of tracebacks, which may be stored for long after `del`."""

    @functools.wraps(method)
    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return method(self, *args, **kwargs)
        except BaseException as error:
            if error.__traceback__ and error.__traceback__.tb_next:
                error.__traceback__.tb_next.tb_frame.clear()
            if isinstance(error, ClosedError):
                end_thread_if_exiting()
            raise
        finally:
            del self

    return cast(_Method, call)
