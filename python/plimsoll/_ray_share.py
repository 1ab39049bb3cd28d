"""What Ray has set aside for this actor or task, as an engine's limits. Ray is never imported."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from .errors import DoesNotFitError

_MIB = 2**20
_LEAST_HOST_BYTES = 64 * _MIB


class Share(NamedTuple):
    limits: dict[str, Any]  # settings that replace the caller's
    notes: list[str]  # where they come from


def assigned_resources() -> Mapping[str, float] | None:
    """None outside of Ray's workers."""
    ray: Any = sys.modules.get("ray")
    if not (hasattr(ray, "is_initialized") and ray.is_initialized()):
        return None
    context = ray.get_runtime_context()
    if context.worker.mode != ray.WORKER_MODE:
        return None
    return dict(context.get_assigned_resources())


def gpu_of_each_rank(settings: Mapping[str, Any]) -> list[int]:
    ranks = 1
    for kind in ("tensor", "pipeline", "data"):
        ranks *= settings[f"{kind}_parallel_size"] or 1
    return settings["device_ids"] or list(range(ranks))


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def _share_gpu(share: Share, settings: Mapping[str, Any], gpus: float) -> None:
    # A limit holds for each rank, and Ray's share for all of them together.
    sharers = max(Counter(gpu_of_each_rank(settings)).values())
    limit = gpus / sharers
    if limit < (settings["gpu_memory_utilization"] or 1):
        share.limits["gpu_memory_utilization"] = limit
        whose = "the limit" if sharers == 1 else f"the limit of each of {sharers} ranks"
        unless = ", unless memory_limit is less" if settings["memory_limit"] else ""
        share.notes.append(
            f"Ray gave this worker num_gpus={gpus:g}, so {whose} is {limit:g} of the GPU's "
            f"memory{unless}"
        )


def _share_memory(share: Share, settings: Mapping[str, Any], total_bytes: float) -> None:
    held_bytes = _resident_bytes()
    ranks = len(gpu_of_each_rank(settings))
    processes = 1 if ranks == 1 else ranks + 1
    limit_bytes = int(total_bytes - held_bytes) // processes
    origin = (
        f"Ray gave this worker memory={total_bytes / _MIB:.0f} MiB, "
        f"of which it holds {held_bytes / _MIB:.0f} MiB already"
    )
    if limit_bytes < _LEAST_HOST_BYTES:
        raise DoesNotFitError(f"{origin}\n  raise its memory option, or leave that out")
    if limit_bytes < (settings["host_memory_limit"] or sys.maxsize):
        share.limits["host_memory_limit"] = limit_bytes
        whose = "the engine" if processes == 1 else f"each of the engine's {processes} processes"
        share.notes.append(f"{origin}, so {whose} may add {limit_bytes / _MIB:.0f} MiB on the host")


def share_of(resources: Mapping[str, float], settings: Mapping[str, Any]) -> Share:
    """`settings` are checked ones, from EngineArgs."""
    share = Share({}, [])
    gpus = 0 if settings["device"] == "cpu" else resources.get("GPU", 0)
    if 0 < gpus < 1:
        _share_gpu(share, settings, gpus)
    if resources.get("memory"):
        _share_memory(share, settings, resources["memory"])
    # Ray gives one CPU to an actor that asks only for a GPU, which must not slow its images down.
    cpus = resources.get("CPU")
    if cpus and not gpus and settings["device"] != "cuda" and settings["threads"] is None:
        threads = min(max(int(cpus), 1), len(os.sched_getaffinity(0)))
        share.limits["threads"] = threads
        share.notes.append(f"Ray gave this worker num_cpus={cpus:g}, so threads is {threads}")
    return share
