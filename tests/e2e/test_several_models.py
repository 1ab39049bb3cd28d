"""Several models behind one port and one limit: they load on first use, share, and take turns."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU, CUDA
from tests.harness.load import complete_all, completion
from tests.harness.server import GIB, MIB, plimsoll, ps, serve, status_bytes, wait_until
from tests.harness.several import (
    awake,
    body_for,
    interleave,
    limit_for_two,
    serve_all,
    standings,
    swap_count,
)
from tests.harness.watcher import watch
from tests.server.wire import ask, begin, control, error_of, finish

FAMILIES = {"a": "Llama-3.1-8B-Instruct", "b": "Qwen2.5-7B-Instruct", "c": "Qwen3-8B"}
SIZES = ("--max-model-len", 1024, "--max-num-batched-tokens", 128, "--kv-slab-size", "2MiB")


@pytest.fixture(scope="module")
def models(tiny_checkpoint):
    return {name: tiny_checkpoint(family) for name, family in FAMILIES.items()}


@pytest.fixture(scope="module")
def two_fit(bin_dir, models):
    return limit_for_two(bin_dir, models, *SIZES)


@pytest.fixture
def tight_server(bin_dir, models, two_fit):
    with serve_all(bin_dir, models, *CPU.flags, *SIZES, "--memory-limit", two_fit) as server:
        yield server


def short(name):
    return completion([5, 6, 7], 4) | {"model": name}


def use(server, name):
    complete_all(server.url, [short(name)])
    wait_until(lambda: standings(server)[name]["state"] == "idle", 5, lambda: standings(server))


def check_interleaving(server, results, seen):
    counts = Counter(body["model"] for body, _, _ in results)
    print(f"\n{dict(counts)} answers; {swap_count(server)} swaps; the longest took", end=" ")
    print(f"{max(seconds for _, _, seconds in results):.1f} s")
    assert counts.keys() == FAMILIES.keys()
    assert swap_count(server) >= 3
    assert any(len(names) == 2 for names in seen)


def test_three_models_of_which_two_fit_serve_an_interleaved_load(bin_dir, tiny_checkpoint):
    wide = {"intermediate_size": 32768}
    models = {name: tiny_checkpoint(family, overrides=wide) for name, family in FAMILIES.items()}
    limit_bytes = limit_for_two(bin_dir, models, *SIZES)
    files = [file for folder in models.values() for file in folder.glob("*.safetensors")]
    assert sum(file.stat().st_size for file in files) > limit_bytes
    with serve_all(bin_dir, models, *CPU.flags, *SIZES, "--memory-limit", limit_bytes) as server:
        results, seen = interleave(server, models, 6, 4, (4, 24), (2, 6))
        check_interleaving(server, results, seen)
        peak_bytes = status_bytes(server.pid, "VmHWM")
    print(f"peak {peak_bytes / MIB:,.0f} of {limit_bytes / MIB:,.0f} MiB")
    assert peak_bytes <= limit_bytes
    for name, folder in models.items():
        own = [(body, answer) for body, answer, _ in results if body["model"] == name][:6]
        with serve(bin_dir, folder, *CPU.flags, *SIZES, "--served-model-name", name) as alone:
            assert complete_all(alone.url, [body for body, _ in own]) == [a for _, a in own]


@pytest.mark.slow
@pytest.mark.gpu
def test_three_models_at_their_published_shapes_take_turns(bin_dir, full_checkpoint):
    models = {name: full_checkpoint(family) for name, family in FAMILIES.items()}
    limit_bytes = 40 * GIB
    flags = (*CUDA.flags, "--max-model-len", 8192, "--memory-limit", limit_bytes)
    with watch("cuda") as watcher, serve_all(bin_dir, models, *flags, watcher=watcher) as server:
        results, seen = interleave(server, models, 96, 45, (100, 4000), (16, 256))
        check_interleaving(server, results, seen)
        peak_bytes = watcher.usage().peak_bytes
        print(f"peak {peak_bytes / MIB:,.0f} of {limit_bytes / MIB:,.0f} MiB")
        assert peak_bytes <= limit_bytes


def test_models_load_on_first_use_and_the_least_recently_used_sleeps(tight_server):
    assert awake(tight_server) == set()
    for name, expected in zip("abacb", ["a", "ab", "ab", "ac", "cb"], strict=True):
        use(tight_server, name)
        assert awake(tight_server) == set(expected)


def test_a_busy_model_finishes_its_request_before_it_sleeps(tight_server):
    long = completion([5, 6, 7], 900)
    streams = [begin(tight_server, "/v1/completions", long | {"model": name}) for name in "ab"]
    wait_until(lambda: awake(tight_server) == {"a", "b"}, 10, tight_server.memory)
    use(tight_server, "c")
    assert [finish(stream).status for stream in streams] == [200, 200]
    assert swap_count(tight_server) >= 1


def test_a_paused_model_makes_room_and_goes_on_later(tight_server):
    request = begin(tight_server, "/v1/completions", completion([5, 6], 900) | {"model": "a"})
    wait_until(lambda: standings(tight_server)["a"]["generated_tokens"], 10, tight_server.memory)
    control(tight_server, "/pause?mode=keep&model=a")
    for name in "bc":
        use(tight_server, name)
    assert awake(tight_server) == {"b", "c"}
    control(tight_server, "/resume")
    assert finish(request).status == 200


@pytest.mark.slow
def test_the_free_memory_goes_to_the_model_that_has_the_load(bin_dir, models, two_fit):
    two = {name: models[name] for name in "ab"}
    limit_bytes = two_fit + 32 * MIB
    random = Random(0)

    def flood(server, name):
        bodies = [body_for(name, two[name], random, (900, 900), (30, 60)) for _ in range(20)]
        complete_all(server.url, bodies)
        return {name: model["device_bytes"] for name, model in standings(server).items()}

    with serve_all(bin_dir, two, *CPU.flags, *SIZES, "--memory-limit", limit_bytes) as server:
        use(server, "b")
        first, second = flood(server, "a"), flood(server, "b")
        assert first["a"] > second["a"] + 16 * MIB
        assert second["b"] > first["b"] + 16 * MIB
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: flood(server, name), "ab"))
        assert swap_count(server) == 0
        assert status_bytes(server.pid, "VmHWM") <= limit_bytes


def test_large_requests_of_a_sleeping_model_wait_and_hold_up_no_other(bin_dir, models):
    """Each context is fitted to the whole limit, so a sleeper has the least room that it can."""
    two = {"a": models["b"], "b": models["a"]}
    large = short("a") | {"user": "x" * 10 * MIB}
    with serve_all(bin_dir, two, *CPU.flags, "--memory-limit", "200MiB") as server:
        use(server, "b")
        error_of(ask(server, "/v1/completions", large), 429)
        wait_until(lambda: ask(server, "/v1/completions", large).status == 200, 10, server.memory)

        control(server, "/pause?mode=keep&model=a")
        use(server, "b")
        body = completion([5], 12000, logprobs=20) | {"model": "a"}
        held = [begin(server, "/v1/completions", body) for _ in range(12)]
        control(server, "/sleep?model=b")
        control(server, "/wake_up?model=b")
        use(server, "b")
        assert 0 < standings(server)["a"]["waiting_sequences"] < len(held)
        for request in held:
            request.close()


def test_routes_know_every_model(bin_dir, tight_server):
    server = tight_server
    assert [card["id"] for card in server.request("/v1/models")["data"]] == ["a", "b", "c"]
    assert server.request("/model_info?model=c")["plan"]["architecture"] == "Qwen3"
    assert server.request("/tokenize", {"model": "b", "prompt": "hello"})["tokens"]
    assert awake(server) == set()
    assert "a, b, c" in error_of(ask(server, "/v1/completions", completion([5], 1)), 400)["message"]
    assert "a, b, c" in error_of(ask(server, "/v1/completions", short("d")), 404)["message"]
    assert server.request("/v1/completions", short("b"))["model"] == "b"

    text = ask(server, "/metrics").data.decode()
    assert text.count("# TYPE vllm:generation_tokens_total") == 1
    (family,) = [f for f in text_string_to_metric_families(text) if "vllm:num_requests_r" in f.name]
    assert [sample.labels["model_name"] for sample in family.samples] == ["a", "b", "c"]

    assert server.request("/is_sleeping") == {"is_sleeping": False}
    control(server, "/sleep?model=b")
    assert server.request("/is_sleeping?model=b") == {"is_sleeping": True}
    assert ask(server, "/v1/completions", short("b")).status == 503
    use(server, "a")
    control(server, "/sleep")
    assert awake(server) == set()
    control(server, "/wake_up")
    use(server, "b")
    assert len([engine for engine in ps(bin_dir)["engines"] if engine["pid"] == server.pid]) == 3
    assert plimsoll(bin_dir, "stop", server.port).returncode == 0


def test_a_model_that_fails_leaves_the_others_serving(bin_dir, models, tmp_path):
    unknown = edited_copy(models["b"], tmp_path / "b", lambda c: c.update(architectures=["Odd"]))
    cut_short = shutil.copytree(models["c"], tmp_path / "c")
    all_three = {"b": unknown, "a": models["a"], "c": cut_short}
    with serve_all(bin_dir, all_three, *CPU.flags, *SIZES, "--memory-wait", 1) as server:
        (weights,) = cut_short.glob("*.safetensors")
        whole = weights.read_bytes()
        weights.write_bytes(whole[: len(whole) // 2])
        for name, cause in (("b", "Odd"), ("c", weights.name)):
            assert cause in error_of(ask(server, "/v1/completions", short(name)), 503)["message"]
            assert cause in standings(server)[name]["error"]
            use(server, "a")
        assert ask(server, "/health").status == 200
        assert [card["id"] for card in server.request("/v1/models")["data"]] == ["a", "c"]
        weights.write_bytes(whole)
        use(server, "c")
        assert standings(server)["c"]["error"] is None
