"""Where scripts written for vLLM import Logprob from."""

from .outputs import Logprob

__all__ = ["Logprob"]
