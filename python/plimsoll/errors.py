"""What can go wrong. Each class is also the built-in exception that a caller would expect."""

__all__ = [
    "AsleepError",
    "ClosedError",
    "DoesNotFitError",
    "InvalidInputError",
    "NotFoundError",
    "OverloadedError",
    "PlimsollError",
    "PlimsollWarning",
    "UnavailableError",
    "UnsupportedError",
]


class PlimsollError(Exception):
    """Its message names the cause, the figures and the next step."""


class InvalidInputError(PlimsollError, ValueError):
    """A bad prompt, parameter or model file."""


class UnsupportedError(InvalidInputError):
    """A feature that Plimsoll lacks, and that could not be ignored without changing results."""


class NotFoundError(PlimsollError, OSError):
    """No such model or file."""


class DoesNotFitError(PlimsollError, ValueError):
    """A model or a request that can never fit the memory limit or the context."""


class OverloadedError(PlimsollError, RuntimeError):
    """It would fit, but not now. `generate` and `chat` wait instead of raising this."""


class UnavailableError(PlimsollError, RuntimeError):
    """Something is in the way: the network, a driver, another process, or sleep."""


class AsleepError(UnavailableError):
    """The engine was put to sleep before the request began. Send it again after `wake_up()`."""


class ClosedError(UnavailableError):
    """The engine was closed, or belongs to the process that this one was forked from."""


class PlimsollWarning(UserWarning):
    """A setting had no effect, or the model was adapted to fit."""
