from typing import Any

from ..errors import UnsupportedError

__all__ = ["LoRARequest"]


class LoRARequest:
    """Here so that a script may import it, and learns why it cannot use it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError("LoRA is not supported yet; merge the adapter into the model")
