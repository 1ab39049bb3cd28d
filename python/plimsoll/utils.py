"""What scripts written for vLLM import from its module of this name."""

import uuid

__all__ = ["random_uuid"]


def random_uuid() -> str:
    """A fresh request id."""
    return uuid.uuid4().hex
