"""/metrics, as Prometheus's own client reads it, after loads whose figures are known."""

import shutil
from random import Random

import pytest
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.utils import floatToGoString

from tests.harness.load import complete_all, completion, random_tokens
from tests.harness.server import MIB, plan, serve, status_bytes, wait_until
from tests.server.wire import Stream, ask, begin, control, error_of, finish

NAME = 'a "tiny"\\model'
ENDLESS = {"prompt": [5] * 1600, "max_tokens": 6000, "ignore_eos": True, "n": 2}


class Scrape:
    def __init__(self, server):
        response = ask(server, "/metrics")
        assert response.status == 200
        assert response.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        self.families = list(text_string_to_metric_families(response.data.decode()))
        self.samples = [sample for family in self.families for sample in family.samples]

    def find(self, name, **labels):
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def __call__(self, name, **labels):
        (sample,) = self.find(name, **labels)
        return sample.value

    def total(self, name, **labels):
        return sum(sample.value for sample in self.find(name, **labels))


def growth_since(before, server, endings):
    """How a series has grown, once so many more sequences have ended."""

    def settled():
        now = Scrape(server)
        name = "vllm:request_success_total"
        is_idle = now("vllm:num_requests_running") == 0
        return is_idle and now.total(name) == before.total(name) + endings and now

    after = wait_until(settled, 60, server.memory)
    return lambda name, **labels: after.total(name, **labels) - before.total(name, **labels)


@pytest.fixture(scope="module")
def server(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=1)
    with serve(bin_dir, model, "--device", "cpu", "--served-model-name", NAME) as server:
        yield server


def test_tokens_endings_and_prefix_hits(server):
    before = Scrape(server)
    prompt = random_tokens(Random(1), 100, 2000)
    (first,) = complete_all(server.url, [completion(prompt, 7)])
    server.request("/v1/completions", completion(prompt, 30, stop_token_ids=first.tokens[:1]))
    server.request("/v1/completions", completion([9] * 10, 4, n=3))
    grown = growth_since(before, server, 5)

    assert grown("vllm:request_success_total", finished_reason="length") == 4
    assert grown("vllm:request_success_total", finished_reason="stop") == 1
    for name in ("prompt_tokens_total", "request_prompt_tokens_sum", "prefix_cache_queries_total"):
        assert grown(f"vllm:{name}") == 230
    assert grown("vllm:prefix_cache_hits_total") == grown("vllm:gpu_prefix_cache_hits_total") == 96
    assert grown("vllm:generation_tokens_total") == 20
    assert grown("vllm:request_generation_tokens_sum") == 20
    buckets = ("1.0", "2.0", "5.0", "10.0", "+Inf")
    counts = [grown("vllm:request_generation_tokens_bucket", le=le) for le in buckets]
    assert counts == [1, 1, 4, 5, 5]
    assert grown("vllm:request_max_num_generation_tokens_sum") == 7 + 1 + 4
    assert grown("vllm:request_params_max_tokens_sum") == 7 + 30 + 3 * 4
    assert (grown("vllm:request_params_n_count"), grown("vllm:request_params_n_sum")) == (3, 5)
    # A choice's last token is never fed back.
    assert grown("vllm:iteration_tokens_total_sum") == 230 - 96 + 20 - 5
    assert grown("vllm:time_to_first_token_seconds_count") == 5
    assert grown("vllm:inter_token_latency_seconds_count") == 15
    assert grown("vllm:time_per_output_token_seconds_count") == 15

    queue, prefill, decode, inference = (
        grown(f"vllm:request_{phase}_time_seconds_sum")
        for phase in ("queue", "prefill", "decode", "inference")
    )
    assert min(queue, prefill, decode) > 0
    assert inference == pytest.approx(prefill + decode)
    assert grown("vllm:time_to_first_token_seconds_sum") == pytest.approx(queue + prefill)
    assert grown("vllm:inter_token_latency_seconds_sum") == pytest.approx(decode)
    assert grown("vllm:e2e_request_latency_seconds_sum") == pytest.approx(queue + inference)


