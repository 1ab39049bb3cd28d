"""Rules about the source that the compiler cannot enforce."""

import re
from pathlib import Path

SRC = Path(__file__).resolve().parent.parent / "src"
LAYERS = [
    "base",
    "memory",
    "device",
    "checkpoint",
    "text",
    "image",
    "models",
    "runner",
    "plan",
    "engine",
    "server",
    "cli",
    "python",
]
HOST_MAPPER = "memory/host_memory.cc"
CUDA_MAPPER = "device/cuda/cuda_device.cc"

CODE = {
    path.relative_to(SRC).as_posix(): re.sub(r"//.*", "", path.read_text())
    for path in SRC.rglob("*")
    if path.suffix in {".h", ".cc", ".cu", ".cuh"}
}


def files_with(pattern):
    return {name for name, code in CODE.items() if re.search(pattern, code)}


def layer_of(name):
    return LAYERS.index(name.split("/")[0])


def test_a_folder_includes_only_from_lower_layers():
    includes = [
        (name, included)
        for name, code in CODE.items()
        for included in re.findall(r'#\s*include\s*"(.+)"', code)
    ]
    assert includes
    assert [pair for pair in includes if pair[1] not in CODE] == []
    assert [pair for pair in includes if layer_of(pair[1]) > layer_of(pair[0])] == []


def test_only_the_plug_in_knows_cuda():
    users = files_with(r'#\s*include\s*[<"](cuda|cublas|cub/|nv|nccl|flashinfer|device/cuda/)')
    assert CUDA_MAPPER in users
    assert {name for name in users if not name.startswith("device/cuda/")} == set()


def test_only_the_page_mappers_take_memory():
    assert files_with(r"\b(mmap|mmap64|mremap|sbrk)\s*\(") == {
        HOST_MAPPER,
        "memory/shared_pages.cc",
    }
    assert files_with(r"\b(cuMemCreate|cuMemMap)\b") == {CUDA_MAPPER}
    assert files_with(r"\b(cudaMalloc(?!Host)|cuMemAlloc(?!Host|ation)|device_vector)") == set()


def test_only_a_region_calls_a_page_mapper():
    calls = r"(?i)mapper\w*(\(\))?\s*(\.|->)\s*(map|unmap|reserve_addresses)\s*\("
    assert files_with(calls) == {"memory/region.cc"}
