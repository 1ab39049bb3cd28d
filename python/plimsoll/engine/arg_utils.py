"""An engine's settings: the command line's flags as keywords, and vLLM's other keywords."""

import numbers
import os
import re
from dataclasses import dataclass, fields
from typing import Any

from .._keywords import describe_unknown, warn
from .._loader import load_native
from .._prompts import read_template
from .._vllm_keywords import VLLM_KEYWORDS, judge_keyword
from ..errors import InvalidInputError, UnsupportedError

__all__ = ["AsyncEngineArgs", "EngineArgs"]

_ALIASES = {"torch_dtype": "dtype", "cache_dir": "download_dir", "device_map": "device"}
_DTYPES = ("auto", "bfloat16", "half", "float16", "float", "float32")
_TOKEN_COUNT = re.compile(r"(\d+(?:\.\d+)?)([kKmM]?)")
_TOKEN_FACTORS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_MOST_TOKENS = 2**26
_MOST_SEQUENCES = 2**20
_MOST_SECONDS = 10**8
_SWITCHES = ("enforce_eager", "enable_prefix_caching", "reserve", "trust_special_tokens")
_DURATIONS = ("idle_release", "sleep_after", "memory_wait", "stall_timeout")


def _number(name: str, value: Any, lowest: float, highest: float) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or not lowest <= float(value) <= highest:
        raise InvalidInputError(f"{name} is {value!r}, but it must be from {lowest} to {highest}")
    return float(value)


def _count(name: str, value: Any, lowest: int, highest: int) -> int | None:
    if (number := _number(name, value, lowest, highest)) is None:
        return None
    if not number.is_integer():
        raise InvalidInputError(f"{name} is {value!r}, but it must be a whole number")
    return int(value)


def _tokens(name: str, value: Any, lowest: int) -> int | None:
    if value in ("auto", -1):
        return None
    if isinstance(value, str) and (match := _TOKEN_COUNT.fullmatch(value)):
        value = round(float(match[1]) * _TOKEN_FACTORS[match[2]])
    return _count(name, value, lowest, _MOST_TOKENS)


def _size(name: str, value: Any) -> int | None:
    size = load_native().parse_byte_size(value) if isinstance(value, str) else value
    if size is None:
        return None
    if not isinstance(size, numbers.Real) or not 2**16 <= float(size) <= 2**60:
        raise InvalidInputError(f'{name} is {value!r}; give bytes, or a size such as "7.5GiB"')
    return int(float(size))


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidInputError(f"{name} is {value!r}, but it must be one of {', '.join(choices)}")
    return value


@dataclass(init=False)
class EngineArgs:
    """None leaves a setting to the engine. docs/cli.md gives each one's meaning and default."""

    model: str | os.PathLike[str] = ""
    revision: str | None = None
    download_dir: str | os.PathLike[str] | None = None
    device: Any = "auto"  # "auto", "cpu", "cuda" or a torch.device
    dtype: Any = "auto"  # a name or a torch.dtype
    memory_limit: int | str | None = None
    host_memory_limit: int | str | None = None
    gpu_memory_utilization: float | None = None
    threads: int | None = None
    fit: str = "auto"
    max_model_len: int | str | None = None
    max_num_batched_tokens: int | str | None = None
    max_num_seqs: int | None = None
    max_num_queued_reqs: int | None = None
    kv_slab_size: int | str | None = None
    enforce_eager: bool | None = False
    enable_prefix_caching: bool | None = True
    reserve: bool | None = False
    chat_template: str | os.PathLike[str] | None = None
    trust_special_tokens: bool = False
    idle_release: float | None = None
    sleep_after: float | None = None
    memory_wait: float | None = None
    stall_timeout: float | None = None
    seed: int | None = 0

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        self.model = model
        # vLLM's keywords come last, as some are judged against ours.
        for name in sorted(settings, key=lambda name: name in VLLM_KEYWORDS):
            setattr(self, name, settings[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in VLLM_KEYWORDS:
            judge_keyword(name, value, self)
        elif name not in self.__dataclass_fields__:
            known = [*(field.name for field in fields(self)), *VLLM_KEYWORDS]
            raise TypeError(describe_unknown("a setting of the engine", name, known, _ALIASES))
        object.__setattr__(self, name, value)

    def _device_name(self) -> str:
        name = str(self.device or "auto").removesuffix(":0")
        if name.startswith("cuda:"):
            raise UnsupportedError(f"device is {name!r}; choose a GPU with CUDA_VISIBLE_DEVICES")
        return _choice("device", name, ("auto", "cpu", "cuda"))

    def _check_dtype(self) -> None:
        name = _choice("dtype", str(self.dtype or "auto").removeprefix("torch."), _DTYPES)
        if name not in ("auto", "bfloat16"):
            warn(f"dtype {name} has no effect: Plimsoll computes in bfloat16, with float32 sums")

    def _settings(self) -> dict[str, Any]:
        """Checked, and in the form that the compiled module reads."""
        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise InvalidInputError(f"model is {self.model!r}, but it must be a hub id or a folder")
        self._check_dtype()
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in ("memory_limit", "host_memory_limit", "kv_slab_size"):
            values[name] = _size(name, values[name])
        for name in _DURATIONS:
            values[name] = _number(name, values[name], 0, _MOST_SECONDS)
        for name in _SWITCHES:
            values[name] = None if values[name] is None else bool(values[name])
        for name, lowest in (("max_model_len", 2), ("max_num_batched_tokens", 1)):
            values[name] = _tokens(name, values[name], lowest)
        for name, highest in (
            ("max_num_seqs", _MOST_SEQUENCES),
            ("max_num_queued_reqs", _MOST_SEQUENCES),
            ("threads", 1024),
        ):
            values[name] = _count(name, values[name], 1, highest)
        return values | {
            "model": os.fspath(self.model),
            "download_dir": os.fspath(self.download_dir) if self.download_dir else None,
            "device": self._device_name(),
            "fit": _choice("fit", self.fit, ("auto", "off")) == "auto",
            "gpu_memory_utilization": _number(
                "gpu_memory_utilization", self.gpu_memory_utilization, 0.001, 1
            ),
            "chat_template": read_template(self.chat_template),
            "trust_special_tokens": bool(self.trust_special_tokens),
            "seed": _count("seed", self.seed, 0, 2**64 - 1),
        }


class AsyncEngineArgs(EngineArgs):
    pass
