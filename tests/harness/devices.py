import functools
import os
from dataclasses import dataclass, field

import pytest


@dataclass(frozen=True)
class Device:
    name: str
    env: dict = field(default_factory=dict)

    @property
    def flags(self):
        return ("--device", self.name)

    @property
    def pool_id(self):
        return "host" if self.name == "cpu" else "gpu0"


CPU = Device("cpu")
CUDA = Device("cuda")
CUDA_PORTABLE = Device("cuda", {"PLIMSOLL_CUDA_PORTABLE": "1"})


@functools.cache
def gpu_count():
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return 0


def lack_gpu(reason):
    if os.environ.get("PLIMSOLL_REQUIRE_GPU"):
        pytest.fail(f"PLIMSOLL_REQUIRE_GPU is set, but {reason}", pytrace=False)
    pytest.skip(reason)
