"""Engines in Ray's actors."""

import statistics
import threading
import time
from pathlib import Path

import pytest

from tests.harness.image_soak import photographs
from tests.harness.images import picture
from tests.harness.processes import descendants, is_running
from tests.harness.ray_cluster import ROOT, start_cluster
from tests.harness.server import GIB, MIB, status_bytes, wait_until

pytestmark = pytest.mark.slow

SCRIPTS = Path(__file__).parent / "scripts"


def test_plain_and_async_actors(cluster, model):
    with cluster.drive(SCRIPTS / "actors.py", model) as driver:
        assert driver.report()["tokens_until_cancelled"] < 64 * 8000 / 10
        split = driver.report()
        ranks = descendants(split["pid"])
        assert (split["tokens"], len(ranks)) == (6, 2)
        driver.resume()
        driver.report()
        wait_until(lambda: not any(map(is_running, ranks)), 10, lambda: "a rank outlives its actor")
        driver.resume()
        driver.finish()


def test_an_actors_resources_become_its_limits(bin_dir, model):
    with (
        start_cluster(bin_dir.parent / "python", num_cpus=6, num_gpus=1) as cluster,
        cluster.drive(SCRIPTS / "shares.py", model) as driver,
    ):
        limits = driver.report()
        assert driver.report() == {"error": ""}
        log = driver.finish()
    shares = {name: one["gpu_memory_utilization"] for name, one in limits.items()}
    assert shares == {"quarter": 0.25, "less": 0.1, "in_group": 0.125, "on_cpu": None}
    assert (limits["quarter"]["threads"], limits["on_cpu"]["threads"]) == (None, 1)
    assert GIB / 2 < limits["on_cpu"]["host_limit_bytes"] < GIB - 20 * MIB
    assert log.count("num_gpus=0.25, so the limit is 0.25 of the GPU's memory") == 1
    assert "num_gpus=0.2, so the limit is 0.2 of the GPU's memory" in log
    assert "memory=1024 MiB" in log


def test_the_example(cluster, model, tmp_path):
    picture(280, 168).save(tmp_path / "photo.jpg")
    with cluster.drive(ROOT / "examples/ray_actors.py", model, tmp_path / "photo.jpg") as driver:
        assert driver.finish().count("Answer: ") == 4


def test_loops_over_large_images_keep_memory_and_processes_flat(cluster, model, tmp_path):
    requests, loops, actor_bytes = 2000, 32, GIB
    for number, file in enumerate(photographs(16, 12_000_000)[8:]):  # from 0.8 megapixels
        (tmp_path / f"{number}.jpg").write_bytes(file)
    arguments = (model, tmp_path, requests, loops, actor_bytes)
    with cluster.drive(SCRIPTS / "image_loops.py", *arguments, seconds=1800) as driver:
        pids = driver.report()["pids"]
        before = descendants(cluster.pid)
        seen, samples, facts = set(), [], {"finished": 0}

        def watch():
            while (finished := facts.get("finished")) is not None:
                # The rest of the resident set is programs, and Ray's object store.
                samples.append((finished, [status_bytes(pid, "RssAnon") for pid in pids]))
                seen.update(descendants(cluster.pid))
                time.sleep(0.1)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        driver.resume()
        while "outputs" not in facts:
            facts = driver.report()
        watcher.join()
        peaks = [status_bytes(pid, "VmHWM") for pid in pids]
        driver.resume()
        driver.finish()

    assert len(facts["outputs"]) == requests
    assert all(tokens > 900 for _, tokens, _ in facts["outputs"])
    reused = [
        cached > 0.8 * tokens for question, tokens, cached in facts["outputs"] if question > 0
    ]
    assert statistics.mean(reused) > 0.9
    assert seen <= before, "a process was started"
    for actor, peak_bytes in enumerate(peaks):
        quarters = [
            statistics.median(sizes[actor] for done, sizes in samples if low <= done < low + 500)
            for low in range(0, requests, 500)
        ]
        print(f"MiB by quarter: {[int(one // MIB) for one in quarters]}, peak {peak_bytes // MIB}")
        assert peak_bytes <= actor_bytes
        # The caches fill in the first half. A quarter brings each actor over 100 MiB of pictures.
        assert quarters[3] <= quarters[2] + 32 * MIB
