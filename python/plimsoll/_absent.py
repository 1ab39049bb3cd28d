"""vLLM's classes that a script may import, and that say what to use instead when it calls them."""

from typing import Any

from .errors import UnsupportedError


class LLMEngine:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            "LLMEngine is not supported; use LLM for batches, or AsyncLLM to add requests as "
            "others run"
        )

    @classmethod
    def from_engine_args(cls, *args: Any, **kwargs: Any) -> "LLMEngine":
        return cls()


class PoolingParams:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UnsupportedError(
            "PoolingParams is not supported: models only generate; score text with "
            "SamplingParams(prompt_logprobs=0), or embed it with a library such as transformers"
        )