def test_gauges_follow_a_request_that_is_then_aborted(server):
    before = Scrape(server)
    stream = Stream(server, ENDLESS)
    wait_until(lambda: Scrape(server)("vllm:num_requests_running") == 2, 30, server.memory)
    control(server, "/pause?mode=keep")
    held = begin(server, "/v1/completions", {"prompt": "a"})
    wait_until(lambda: Scrape(server)("vllm:num_requests_waiting") == 1, 30, server.memory)
    scrape = Scrape(server)
    (info,) = scrape.find("vllm:cache_config_info", block_size="16", enable_prefix_caching="True")
    blocks = scrape("vllm:kv_cache_usage_perc") * int(info.labels["num_gpu_blocks"])
    generated = scrape("vllm:generation_tokens_total") - before("vllm:generation_tokens_total")
    assert blocks == pytest.approx((1600 + generated) / 16, abs=3)
    assert scrape("vllm:gpu_cache_usage_perc") == scrape("vllm:kv_cache_usage_perc")
    assert server.request("/load") == {"server_load": 2}

    stream.close()
    held.close()
    grown = growth_since(before, server, 3)
    control(server, "/resume")
    assert grown("vllm:request_success_total", finished_reason="abort") == 3
    assert grown("vllm:e2e_request_latency_seconds_count") == 0
    assert Scrape(server)("vllm:kv_cache_usage_perc") == 0


def test_sleep_state(server):
    def states():
        samples = Scrape(server).find("vllm:engine_sleep_state")
        return [sample.labels["sleep_state"] for sample in samples if sample.value]

    before = Scrape(server)
    assert states() == ["awake"]
    request = begin(server, "/v1/completions", ENDLESS)
    wait_until(lambda: server.sequences() == 2, 30, server.memory)
    control(server, "/sleep")
    error_of(finish(request), 503)
    assert states() == ["discard_all"]
    assert Scrape(server)("plimsoll:memory_account_bytes", account="weights") == 0
    control(server, "/wake_up")
    assert states() == ["awake"]
    grown = growth_since(before, server, 2)
    assert grown("vllm:request_success_total", finished_reason="abort") == 2


def test_http_series_count_requests_and_clients_cannot_add_any(server):
    before = Scrape(server)
    body = b'{"prompt": "a b"}'
    reply_bytes = len(ask(server, "/tokenize", body).data) + len(
        ask(server, "/tokenize", b"{").data
    )
    for index in range(20):
        ask(server, f"/nowhere/{index}", method=f"M{index}")
        ask(server, "/health")

    def unrouted(scrape):
        return scrape.total("http_requests_total", handler="none", method="other", status="4xx")

    wait_until(lambda: unrouted(Scrape(server)) == unrouted(before) + 20, 30, server.memory)
    scrape = Scrape(server)
    for status in ("2xx", "4xx"):
        assert scrape("http_requests_total", handler="/tokenize", method="POST", status=status) == 1
    assert scrape("http_request_size_bytes_sum", handler="/tokenize") == len(body) + 1
    assert scrape("http_response_size_bytes_sum", handler="/tokenize") == reply_bytes
    assert scrape("http_request_duration_seconds_count", handler="/tokenize") == 2
    assert scrape("http_request_duration_highr_seconds_count") == scrape.total(
        "http_requests_total"
    )
    assert len(scrape.find("http_requests_total", handler="none")) == 1
    assert scrape.find("http_requests_total", handler="/health") == []


