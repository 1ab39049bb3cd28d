"""However a download ends, the cache holds only whole files, and the next start completes it."""

import contextlib
import ctypes
import itertools
import os
import shutil
import signal
import struct
import threading
import time

import pytest
from huggingface_hub import scan_cache_dir

from tests.checkpoint.downloads import FILES, SHARD, SHARDS, contents, ranges, spoil
from tests.checkpoint.mock_hub import REPO, etag_of
from tests.harness.namespaces import small_disk
from tests.harness.server import MIB, plimsoll, start, wait_until

BLOBS = {etag_of(name, content): content for name, content in FILES.items()}


def assert_undamaged(cache):
    for blob in cache.glob("*/blobs/*"):
        assert blob.suffix == ".incomplete" or blob.read_bytes() == BLOBS[blob.name]
    for file in cache.glob("*/snapshots/*/*"):
        assert file.read_bytes() == FILES[file.name]
    for ref in cache.glob("*/refs/*"):
        assert (ref.parents[1] / "snapshots" / ref.read_text() / "config.json").is_file()


def request_count(probe, hub):
    """Of a whole download."""
    probe.fetch("weights", "main", "scratch")
    return len(hub.requests)


def at_request(hub, number, action):
    """`action` gets the reply to that request from now, counted from 0, before it is sent."""
    numbers = itertools.count()
    hub.tamper = lambda request, reply: next(numbers) == number and action(reply)


def wait_for_bytes(file, size_bytes):
    wait_until(lambda: file.exists() and file.stat().st_size == size_bytes, 30, file.exists)


def fill(folder, what):
    folder.mkdir()
    with contextlib.suppress(OSError):
        for number in itertools.count():
            (folder / str(number)).write_bytes(bytes(MIB if what == "bytes" else 0))


@contextlib.contextmanager
def names_created_in(folder):
    """Gives a list, which at the end holds them all, however briefly they were there."""
    libc, created_or_moved_in = ctypes.CDLL(None), 0x180
    names = []
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb") as watch:
        assert libc.inotify_add_watch(watch.fileno(), bytes(folder), created_or_moved_in) >= 0
        yield names
        while head := watch.read(16):
            names.append(watch.read(struct.unpack("iIII", head)[3]).rstrip(b"\0").decode())


def test_a_snapshot_never_holds_anything_but_the_models_files(probe):
    with names_created_in(probe.fetch("config")) as names:
        probe.fetch()
    assert sorted(names) == sorted(FILES.keys() - {"config.json"})


@pytest.mark.parametrize("target", ["the blob", "another"])
def test_a_link_whose_blob_is_gone_is_mended(probe, target):
    link = probe.fetch() / SHARD
    probe.blob.unlink()
    if target == "another":
        link.unlink()
        link.symlink_to("../../blobs/gone")
    assert contents(probe.fetch()) == FILES


@pytest.mark.parametrize("what", ["bytes", pytest.param("inodes", marks=pytest.mark.slow)])
def test_the_disk_fills_at_each_request_in_turn(probe, hub, tmp_path_factory, what):
    messages = []
    with small_disk(tmp_path_factory.mktemp("disk"), 2 * MIB, 100) as disk:
        cache, filler = disk / "cache", disk / "filler"
        for number in range(request_count(probe, hub)):
            at_request(hub, number, lambda _: fill(filler, what))
            process = probe.start("weights", "main", cache)
            _, log = process.communicate(timeout=60)
            if process.returncode != 0:
                assert process.returncode == 1
                assert str(cache) in log
                assert "HF_HUB_CACHE" in log, log
                messages.append(log)
            assert_undamaged(cache)
            shutil.rmtree(filler)
            assert contents(probe.fetch("weights", "main", cache)) == FILES
            assert not list(cache.rglob("*.incomplete")) + list(cache.rglob("*.tmp"))
            shutil.rmtree(cache)
    assert any("No space left on device" in log and "resumes" in log for log in messages)
    assert what == "inodes" or any("has 0 B free" in log for log in messages)


