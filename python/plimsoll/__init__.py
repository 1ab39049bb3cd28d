"""An inference engine with vLLM's Python interface, which gives its memory back."""

import importlib
from typing import TYPE_CHECKING

from ._absent import LLMEngine, PoolingParams
from .errors import PlimsollError, PlimsollWarning
from .inputs import TextPrompt, TokensPrompt
from .outputs import CompletionOutput, RequestOutput
from .sampling_params import SamplingParams

__all__ = [
    "LLM",
    "AsyncEngineArgs",
    "AsyncLLM",
    "AsyncLLMEngine",
    "CompletionOutput",
    "EngineArgs",
    "LLMEngine",
    "PlimsollError",
    "PlimsollWarning",
    "PoolingParams",
    "RequestOutput",
    "SamplingParams",
    "TextPrompt",
    "TokensPrompt",
]

if TYPE_CHECKING:
    from .async_llm import AsyncLLM, AsyncLLMEngine
    from .engine.arg_utils import AsyncEngineArgs, EngineArgs
    from .llm import LLM

    __version__: str
else:
    # These need the compiled module, which the `plimsoll` command and unpickled outputs do not.
    _HOMES = {
        "LLM": ".llm",
        "AsyncLLM": ".async_llm",
        "AsyncLLMEngine": ".async_llm",
        "EngineArgs": ".engine.arg_utils",
        "AsyncEngineArgs": ".engine.arg_utils",
        "__version__": "._local",
    }

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__():
        return sorted({*globals(), *_HOMES})
