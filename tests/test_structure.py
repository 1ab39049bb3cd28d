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
INCLUDES = [
    (name, included)
    for name, code in CODE.items()
    for included in re.findall(r'#\s*include\s*"(.+)"', code)
]


def files_with(pattern):
    return {name for name, code in CODE.items() if re.search(pattern, code)}


def layer_of(name):
    return LAYERS.index(name.split("/")[0])


def test_a_folder_includes_only_from_lower_layers():
    assert INCLUDES
    assert [pair for pair in INCLUDES if pair[1] not in CODE] == []
    assert [pair for pair in INCLUDES if layer_of(pair[1]) > layer_of(pair[0])] == []


def test_a_library_includes_only_from_those_that_it_links():
    declared = re.findall(
        r"plimsoll_library\((\w+) (\S+)([^)]*)\)", (SRC.parent / "CMakeLists.txt").read_text()
    )
    by_folder = {folder: name for name, folder, _ in declared}
    reach = {}
    for name, _, links in declared:  # each may link only those before it
        lower = [link for link in re.findall(r"plimsoll_(\w+)", links) if link in reach]
        reach[name] = {name}.union(*(reach[link] for link in lower))

    def library_of(file):
        return next((by_folder[str(up)] for up in Path(file).parents if str(up) in by_folder), None)

    pairs = {
        (name, library_of(name), library_of(included))
        for name, included in INCLUDES
        if library_of(name) and library_of(included)
    }
    assert {user for _, user, _ in pairs} == set(reach)
    assert [(name, used) for name, user, used in pairs if used not in reach[user]] == []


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
