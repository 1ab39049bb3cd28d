"""Checking the arguments of sleep() and wake_up()."""

from collections.abc import Sequence

from .errors import InvalidInputError


def check_sleep(level: int, mode: str) -> None:
    if level not in (0, 1, 2):
        raise InvalidInputError(f"level is {level!r}, but it must be 0, 1 or 2")
    if mode not in ("abort", "wait", "keep"):
        raise InvalidInputError(f"mode is {mode!r}, but it must be 'abort', 'wait' or 'keep'")


def check_tags(tags: Sequence[str] | None) -> None:
    """Any tag wakes everything: the KV cache takes no memory until it is used."""
    for tag in tags or ():
        if tag not in ("weights", "kv_cache", "scheduling"):
            raise InvalidInputError(
                f"tags holds {tag!r}, but the tags are 'weights', 'kv_cache' and 'scheduling'"
            )
