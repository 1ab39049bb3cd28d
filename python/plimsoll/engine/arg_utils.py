"""An engine's settings: the command line's flags as keywords, and vLLM's other keywords."""

import json
import numbers
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .._keywords import describe_unknown, warn
from .._loader import load_native
from .._prompts import read_template
from .._vllm_keywords import judge_keyword, vllm_keywords
from ..errors import InvalidInputError, UnsupportedError

__all__ = ["AsyncEngineArgs", "EngineArgs"]

_ALIASES = {"torch_dtype": "dtype", "cache_dir": "download_dir", "device_map": "device"}
_DECIMAL = re.compile(r" *\d*\.?\d+ *")
_TOKEN_COUNT = re.compile(r"(\d+(?:\.\d+)?)([kKmM]?)")
_TOKEN_FACTORS = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_MOST_TOKENS = 2**26
_MOST_SEQUENCES = 2**20
_MOST_SECONDS = 10**8
_MOST_RANKS = 256
_SWITCHES = ("enforce_eager", "enable_prefix_caching", "enable_expert_parallel", "reserve")
_SPLIT_SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size")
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


def _tokens(name: str, value: Any) -> int | None:
    if value in ("auto", -1):
        return None
    if isinstance(value, str) and (match := _TOKEN_COUNT.fullmatch(value)):
        value = round(float(match[1]) * _TOKEN_FACTORS[match[2]])
    return _count(name, value, 1, _MOST_TOKENS)


def _bytes_in(name: str, text: str) -> int:
    try:
        return int(load_native().parse_byte_size(text))
    except InvalidInputError as error:
        raise InvalidInputError(f"{name}: {error}") from None


def _size(name: str, value: Any) -> int | None:
    size = _bytes_in(name, value) if isinstance(value, str) else value
    if size is None:
        return None
    if not isinstance(size, numbers.Real) or not 2**16 <= float(size) <= 2**60:
        raise InvalidInputError(f'{name} is {value!r}; give bytes, or a size such as "7.5GiB"')
    return int(float(size))


def _gibibytes(name: str, value: Any, highest: int) -> int | None:
    """In bytes. A number with no unit counts GiB."""
    if isinstance(value, str):
        value = float(value) if _DECIMAL.fullmatch(value) else _bytes_in(name, value) / 2**30
    gibibytes = _number(name, value, 0, highest)
    return None if gibibytes is None else int(gibibytes * 2**30)


def _share(name: str, value: Any) -> float | None:
    if isinstance(value, str) and _DECIMAL.fullmatch(digits := value.removesuffix("%")):
        value = float(digits) / (1 if digits == value else 100)
    return _number(name, value, 0.001, 1)


def _device_ids(value: Any) -> list[int | None] | None:
    if value is None:
        return None
    if isinstance(value, str):
        value = [int(word) if word.strip().isdecimal() else word for word in value.split(",")]
    ids = list(value) if isinstance(value, Iterable) else [value]
    if not ids or None in ids:
        raise InvalidInputError(f"device_ids is {value!r}; give a GPU's number for each rank")
    return [_count("one of device_ids", one, 0, _MOST_RANKS - 1) for one in ids]


def _path(value: str | os.PathLike[str] | None) -> str | None:
    if not value:
        return None
    path = os.path.expanduser(value)
    try:
        path.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(
            f"the path {path!r} is not UTF-8: rename it, or link to it"
        ) from None
    return path


def _fields(name: str, value: Any) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise UnsupportedError(f"{name} must be a dict, not {type(value).__name__}")
    return dict(value or {})


