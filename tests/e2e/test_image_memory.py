"""Images of any size and number stay within the limits, and leave nothing behind."""

import pytest

from tests.harness.devices import CPU, CUDA
from tests.harness.fitting import complete_distinct, held_to
from tests.harness.image_soak import photographs, soak, variant
from tests.harness.images import FAMILIES, QWEN25, SLOW_GLM, ask, ask_all, chat, file_of, picture
from tests.harness.server import plan, serve, status_bytes, wait_until
from tests.harness.watcher import held_bytes, watch

MIB = 2**20
GIB = 2**30


def check_soak(result, seconds):
    """Sets the last fifth of the time against the second."""
    early = result.resident_bytes_between(0.2 * seconds, 0.4 * seconds)
    late = result.resident_bytes_between(0.8 * seconds, seconds)
    rates = [result.image_tokens_a_second(n * seconds / 5, (n + 1) * seconds / 5) for n in range(5)]
    print(
        f"\n{result.statuses[200]} answers; image tokens a second, by fifths: "
        f"{[round(rate) for rate in rates]}; "
        f"resident {early / MIB:,.1f} MiB, then {late / MIB:,.1f} MiB"
    )
    assert result.errors == set()
    return late / early


@pytest.mark.parametrize("family", [SLOW_GLM, "qwen2.5-vl", "qwen3-vl", "smolvlm"])
def test_a_large_photograph_is_served_at_the_floor(bin_dir, tiny_checkpoint, family, device):
    model = tiny_checkpoint(FAMILIES[family])
    flags = (*device.flags, "--max-model-len", 1024)
    floor_bytes = plan(bin_dir, model, *flags, env=device.env)["floor_bytes"]
    with (
        watch(device.name) as watcher,
        serve(
            bin_dir, model, *flags, "--memory-limit", floor_bytes, env=device.env, watcher=watcher
        ) as server,
    ):
        files = [file_of(picture(4000, 3000, seed), "JPEG") for seed in range(3)]
        assert ask(server, chat(file_of(picture(4000, 3000), "JPEG", quality=98))).status == 200
        replies = ask_all(server, [chat(file, max_tokens=20) for file in files])
        assert [reply.status for reply in replies] == [200] * len(files), replies
        if device is CPU:
            refusal = ask(server, chat(file_of(picture(6000, 5000), "JPEG")))
            assert "image 1" in refusal.error
            assert "decoding its 6000 x 5000 pixels takes" in refusal.error
        assert watcher.usage().peak_bytes <= floor_bytes


def test_hundreds_of_images_in_one_request_take_no_more_than_a_few(
    bin_dir, tiny_checkpoint, device
):
    flags = (
        *device.flags,
        "--max-model-len",
        8192,
        "--max-num-batched-tokens",  # so that both prompts fill a step, which sizes its scratch
        512,
        "--mm-processor-kwargs",
        '{"max_pixels": 12544}',
    )
    files = [file_of(picture(640, 480, seed), "JPEG", quality=30) for seed in range(300)]
    with serve(bin_dir, tiny_checkpoint(QWEN25), *flags, env=device.env) as server:
        held, peaks = [], []
        for count in (60, 300):
            assert ask(server, chat(*files[-count:])).image_tokens == 12 * count
            accounts = server.pool(device.pool_id)["accounts"]
            held.append((accounts["encoded_images"], accounts["scratch"]))
            peaks.append(status_bytes(server.pid, "VmHWM"))
        assert held[0] == held[1]
        # The 240 further ones, decoded at once, would be 211 MiB.
        assert peaks[1] - peaks[0] < 64 * MIB
        assert server.pool("host")["accounts"]["images"] == 0


def test_many_callers_with_distinct_images_on_the_cpu(bin_dir, tiny_checkpoint):
    limit_bytes, seconds = 400 * MIB, 20
    flags = (*CPU.flags, "--max-model-len", 256, "--memory-limit", limit_bytes, "--idle-release", 1)
    flags += ("--kv-cache-memory-bytes", "32MiB")
    files = photographs(24, most_pixels=3_000_000)
    with serve(bin_dir, tiny_checkpoint(QWEN25), *flags) as server:
        idle_bytes = status_bytes(server.pid, "VmRSS")
        result = soak(server, files, callers=16, seconds=seconds, output_tokens=(2, 12))
        assert check_soak(result, seconds) <= 1.03
        assert server.memory()["engine"]["decoded_images"] >= result.statuses[200] > 50
        assert status_bytes(server.pid, "VmHWM") <= limit_bytes
        wait_until(
            lambda: status_bytes(server.pid, "VmRSS") < idle_bytes + 8 * MIB,
            20,
            lambda: f"it holds {status_bytes(server.pid, 'VmRSS')} bytes, and had {idle_bytes}",
        )


