"""A pipeline's memory follows its limit and not its traffic, and comes back."""

import contextlib
import io
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from bench.pipeline_load import Client, RefusedError, photograph, send, write_files
from tests.harness.fitting import complete_distinct
from tests.harness.repository import STDDEV, config_text, write_repository
from tests.harness.server import GIB, MIB, plan, plimsoll, serve, status_bytes, wait_until
from tests.harness.watcher import held_bytes, watch

LEVEL = 1 / 255 / min(STDDEV)
TRITON_FLAGS = (
    "--allow-metrics=1",
    "--log-verbose=0",
    *("--metrics-config", "summary_latencies=true"),
    "--pinned-memory-pool-byte-size=1073741824",
    "--cuda-memory-pool-byte-size=0:1073741824",
)


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("jpegs"), 40, most_height=720)


@pytest.fixture(scope="module")
def full_files(bin_dir):
    return write_files(bin_dir.parent / "jpegs", 300)


def serving(bin_dir, folder, device, *flags, watcher=None):
    flags = ("--model-repository", folder, "--device", device, *flags)
    return serve(bin_dir, None, *flags, watcher=watcher)


def wait_for_bytes(server, device, most_bytes, seconds):
    wait_until(
        lambda: held_bytes(device, server.pid) <= most_bytes,
        seconds,
        lambda: f"it holds {held_bytes(device, server.pid)} bytes: {server.memory()}",
    )


def run_round(server, device, paths, requests, clients, seed):
    """Gives its peak."""
    with watch(device) as watcher:
        watcher.follow(server.pid)
        load = send(server.port, paths, requests, clients, seed)
        peak_bytes = watcher.usage().peak_bytes
    print(
        f"\n{load.images:,} images at {load.images_a_second:,.0f} a second; peak "
        f"{peak_bytes / MIB:,.0f} MiB, VmHWM {status_bytes(server.pid, 'VmHWM') / MIB:,.0f} MiB; "
        f"{server.memory()['pipelines']}"
    )
    # Either device may get a file, and they round differently.
    assert load.largest_change <= (0 if device == "cpu" else 2.01 * LEVEL)
    return peak_bytes


def test_two_rounds_on_the_cpu_keep_to_the_limit_and_all_comes_back(bin_dir, tmp_path, small_files):
    limit_bytes = 200 * MIB
    flags = ("--memory-limit", limit_bytes, "--idle-release", 1, *TRITON_FLAGS)
    with serving(bin_dir, write_repository(tmp_path), "cpu", *flags) as server:
        idle_bytes = held_bytes("cpu", server.pid)
        first, second = (run_round(server, "cpu", small_files, 120, 6, seed) for seed in (0, 1))
        assert second <= first + 8 * MIB
        assert status_bytes(server.pid, "VmHWM") <= limit_bytes
        wait_for_bytes(server, "cpu", idle_bytes + 6 * MIB, 10)


def test_unloading_gives_everything_back(bin_dir, tmp_path, small_files):
    flags = ("--model-control-mode=explicit", "--load-model=dali")
    with serving(bin_dir, write_repository(tmp_path), "cpu", *flags) as server:
        idle_bytes = held_bytes("cpu", server.pid)
        with contextlib.closing(Client(server.port)) as client:
            client.infer([path.read_bytes() for path in small_files[-8:]])
        assert held_bytes("cpu", server.pid) > idle_bytes + 24 * MIB
        server.request("/v2/repository/models/dali/unload", {})
        assert held_bytes("cpu", server.pid) < idle_bytes + 6 * MIB


@pytest.mark.gpu
def test_unloading_gives_the_gpu_back(bin_dir, tmp_path, small_files):
    flags = ("--model-control-mode=explicit", "--load-model=dali")
    with serving(bin_dir, write_repository(tmp_path), "cuda", *flags) as server:
        with contextlib.closing(Client(server.port)) as client:
            client.infer([path.read_bytes() for path in small_files[-8:]])
        assert server.memory()["pipelines"]["gpu_samples"] > 0
        assert held_bytes("cuda", server.pid) > 0
        server.request("/v2/repository/models/dali/unload", {})
        wait_for_bytes(server, "cuda", 0, 5)


