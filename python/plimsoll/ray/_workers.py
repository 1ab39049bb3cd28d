"""What the actors of Ray Data and the replicas of Ray Serve have in common."""

import math
import os
import secrets
from collections.abc import Mapping
from typing import Any, NoReturn

import ray

from .._loader import load_native
from .._ray_share import gpu_of_each_rank
from ..errors import InvalidInputError


def resources_for(settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Completes an actor's options with what an engine of those checked settings needs."""
    options = {name: value for name, value in given.items() if value is not None}
    gpus = max(gpu_of_each_rank(settings)) + 1
    if "num_gpus" not in options:
        may_use_cpu = settings["device"] == "auto" and "accelerator_type" not in options
        if may_use_cpu and ray.is_initialized() and not ray.cluster_resources().get("GPU"):
            load_native().log_info(
                'The CPU computes, because this Ray cluster has no GPU; device="cuda" waits for one'
            )
            gpus = 0
        options["num_gpus"] = 0 if settings["device"] == "cpu" else gpus
    is_on_gpus = settings["device"] == "cuda" or (
        settings["device"] == "auto" and options["num_gpus"]
    )
    if is_on_gpus and math.ceil(options["num_gpus"]) < gpus:
        raise InvalidInputError(
            f"num_gpus is {options['num_gpus']}, but the engine's ranks use {gpus}\n"
            "  leave num_gpus out, or put several ranks on one GPU with device_ids"
        )
    if not options["num_gpus"]:
        options.setdefault("num_cpus", settings["threads"] or 1)
    return options


def settings_in_worker(engine_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(engine_kwargs)
    # Ray does not hide the GPUs of others from a worker that was given none.
    has_gpu = ray.get_runtime_context().get_assigned_resources().get("GPU")
    if not has_gpu and settings.get("device") in (None, "auto"):
        settings["device"] = "cpu"
    # With one seed, all workers would draw the same samples.
    if settings.get("seed") is None:
        settings["seed"] = secrets.randbits(63)
    return settings


def make_way_for_restart(problem: str) -> NoReturn:
    """Ray replaces a worker that has died, but goes on sending work to one that raises."""
    load_native().log_error(f"{problem}\n  this worker ends, so that Ray replaces it")
    os._exit(1)
