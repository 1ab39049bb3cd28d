"""Gives the distribution's extras: `ray`, and `cuda` with the libraries of the plug-in's toolkit.

The build back end calls these hooks; see `tool.dynamic-metadata` in pyproject.toml.
"""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

FIND_CUDA = Path(__file__).resolve().parent.parent / "scripts" / "find-cuda.sh"
RAY_REQUIREMENTS = ["ray[data,serve]>=2.61,<3", "aiohttp>=3.9,<4"]


def cuda_requirements() -> list[str]:
    nvcc = os.environ.get("NVCC")
    if nvcc is None:
        nvcc = subprocess.check_output(["bash", FIND_CUDA, "compiler"], text=True).strip()
    if not nvcc:
        return []
    release = re.search(r"release (\d+)\.", subprocess.check_output([nvcc, "--version"], text=True))
    if release is None:
        raise SystemExit(f"{nvcc} is not NVIDIA's compiler: set NVCC to the path of nvcc")
    major = int(release[1])
    # Any minor version, since PyTorch pins its own and the two share the environment.
    suffix = "-cu12" if major == 12 else ""
    toolkit = [f"nvidia-{name}{suffix}>={major},<{major + 1}" for name in ("cublas", "nvjpeg")]
    # NCCL has versions of its own, and keeps the suffix that the others dropped.
    return [*toolkit, f"nvidia-nccl-cu{major}>=2.19,<3"]


def dynamic_metadata(settings: object, project: object) -> Mapping[str, object]:
    return {"optional-dependencies": {"cuda": cuda_requirements(), "ray": RAY_REQUIREMENTS}}


def dynamic_wheel(settings: object) -> Mapping[str, bool]:
    return {"optional-dependencies": True}