def test_it_is_killed_at_each_request_in_turn(probe, hub):
    is_reached = threading.Event()

    def stall_halfway(reply):
        reply.stall_at = len(reply.body) // 2
        is_reached.set()

    for number in range(request_count(probe, hub)):
        is_reached.clear()
        at_request(hub, number, stall_halfway)
        process = probe.start()
        assert is_reached.wait(30)
        time.sleep(0.001 * (number % 5))  # so that it is caught at different points
        process.kill()
        process.wait()
        assert_undamaged(probe.cache)
        hub.tamper = lambda request, reply: None
        assert contents(probe.fetch()) == FILES
        assert not scan_cache_dir(probe.cache).warnings
        shutil.rmtree(probe.cache)
    assert sum(process.returncode == -signal.SIGKILL for process in probe.started) >= len(FILES)


@pytest.mark.slow
def test_a_connection_that_keeps_dropping_ends_with_what_has_come(probe, hub):
    spoil(hub, times=6, cut_at=1000)
    assert f"{SHARD} stopped at 5.86 KiB, after 6 attempts" in probe.error()
    assert "run the same command again" in probe.log
    assert_undamaged(probe.cache)
    assert contents(probe.fetch()) == FILES
    assert ranges(hub)[-1] == "bytes=6000-"


def test_processes_that_start_together_download_each_file_once(probe, hub):
    hub.tamper = lambda request, reply: request.method == "GET" and time.sleep(0.05)
    for process in [probe.start() for _ in range(4)]:
        assert contents(probe.finish(process, 0)) == FILES
    names = [it.name for it in hub.requests if (it.host, it.method) == ("hub", "GET")]
    assert len(names) == sum(map(bool, BLOBS.values()))  # an empty file takes no request
    assert [len(hub.downloads(shard)) for shard in SHARDS] == [1, 1, 1]
    assert_undamaged(probe.cache)


def test_a_waiting_process_takes_over_from_one_that_is_killed(probe, hub):
    spoil(hub, times=1, stall_at=1000)
    first = probe.start()
    wait_for_bytes(probe.partial, 1000)
    second = probe.start()
    assert f"waiting for another download of {SHARD}" in second.stderr.readline()
    first.kill()
    assert contents(probe.finish(second, 0)) == FILES
    assert ranges(hub) == [None, "bytes=1000-"]


@pytest.mark.parametrize("length", [5, len(FILES["tokenizer.json"])])
def test_a_small_file_that_a_crash_left_as_zeros_is_fetched_again(probe, length):
    left = probe.repo / f"blobs/{etag_of('tokenizer.json', FILES['tokenizer.json'])}.incomplete"
    left.parent.mkdir(parents=True)
    left.write_bytes(bytes(length))
    assert contents(probe.fetch()) == FILES
    assert "tokenizer.json fails its SHA-1 check" in probe.log


def test_a_small_file_that_keeps_arriving_damaged_stays_out(probe, hub):
    numbers = itertools.count()

    def damage(request, reply):
        if (request.method, request.name) == ("GET", "config.json"):
            reply.body = b"%d" % next(numbers) + reply.body[1:]

    hub.tamper = damage
    assert "config.json arrived damaged twice" in probe.error()
    assert_undamaged(probe.cache)


def test_a_mirror_whose_etag_only_looks_like_gits_still_serves(probe, hub):
    spoil(hub, "tokenizer.json", "hub", "HEAD", headers={"ETag": "a" * 40})
    assert contents(probe.fetch()) == FILES


def test_ctrl_c_says_that_the_next_start_resumes_and_it_does(bin_dir, probe, hub, tiny_checkpoint):
    files = contents(tiny_checkpoint("Qwen3-0.6B"))
    hub.publish(files)
    weights = "model.safetensors"
    spoil(hub, weights, times=1, stall_at=1000)
    env = probe.environment | {"HF_HUB_CACHE": str(probe.cache), "HF_HUB_OFFLINE": "0"}
    env |= {"HF_HOME": str(probe.home), "HF_TOKEN": "", "no_proxy": "*"}
    with start(bin_dir, REPO, "--device", "cpu", env=env) as server:
        wait_for_bytes(probe.repo / f"blobs/{etag_of(weights, files[weights])}.incomplete", 1000)
        assert server.stop(signal.SIGINT) == 0
        assert "the next start resumes it" in server.log
    result = plimsoll(bin_dir, "run", REPO, "Hi", "--device", "cpu", "--max-tokens", 2, env=env)
    assert result.returncode == 0, result.stderr
    assert "downloading the remaining" in result.stderr
    assert hub.downloads(weights)[-1].headers["Range"] == "bytes=1000-"