def cache_flags(device, is_elastic):
    if not is_elastic:
        return ("--kv-cache-memory-bytes", "32MiB", "--no-enable-prefix-caching", "--reserve")
    # The first thousand make all of it resident. A GPU has no smaller slab.
    return ("--kv-cache-memory-bytes", "16MiB" if device.name == "cpu" else "32MiB")


# The store of encoded images becomes resident as it fills, which takes about 900 of these.
@pytest.mark.parametrize(
    ("is_elastic", "warm_count", "count", "slack_bytes"),
    [
        pytest.param(False, 96, 200, 8 * MIB, id="hundreds"),
        pytest.param(False, 1000, 4000, 3 * MIB, id="thousands", marks=pytest.mark.slow),
        pytest.param(True, 1000, 4000, 3 * MIB, id="prefixes", marks=pytest.mark.slow),
    ],
)
def test_memory_is_level_however_many_different_images_have_come(
    bin_dir, tiny_checkpoint, device, is_elastic, warm_count, count, slack_bytes
):
    flags = (*device.flags, "--max-model-len", 128, "--max-num-seqs", 8)
    flags += cache_flags(device, is_elastic)
    flags += ("--mm-processor-kwargs", '{"max_pixels": 12544}')
    file = file_of(picture(640, 480), "JPEG")
    with serve(bin_dir, tiny_checkpoint(QWEN25, layers=1), *flags, env=device.env) as server:

        def held_after(numbers):
            for first in numbers[::8]:
                bodies = [
                    chat(variant(file, n), max_tokens=1 + n % 8) for n in range(first, first + 8)
                ]
                assert [reply.status for reply in ask_all(server, bodies)] == [200] * 8
            return held_bytes(device.name, server.pid), held_bytes("cpu", server.pid)

        warm = held_after(range(warm_count))
        late = held_after(range(warm_count, warm_count + count))
        assert server.memory()["engine"]["decoded_images"] == warm_count + count
        print(f"on the device and the host: {warm}, then {late}")
        # Each image has 0.9 MiB of pixels.
        assert late[0] - warm[0] <= slack_bytes
        assert late[1] - warm[1] <= slack_bytes


@pytest.mark.slow
@pytest.mark.gpu
def test_7b_serves_64_callers_for_five_minutes_within_both_limits(bin_dir, full_checkpoint):
    seconds = 300
    flags = ("--memory-limit", "20GiB", "--host-memory-limit", "3GiB", "--max-model-len", 4096)
    files = photographs(96, most_pixels=12_000_000)
    with (
        watch("cuda") as watcher,
        serve(bin_dir, full_checkpoint(QWEN25), *CUDA.flags, *flags, watcher=watcher) as server,
    ):
        result = soak(server, files, callers=64, seconds=seconds, output_tokens=(16, 128))
        peak_bytes, host_peak_bytes = watcher.usage().peak_bytes, status_bytes(server.pid, "VmHWM")
        print(f"\npeaks: {peak_bytes / MIB:,.0f} MiB on the GPU, {host_peak_bytes / MIB:,.0f} MiB")
        assert abs(check_soak(result, seconds) - 1) <= 0.03
        assert peak_bytes <= 20 * GIB
        assert host_peak_bytes <= 3 * GIB


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("limit_gib", [14.5, 7.5])
def test_qwen35_9b_serves_with_its_tower_on_a_small_card(bin_dir, full_checkpoint, limit_gib):
    model, limit_bytes = full_checkpoint(FAMILIES["qwen3.5"]), int(limit_gib * GIB)
    flags = ("--max-model-len", 8192, "--memory-limit", limit_bytes)
    with held_to(limit_bytes, bin_dir, model, CUDA, *flags) as server:
        complete_distinct(server, model, 32, (100, 7900), (64, 256))
        bodies = [chat(file, max_tokens=64) for file in photographs(16, most_pixels=12_000_000)]
        assert all(reply.image_tokens > 0 for reply in ask_all(server, bodies))
