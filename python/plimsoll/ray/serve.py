"""The routes of `plimsoll serve`, as an application of Ray Serve."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .._keywords import describe_unknown
from ..engine.arg_utils import EngineArgs
from ..errors import InvalidInputError, UnsupportedError
from ._workers import resources_for

if TYPE_CHECKING:
    from ray.serve import Application

__all__ = ["LLMConfig", "build_openai_app"]

_LOADING_KEYS = ("model_id", "model_source", "tokenizer_source")
_NOT_THE_REPLICAS = {
    **dict.fromkeys(("host", "port", "uds"), "Serve listens; give it to serve.start(http_options)"),
    "model_repository": "it would open further ports; serve it with `plimsoll serve`",
    "root_path": "give route_prefix to serve.run()",
    "model": "give model_source in model_loading_config",
    "config": "give the file's keys in engine_kwargs",
}
# All that decides a replica's resources, and its share of them.
_RESOURCE_SETTINGS = (
    *("device", "device_ids", "threads", "max_num_queued_reqs"),
    *("memory_limit", "host_memory_limit", "gpu_memory_utilization"),
    *("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"),
)
_ENGINE_QUEUE_REQUESTS = 4096
_SERVE_QUEUE_REQUESTS = 1024
_AUTOSCALING_TARGET_REQUESTS = 64


@dataclass(frozen=True, kw_only=True)
class LLMConfig:
    """The names are those of Ray's own LLMConfig. docs/ray.md describes them."""

    model_loading_config: Mapping[str, Any]
    engine_kwargs: Mapping[str, Any] = field(default_factory=dict, repr=False)  # may hold keys
    deployment_config: Mapping[str, Any] = field(default_factory=dict)
    accelerator_type: str | None = None
    runtime_env: Mapping[str, Any] | None = field(default=None, repr=False)


def _only_config(given: LLMConfig | Mapping[str, Any]) -> LLMConfig:
    if isinstance(given, LLMConfig):
        return given
    for key in given.keys() - {"llm_configs"}:
        raise TypeError(describe_unknown("an argument of the application", key, ["llm_configs"]))
    configs = given.get("llm_configs") or []
    if len(configs) != 1:
        raise UnsupportedError(
            f"llm_configs has {len(configs)} models, but an application serves one\n"
            "  run one for each model, with a name and a route_prefix of its own"
        )
    return configs[0] if isinstance(configs[0], LLMConfig) else LLMConfig(**configs[0])


def _server_flags(config: LLMConfig) -> dict[str, Any]:
    loading = config.model_loading_config
    for key in loading.keys() - set(_LOADING_KEYS):
        raise TypeError(describe_unknown("a key of model_loading_config", key, _LOADING_KEYS))
    source = loading.get("model_source") or loading.get("model_id")
    if not isinstance(source, str | os.PathLike):
        raise InvalidInputError(f"model_source is {source!r}, but it must be a hub id or a path")
    flags = {name.replace("-", "_"): value for name, value in config.engine_kwargs.items()}
    for name in flags.keys() & _NOT_THE_REPLICAS.keys():
        raise UnsupportedError(f"{name} cannot be in engine_kwargs: {_NOT_THE_REPLICAS[name]}")
    return {
        "model": os.fspath(source),
        "served_model_name": loading.get("model_id"),
        "tokenizer": loading.get("tokenizer_source"),
        **flags,
    }


def _deployment_options(config: LLMConfig, settings: Mapping[str, Any]) -> dict[str, Any]:
    options = {
        "name": "Plimsoll",
        # Serve's default of five would keep the engine from batching, and its queue has no bound.
        "max_ongoing_requests": settings["max_num_queued_reqs"] or _ENGINE_QUEUE_REQUESTS,
        "max_queued_requests": _SERVE_QUEUE_REQUESTS,
        "backpressure_config": {"status_code": 429, "retry_after_s": 1},
        "graceful_shutdown_timeout_s": 30,
        **config.deployment_config,
    }
    scaling = options.get("autoscaling_config")
    if isinstance(scaling, Mapping) or (scaling is None and options.get("num_replicas") == "auto"):
        target = min(_AUTOSCALING_TARGET_REQUESTS, options["max_ongoing_requests"] / 2)
        options["autoscaling_config"] = {"target_ongoing_requests": target, **(scaling or {})}
    actor = {"accelerator_type": config.accelerator_type, "runtime_env": config.runtime_env}
    actor |= options.get("ray_actor_options") or {}
    return options | {"ray_actor_options": resources_for(settings, actor)}


def build_openai_app(llm_serving_args: LLMConfig | Mapping[str, Any]) -> "Application":
    """For `serve.run`, from an LLMConfig or from {"llm_configs": [one]}, as Serve's YAML has it."""
    from ray import serve

    from ._replica import Replica

    config = _only_config(llm_serving_args)
    flags = _server_flags(config)
    deciding = {name: flags[name] for name in _RESOURCE_SETTINGS if name in flags}
    settings = EngineArgs(flags["model"], **deciding)._settings()
    deployment: Any = serve.deployment(**_deployment_options(config, settings))(Replica)
    application: Application = deployment.bind(flags, settings)
    return application