def test_memory_series_agree_with_the_ledger_and_the_kernel(server):
    scrape, pool = Scrape(server), server.pool("host")
    accounts = scrape.find("plimsoll:memory_account_bytes", pool="host")
    assert [sample.labels["account"] for sample in accounts] == list(pool["accounts"])
    assert sum(sample.value for sample in accounts) == scrape("plimsoll:memory_charged_bytes")
    assert scrape("plimsoll:memory_account_bytes", account="weights") == pool["accounts"]["weights"]
    assert scrape("plimsoll:memory_limit_bytes") == pool["limit_bytes"]
    for name, field in [("measured", "VmRSS"), ("highest_measured", "VmHWM")]:
        kernel_bytes = status_bytes(server.pid, field)
        assert scrape(f"plimsoll:memory_{name}_bytes") == pytest.approx(kernel_bytes, abs=2 * MIB)


def test_every_series_is_well_formed(server):
    scrape = Scrape(server)
    keys = [(sample.name, *sorted(sample.labels.items())) for sample in scrape.samples]
    assert len(keys) == len(set(keys))
    for family in scrape.families:
        assert family.type != "unknown", family.name
        if not family.name.startswith("vllm:"):
            continue
        assert family.samples
        for sample in family.samples:
            assert (sample.labels["model_name"], sample.labels["engine"]) == (NAME, "0")
        if family.type == "histogram":
            buckets = scrape.find(f"{family.name}_bucket")
            bounds = [bucket.labels["le"] for bucket in buckets]
            assert bounds == [floatToGoString(bound) for bound in sorted(map(float, bounds))]
            counts = [bucket.value for bucket in buckets]
            assert counts == sorted(counts)
            assert (bounds[-1], counts[-1]) == ("+Inf", scrape(f"{family.name}_count"))
    # As in vLLM, token buckets end with the context, here 8,192.
    assert scrape.find("vllm:request_prompt_tokens_bucket")[-2].labels["le"] == "5000.0"


def test_preemptions_are_counted_and_count_no_prompt_twice(bin_dir, tiny_checkpoint):
    overrides = {"num_key_value_heads": 4, "intermediate_size": 128}
    model = tiny_checkpoint("SmolLM2-135M-Instruct", layers=32, overrides=overrides)
    flags = ["--device", "cpu", "--max-model-len", 256, "--kv-slab-size", "2MiB"]
    limit = plan(bin_dir, model, *flags)["floor_bytes"]
    random = Random(0)
    bodies = [completion(random_tokens(random, 20, 2000), 200) for _ in range(8)]
    with serve(bin_dir, model, *flags, "--memory-limit", limit) as server:
        before = Scrape(server)
        complete_all(server.url, bodies)
        grown = growth_since(before, server, 8)
        assert grown("vllm:num_preemptions_total") == server.memory()["engine"]["preemptions"] > 0
        assert grown("vllm:prompt_tokens_total") == grown("vllm:prefix_cache_queries_total") == 160
        assert grown("vllm:generation_tokens_total") == 1600


def test_a_failure_is_counted_as_an_error(bin_dir, tiny_checkpoint, tmp_path):
    model = shutil.copytree(tiny_checkpoint("SmolLM2-135M-Instruct", layers=1), tmp_path / "model")
    with serve(bin_dir, model, "--device", "cpu", "--sleep-after", 0.01) as server:
        server.wait_for_state("asleep")
        before = Scrape(server)
        for weights in model.glob("*.safetensors"):
            weights.write_bytes(b"")
        error_of(ask(server, "/v1/completions", {"prompt": "a", "n": 2}), 503)
        grown = growth_since(before, server, 2)
        assert grown("vllm:request_success_total", finished_reason="error") == 2


def test_a_scrape_does_not_wait_for_the_step(bin_dir, tiny_checkpoint):
    model = tiny_checkpoint("Qwen2.5-7B-Instruct")
    flags = ("--device", "cpu", "--threads", 1, "--max-num-batched-tokens", 8192)
    with serve(bin_dir, model, *flags, "--stall-timeout", 0.01) as server:
        request = begin(server, "/v1/completions", {"prompt": [1] * 8192, "max_tokens": 1})
        wait_until(lambda: ask(server, "/health").status == 503, 30, server.memory)
        assert Scrape(server)("vllm:generation_tokens_total") == 0
        assert finish(request).status == 200
