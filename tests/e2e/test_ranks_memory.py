"""Each rank keeps its own limit, takes what the plan says, and gives it all back."""

from random import Random

import pytest

from tests.e2e.test_accuracy import FEW_LAYERS
from tests.harness.devices import CPU, CUDA
from tests.harness.fitting import complete_distinct
from tests.harness.image_soak import photographs, soak
from tests.harness.images import ask, chat, file_of, picture
from tests.harness.load import complete_all, completion, random_tokens, vocabulary_size
from tests.harness.ranks import lives, rank_pids, split
from tests.harness.server import MIB, plan, serve, status_bytes, wait_until
from tests.harness.watcher import FULLEST_CHILD_ON_GPU, watch
from tests.server.wire import control

GLM, QWEN = "GLM-4.5V", "Qwen3-30B-A3B"
SPLITS = {
    "tensor2": {"tensor": 2},
    "pipeline2": {"pipeline": 2},
    "eight": {"tensor": 4, "pipeline": 2, "experts": True},
}


def serve_the_longest(server, model, context):
    """An image of the largest size, and then a prompt and a reply that fill the context."""
    assert ask(server, chat(file_of(picture(4000, 3000), "JPEG"))).status == 200
    prompt = random_tokens(Random(0), context - 8, vocabulary_size(model))
    complete_all(server.url, [completion(prompt, 8)])


def rank_pools(server):
    return [pool for pool in server.memory()["pools"] if pool["id"].startswith("rank")]


def mapped_bytes(server):
    """By rank: what comes and goes with the load."""
    accounts = ("scratch", "encoded_images", "kv_cache")
    return [sum(pool["accounts"][name] for name in accounts) for pool in rank_pools(server)]


@pytest.mark.parametrize(
    "name", ["pipeline2", *(pytest.param(n, marks=pytest.mark.slow) for n in ("tensor2", "eight"))]
)
def test_every_process_stays_under_the_floor_on_the_cpu(bin_dir, tiny_checkpoint, name):
    model, context = tiny_checkpoint(GLM), 1024
    flags = (*CPU.flags, *split(CPU, **SPLITS[name]), "--max-model-len", context)
    planned = plan(bin_dir, model, *flags)
    floor_bytes = planned["floor_bytes"]
    with serve(bin_dir, model, *flags, "--memory-limit", floor_bytes) as server:
        serve_the_longest(server, model, context)
        for pid, rank in zip(rank_pids(server), planned["ranks"], strict=True):
            # The other accounts are for worst cases, and pages that are never touched do not count.
            accounts = rank["device"]["accounts"]
            filled_bytes = sum(accounts[name]["floor_bytes"] for name in ("weights", "kv_cache"))
            assert filled_bytes <= status_bytes(pid, "VmHWM") <= rank["device"]["floor_bytes"]
        complete_distinct(server, model, 12, (10, 600), (8, 60))
        peaks = [status_bytes(pid, "VmHWM") for pid in [server.pid, *rank_pids(server)]]
        print(f"peaks of {[peak // MIB for peak in peaks]} MiB under {floor_bytes // MIB}")
        assert max(peaks) <= floor_bytes


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tensor2", "pipeline2"])
def test_ranks_on_a_gpu_reach_the_floor_and_never_pass_it(bin_dir, full_checkpoint, name):
    model, context = full_checkpoint(GLM, FEW_LAYERS[GLM]), 8192
    flags = (*CUDA.flags, *split(CUDA, **SPLITS[name]), "--max-model-len", context, "--fit", "off")
    floor_bytes = plan(bin_dir, model, *flags)["floor_bytes"]
    with (
        watch(FULLEST_CHILD_ON_GPU) as watcher,
        serve(bin_dir, model, *flags, "--memory-limit", floor_bytes, watcher=watcher) as server,
    ):
        serve_the_longest(server, model, context)
        peak_bytes = watcher.usage().peak_bytes
        print(f"\nthe fullest rank peaks at {peak_bytes // MIB:,} of {floor_bytes // MIB:,} MiB")
        assert floor_bytes - 256 * MIB <= peak_bytes <= floor_bytes


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("name", ["tensor2", "pipeline2"])
def test_ranks_on_a_gpu_keep_their_limits_through_a_soak(bin_dir, full_checkpoint, name):
    model, seconds, host_bytes = full_checkpoint(GLM, FEW_LAYERS[GLM]), 60, 2048 * MIB
    flags = (*CUDA.flags, *split(CUDA, **SPLITS[name]), "--max-model-len", 4096, "--fit", "off")
    # Less than the load would fill.
    limit_bytes = plan(bin_dir, model, *flags)["floor_bytes"] + 256 * MIB
    flags += ("--memory-limit", limit_bytes, "--host-memory-limit", host_bytes)
    files = photographs(32, most_pixels=12_000_000)
    with (
        watch(FULLEST_CHILD_ON_GPU) as watcher,
        serve(bin_dir, model, *flags, watcher=watcher) as server,
    ):
        result = soak(server, files, callers=32, seconds=seconds, output_tokens=(16, 64))
        peak_bytes = watcher.usage().peak_bytes
        host_peaks = [status_bytes(pid, "VmHWM") for pid in [server.pid, *rank_pids(server)]]
        print(
            f"\n{result.statuses[200]} answers; the fullest rank peaks at {peak_bytes // MIB:,} of "
            f"{limit_bytes // MIB:,} MiB; on the host {[peak // MIB for peak in host_peaks]} MiB"
        )
        assert result.errors == set()
        assert peak_bytes <= limit_bytes
        assert max(host_peaks) <= host_bytes


def test_ranks_give_back_when_idle_and_end_when_asleep(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint(GLM)
    flags = (*CPU.flags, *split(CPU, tensor=2, pipeline=2), "--idle-release", 1)
    with serve(bin_dir, model, *flags, "--max-model-len", 1024) as server:
        pids = rank_pids(server)
        assert [pool["pid"] for pool in rank_pools(server)] == pids
        assert mapped_bytes(server) == [0] * 4
        body = chat(picture(300, 200), temperature=0)
        before = ask(server, body)
        assert min(mapped_bytes(server)) > 0
        wait_until(lambda: mapped_bytes(server) == [0] * 4, 20, lambda: mapped_bytes(server))

        control(server, "/sleep")
        assert not any(map(lives, pids))
        assert rank_pools(server) == []
        control(server, "/wake_up")
        assert ask(server, body).answer == before.answer
        pids = rank_pids(server)
    assert not any(map(lives, pids))


def test_reserve_is_taken_on_every_rank(bin_dir, tiny_checkpoint):
    flags = (*CPU.flags, *split(CPU, pipeline=2), "--max-model-len", 1024, "--max-num-seqs", 4)
    with serve(bin_dir, tiny_checkpoint(GLM), *flags, "--reserve") as server:
        taken = mapped_bytes(server)
        assert min(taken) > 0
        assert ask(server, chat(picture(300, 200))).status == 200
        assert mapped_bytes(server) == taken


def test_stages_and_pressure_change_no_bit(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint(QWEN)
    flags = (*CPU.flags, "--max-model-len", 512, "--kv-slab-size", "2MiB")
    tight = (*split(CPU, pipeline=3), "--kv-cache-memory-bytes", "2MiB")
    answers = []
    for more in ((), tight):
        with serve(bin_dir, model, *flags, *more) as server:
            answers.append(complete_distinct(server, model, 24, (5, 200), (40, 120)))
            assert (server.memory()["engine"]["preemptions"] > 0) == (more == tight)
    assert answers[0] == answers[1]
