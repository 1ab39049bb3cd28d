"""Memory as another process sees it: NVML's figure on a GPU, and the resident set on the CPU."""

from pathlib import Path

import pytest

from tests.harness.watcher import held_bytes, watch

SCRIPTS = Path(__file__).parent / "scripts"
MIB = 2**20
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
WAYS_TO_END = 9


def measure_at_pauses(process, device_name):
    """Each pause's label with the bytes in use then, and the peak."""
    readings = []
    with watch(device_name) as watcher:
        watcher.follow(process.pid)
        for line in process.stdout:
            readings.append((line.strip(), held_bytes(device_name, process.pid)))
            print(file=process.stdin, flush=True)
        assert process.wait() == 0
        return readings, watcher.usage().peak_bytes


def evaluate_twenty_times(start_python, model, device_name, neighbour="alone"):
    env = NO_GPU if device_name == "cpu" else {}
    process = start_python(SCRIPTS / "evaluate_in_a_function.py", model, neighbour, env=env)
    readings, peak_bytes = measure_at_pauses(process, device_name)
    assert [label for label, _ in readings] == ["before"] + ["returned"] * 20
    before, *after = (used_bytes for _, used_bytes in readings)
    print(f"MiB: {before / MIB} before, {peak_bytes / MIB} at most, then", [n / MIB for n in after])
    return before, after, peak_bytes


def weights_bytes(model):
    return sum(file.stat().st_size for file in model.glob("*.safetensors"))


def test_twenty_calls_leave_the_resident_set_where_the_first_did(start_python, real_model):
    _, after, peak_bytes = evaluate_twenty_times(start_python, real_model, "cpu")
    assert max(after) - after[0] <= 20 * MIB
    assert peak_bytes - after[0] > 0.9 * weights_bytes(real_model)


@pytest.mark.gpu
@pytest.mark.parametrize("neighbour", ["alone", "beside-pytorch"])
@pytest.mark.parametrize("size", ["tiny", pytest.param("7B", marks=pytest.mark.slow)])
def test_twenty_calls_leave_nothing_on_the_gpu(
    start_python, tiny_model, full_checkpoint, size, neighbour
):
    model = tiny_model if size == "tiny" else full_checkpoint("Qwen2.5-7B-Instruct")
    before, after, peak_bytes = evaluate_twenty_times(start_python, model, "cuda", neighbour)
    assert (before == 0) == (neighbour == "alone")
    assert after == [before] * 20
    assert peak_bytes - before > weights_bytes(model)


def end_in_every_way(start_python, model, device_name):
    """The bytes in use before and after each way."""
    process = start_python(SCRIPTS / "end_in_every_way.py", model, device_name)
    readings, _ = measure_at_pauses(process, device_name)
    assert [label for label, _ in readings[::2]] == ["loaded"] * WAYS_TO_END
    pairs = zip(readings[::2], readings[1::2], strict=True)
    return {way: (loaded, left) for (_, loaded), (way, left) in pairs}


def test_every_way_to_end_frees_the_weights(start_python, real_model):
    ways = end_in_every_way(start_python, real_model, "cpu")
    print({way: (loaded // MIB, left // MIB) for way, (loaded, left) in ways.items()})
    least_bytes = 0.9 * weights_bytes(real_model)
    assert [way for way, (loaded, left) in ways.items() if loaded - left < least_bytes] == []


@pytest.mark.gpu
def test_every_way_to_end_leaves_nothing_on_the_gpu(start_python, tiny_model):
    ways = end_in_every_way(start_python, tiny_model, "cuda")
    assert all(loaded > 0 for loaded, _ in ways.values())
    assert {way: left for way, (_, left) in ways.items() if left} == {}
