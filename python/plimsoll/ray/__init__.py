"""Batch inference on Ray Data, and the OpenAI routes on Ray Serve.

`LLM` and `AsyncLLM` work in any actor without this module.
"""

import importlib.util

if importlib.util.find_spec("ray") is None:
    raise ModuleNotFoundError(
        "plimsoll.ray needs Ray\n  install the extra: pip install 'plimsoll-llm[ray]'", name="ray"
    )

from .data import EngineProcessorConfig, build_processor, vLLMEngineProcessorConfig
from .serve import LLMConfig, build_openai_app

__all__ = [
    "EngineProcessorConfig",
    "LLMConfig",
    "build_openai_app",
    "build_processor",
    "vLLMEngineProcessorConfig",
]