def test_an_image_that_can_never_fit_is_refused_with_the_figures(bin_dir, tmp_path, small_files):
    file = io.BytesIO()
    photograph(64, 64, 0).resize((8000, 6000)).save(file, "JPEG", progressive=True, quality=20)
    with (
        serving(bin_dir, write_repository(tmp_path), "cpu", "--memory-limit", "200MiB") as server,
        contextlib.closing(Client(server.port)) as client,
    ):
        good = small_files[0].read_bytes()
        with pytest.raises(RefusedError, match=r"image 2 of 2: decoding it would take 1\d\d"):
            client.infer([good, file.getvalue()])
        assert client.infer([good])[0].shape == (1, 3, 512, 512)


def test_an_image_that_waits_for_room_holds_up_no_other(bin_dir, tmp_path, small_files):
    """The replies that nobody reads fill the room, so the large image waits until they are read."""
    small, large = small_files[0].read_bytes(), io.BytesIO()
    Image.new("RGB", (7500, 7500)).save(large, "JPEG", progressive=True)
    write_repository(tmp_path)
    write_repository(tmp_path, "tiny", side=32)
    flags = ("--memory-limit", "280MiB", "--threads", 1)
    with serving(bin_dir, tmp_path, "cpu", *flags) as server, contextlib.ExitStack() as stack:
        *deaf, patient, other = (
            stack.enter_context(contextlib.closing(Client(server.port))) for _ in range(6)
        )
        for client in deaf:
            client.send([small] * 8)
        wait_until(
            lambda: server.pool("host")["accounts"]["requests"] >= 48 * MIB, 10, server.memory
        )
        patient.send([large.getvalue()], "tiny")
        for _ in range(20):
            assert other.infer([small], "tiny")[0].shape == (1, 3, 32, 32)
        assert server.memory()["pipelines"]["running_calls"] >= 2, "nothing had to wait"
        # All at once, since any of them may be waiting for the room of another's reply.
        with ThreadPoolExecutor(len(deaf)) as pool:
            for (output,) in pool.map(Client.receive, deaf):
                assert output.shape == (8, 3, 512, 512)
        assert patient.receive()[0].shape == (1, 3, 32, 32)


def test_a_sleeping_model_wakes_beside_a_busy_pipeline(
    bin_dir, tmp_path, tiny_checkpoint, small_files
):
    model = tiny_checkpoint("Qwen2.5-7B-Instruct", overrides={"vocab_size": 2**16})
    flags = ("--device", "cpu", "--max-model-len", 256, "--fit", "off")
    limit_bytes = plan(bin_dir, model, *flags)["floor_bytes"] + 100 * MIB
    flags += ("--model-repository", write_repository(tmp_path), "--memory-limit", limit_bytes)
    batch = [small_files[0].read_bytes()] * 8
    with (
        serve(bin_dir, model, *flags, "--sleep-after", 1) as server,
        contextlib.ExitStack() as stack,
    ):
        clients = [stack.enter_context(contextlib.closing(Client(server.port))) for _ in range(3)]
        server.wait_for_state("asleep")
        for client in clients:
            client.send(batch)
        wait_until(lambda: server.memory()["pipelines"]["cpu_samples"] >= 8, 10, server.memory)
        time.sleep(0.5)  # for the other batches, if the limit lets them in
        complete_distinct(server, model, 2, (4, 8), (2, 3))
        # In any order, since an unread reply holds the room that the other batches wait for.
        with ThreadPoolExecutor(len(clients)) as pool:
            assert all(pool.map(Client.receive, clients))


def test_a_limit_with_no_room_for_one_batch_stops_the_load(bin_dir, tmp_path):
    write_repository(tmp_path, side=2048, config=config_text(side=2048))
    flags = ("--model-repository", tmp_path, "--port", 0, "--device", "cpu")
    result = plimsoll(bin_dir, "serve", *flags, "--memory-limit", "200MiB")
    assert result.returncode == 1
    assert "386 MiB of it for the outputs of one batch" in result.stderr