def _json(name: str, value: Any) -> str | None:
    given = _fields(name, value)
    try:
        return json.dumps(given, allow_nan=False) if given else None
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"{name} must hold only what JSON can: {error}") from None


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
    hf_token: str | bool | None = field(default=None, repr=False)  # True: the saved one
    hf_overrides: Mapping[str, Any] | None = None
    rope_scaling: Mapping[str, Any] | None = None
    rope_theta: float | None = None
    tokenizer: str | os.PathLike[str] | None = None
    tokenizer_revision: str | None = None
    generation_config: str | os.PathLike[str] | None = "auto"
    override_generation_config: Mapping[str, Any] | None = None
    device: Any = "auto"  # "auto", "cpu", "cuda" or a torch.device
    dtype: Any = "auto"  # a name or a torch.dtype
    memory_limit: int | str | None = None
    host_memory_limit: int | str | None = None
    gpu_memory_utilization: float | str | None = None
    threads: int | None = None
    tensor_parallel_size: int | None = 1
    pipeline_parallel_size: int | None = 1
    data_parallel_size: int | None = 1
    enable_expert_parallel: bool | None = False
    device_ids: Sequence[int] | str | None = None
    fit: str = "auto"
    max_model_len: int | str | None = None
    max_num_batched_tokens: int | str | None = None
    max_num_seqs: int | None = None
    max_num_queued_reqs: int | None = None
    quantization: str | None = None  # "none" forbids quantising
    activation_dtype: str | None = "bfloat16"
    kv_cache_dtype: str | None = "auto"
    cpu_offload_gb: float | str | None = None
    kv_cache_memory_bytes: int | str | None = None
    kv_slab_size: int | str | None = None
    enforce_eager: bool | None = False
    enable_prefix_caching: bool | None = True
    reserve: bool | None = False
    chat_template: str | os.PathLike[str] | None = None
    default_chat_template_kwargs: Mapping[str, Any] | None = None
    trust_special_tokens: bool = False
    reasoning_parser: str | None = None  # only says where a format begins; replies stay plain text
    idle_release: float | None = None
    sleep_after: float | None = None
    memory_wait: float | None = None
    stall_timeout: float | None = None
    seed: int | None = 0
    mm_processor_kwargs: Mapping[str, Any] | None = None
    limit_mm_per_prompt: Mapping[str, Any] | None = None
    media_io_kwargs: Mapping[str, Any] | None = None
    language_model_only: bool | None = False
    image_overflow: str = "scale"
    mm_processor_cache_gb: float | str | None = None
    max_image_pixels: int | None = None
    max_image_file_size: int | str | None = None
    image_fetch_timeout: float | None = None
    allowed_local_media_path: str | os.PathLike[str] | None = None
    allowed_media_domains: list[str] | None = None
    allow_private_media_addresses: bool = False

    def __init__(self, model: str | os.PathLike[str], **settings: Any) -> None:
        self.model = model
        for name, value in settings.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self.__dataclass_fields__:
            if name not in vllm_keywords():
                known = {*self.__dataclass_fields__, *vllm_keywords()}
                raise TypeError(describe_unknown("a setting of the engine", name, known, _ALIASES))
            judge_keyword(name, value)
        if name == "structured_outputs_config" and value and value.get("reasoning_parser"):
            self.reasoning_parser = value["reasoning_parser"]
        object.__setattr__(self, name, value)

    def _device_name(self) -> str:
        name = str(self.device or "auto").removesuffix(":0")
        if name.startswith("cuda:"):
            raise UnsupportedError(f"device is {name!r}; choose a GPU with device_ids")
        return _choice("device", name, ("auto", "cpu", "cuda"))

    def _config_overrides(self) -> str | None:
        overrides = _fields("hf_overrides", self.hf_overrides)
        if self.rope_scaling:
            overrides["rope_scaling"] = _fields("rope_scaling", self.rope_scaling)
        if self.rope_theta is not None:
            overrides["rope_theta"] = _number("rope_theta", self.rope_theta, 1, 1e15)
        return _json("hf_overrides", overrides)

    def _image_settings(self) -> dict[str, Any]:
        objects = ("mm_processor_kwargs", "limit_mm_per_prompt", "media_io_kwargs")
        cache_bytes = _gibibytes("mm_processor_cache_gb", self.mm_processor_cache_gb, 1024)
        seconds = _number("image_fetch_timeout", self.image_fetch_timeout, 0.001, _MOST_SECONDS)
        return {name: _json(name, getattr(self, name)) for name in objects} | {
            "language_model_only": bool(self.language_model_only),
            "image_overflow": _choice("image_overflow", self.image_overflow, ("scale", "refuse")),
            "mm_processor_cache_bytes": cache_bytes,
            "max_image_pixels": _count("max_image_pixels", self.max_image_pixels, 1, 2**31 - 1),
            "max_image_file_size": _size("max_image_file_size", self.max_image_file_size),
            "image_fetch_milliseconds": None if seconds is None else round(1000 * seconds),
            "allowed_local_media_path": _path(self.allowed_local_media_path),
            "allow_private_media_addresses": bool(self.allow_private_media_addresses),
        }

    def _settings(self) -> dict[str, Any]:
        """Checked, and in the form that the compiled module reads."""
        if not isinstance(self.model, str | os.PathLike) or not os.fspath(self.model):
            raise InvalidInputError(f"model is {self.model!r}, but it must be a hub id or a path")
        judge_keyword("dtype", str(self.dtype or "auto").removeprefix("torch."))
        values = {one.name: getattr(self, one.name) for one in fields(self)}
        for name in ("model", "download_dir", "tokenizer", "generation_config"):
            values[name] = _path(values[name])
        for notice in load_native().judge_vllm_environment():
            warn(notice)
        for name in ("override_generation_config", "default_chat_template_kwargs"):
            values[name] = _json(name, values[name])
        if isinstance(size := self.kv_cache_memory_bytes, str) and size.endswith(tuple("kmgt")):
            values["kv_cache_memory_bytes"] = size + "b"  # to vLLM, 8g is 8GB and 8G is 8GiB
        for name in ("memory_limit", "host_memory_limit", "kv_cache_memory_bytes", "kv_slab_size"):
            values[name] = _size(name, values[name])
        for name in _DURATIONS:
            values[name] = _number(name, values[name], 0, _MOST_SECONDS)
        for name in _SWITCHES:
            values[name] = None if values[name] is None else bool(values[name])
        for name in ("max_model_len", "max_num_batched_tokens"):
            values[name] = _tokens(name, values[name])
        for name, highest in (
            ("max_num_seqs", _MOST_SEQUENCES),
            ("max_num_queued_reqs", _MOST_SEQUENCES),
            ("threads", 1024),
            *((name, _MOST_RANKS) for name in _SPLIT_SIZES),
        ):
            values[name] = _count(name, values[name], 1, highest)
        return values | {
            **self._image_settings(),
            "cpu_offload_bytes": _gibibytes("cpu_offload_gb", self.cpu_offload_gb, 2**20),
            "hf_token": self.hf_token if isinstance(self.hf_token, str) else None,
            "hf_overrides": self._config_overrides(),
            "device": self._device_name(),
            "device_ids": _device_ids(self.device_ids),
            "fit": _choice("fit", self.fit, ("auto", "off")) == "auto",
            "gpu_memory_utilization": _share("gpu_memory_utilization", self.gpu_memory_utilization),
            "chat_template": read_template(self.chat_template),
            "trust_special_tokens": bool(self.trust_special_tokens),
            "seed": _count("seed", self.seed, 0, 2**64 - 1),
        }


class AsyncEngineArgs(EngineArgs):
    pass