@pytest.mark.gpu
def test_a_tight_limit_means_fewer_images_at_once(bin_dir, tmp_path, full_files):
    limit_bytes = 540 * MIB
    flags = ("--memory-limit", limit_bytes, "--host-memory-limit", "1.5GiB", "--sleep-after", 1)
    with (
        watch("cuda") as watcher,
        serving(bin_dir, write_repository(tmp_path), "cuda", *flags, watcher=watcher) as server,
    ):
        for seed in range(2):
            before = server.memory()["pipelines"]["gpu_samples"]
            run_round(server, "cuda", full_files, 600, 8, seed)
            assert server.memory()["pipelines"]["gpu_samples"] > before + 500
            wait_for_bytes(server, "cuda", 0, 10)
        assert watcher.usage().peak_bytes <= limit_bytes
        assert status_bytes(server.pid, "VmHWM") <= 1.5 * GIB


@pytest.mark.gpu
def test_shapes_that_stretch_the_drivers_surfaces_keep_to_the_limit(bin_dir, tmp_path):
    """It keeps the greatest width by the greatest height, though no picture is so large."""
    limit_bytes, paths = 560 * MIB, []
    for size in [(4096, 64), (64, 4096), (900, 700)]:
        for subsampling in range(3):
            paths.append(tmp_path / f"{len(paths)}.jpg")
            photograph(*size, 0).save(paths[-1], subsampling=subsampling)
    folder = write_repository(tmp_path / "models")
    with serving(bin_dir, folder, "cuda", "--memory-limit", limit_bytes) as server:
        for count in (1, 4, 6, 9):
            assert run_round(server, "cuda", paths[:count][::-1], 400, 4, count) <= limit_bytes
            gpu = server.pool("gpu0")
            assert gpu["measured_bytes"] <= gpu["charged_bytes"] <= limit_bytes
        assert server.memory()["pipelines"]["gpu_samples"] > 2000


@pytest.mark.gpu
def test_a_language_model_and_a_pipeline_share_one_limit(
    bin_dir, tmp_path, tiny_checkpoint, full_files
):
    model, limit_bytes = tiny_checkpoint("Qwen3-0.6B"), 900 * MIB
    flags = ("--model-repository", write_repository(tmp_path), "--device", "cuda")
    flags += ("--memory-limit", limit_bytes, "--max-model-len", 2048, "--sleep-after", 2)
    with watch("cuda") as watcher, serve(bin_dir, model, *flags, watcher=watcher) as server:
        with ThreadPoolExecutor() as threads:
            images = threads.submit(run_round, server, "cuda", full_files, 800, 8, 0)
            while not images.done():
                complete_distinct(server, model, 64, (100, 1900), (16, 128))
            images.result()
        assert server.memory()["pipelines"]["gpu_samples"] > 1000
        wait_for_bytes(server, "cuda", 0, 10)
        # The pipeline wakes first this time.
        before = server.memory()["pipelines"]["gpu_samples"]
        run_round(server, "cuda", full_files, 600, 8, 1)
        complete_distinct(server, model, 64, (100, 1900), (16, 128))
        assert server.memory()["pipelines"]["gpu_samples"] > before + 500
        assert watcher.usage().peak_bytes <= limit_bytes


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("is_limited", [True, False], ids=["1GiB", "no_limit"])
def test_two_rounds_of_20000_requests_on_the_gpu(bin_dir, tmp_path, full_files, is_limited):
    own_flags = ("--memory-limit", "1GiB", "--idle-release", 2, "--sleep-after", 6)
    flags = (*TRITON_FLAGS, *(own_flags if is_limited else ()))
    with (
        watch("cuda") as watcher,
        serving(bin_dir, write_repository(tmp_path), "cuda", *flags, watcher=watcher) as server,
    ):
        first, second = (run_round(server, "cuda", full_files, 20_000, 16, n) for n in (0, 1))
        assert second <= first
        wait_for_bytes(server, "cuda", 350 * MIB, 4 if is_limited else 70)
        idle_bytes, host_bytes = held_bytes("cuda", server.pid), held_bytes("cpu", server.pid)
        print(f"idle: {idle_bytes / MIB:,.0f} MiB, and {host_bytes / MIB:,.0f} MiB resident")
        assert idle_bytes > 0
        if is_limited:
            assert watcher.usage().peak_bytes <= GIB
            wait_for_bytes(server, "cuda", 0, 10)
