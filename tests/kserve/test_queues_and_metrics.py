"""A model's queue as its config sets it, seen through statistics and metrics."""

import time

import pytest

from tests.harness.server import wait_until
from tests.kserve.clients import adder_config, files, held_for, refused, rows

FAILURES = "nv_inference_request_failure"


def wait_for_pending(served, model, count):
    wait_until(lambda: served.pending(model) == count, 10, lambda: served.pending(model))


def test_requests_share_a_batch_and_are_counted(served, load_model):
    model = load_model(adder_config(held_for(30)))
    first = served.begin_rows(model, [1])
    wait_for_pending(served, model, 1)
    time.sleep(0.05)
    second = served.begin_rows(model, [2], [3], [4])
    assert served.finish(first).json["outputs"][0]["data"] == [2]
    assert served.finish(second).json["outputs"][0]["data"] == [3, 4, 5]
    with refused(400, "unexpected inference input"):
        served.client.infer(model, files(b"a"))

    statistics = served.statistics(model)
    times = statistics["inference_stats"]
    assert (statistics["name"], statistics["version"]) == (model, "1")
    assert (statistics["inference_count"], statistics["execution_count"]) == (4, 1)
    assert statistics["last_inference"] == pytest.approx(time.time() * 1000, abs=60_000)
    stages = ["success", "queue", "compute_input", "compute_infer", "compute_output"]
    counts = dict.fromkeys(stages, 2) | {"fail": 1, "cache_hit": 0, "cache_miss": 0}
    assert {name: total["count"] for name, total in times.items()} == counts
    assert times["success"]["ns"] >= times["queue"]["ns"] >= 50e6
    (batch,) = statistics["batch_stats"]
    assert (batch["batch_size"], batch["compute_infer"]["count"]) == (4, 1)
    assert statistics in served.client.get_inference_statistics()["model_stats"]

    for name, value in {
        "request_success": 2,
        "count": 4,
        "exec_count": 1,
        "request_duration_us": times["success"]["ns"] // 1000,
        "queue_duration_us": times["queue"]["ns"] // 1000,
        "compute_infer_duration_us": times["compute_infer"]["ns"] // 1000,
        "queue_summary_us_count": 2,
    }.items():
        assert served.metric(f"nv_inference_{name}", model=model, version="1") == value
    assert served.metric(FAILURES, model=model, reason="OTHER") == 1
    assert served.metric("nv_inference_queue_summary_us", model=model, quantile="0.99") > 48_000


def test_a_client_that_leaves_cancels_its_request(served, load_model):
    model = load_model(adder_config(held_for(30)))
    leaving = served.begin_rows(model, [1])
    wait_for_pending(served, model, 1)
    leaving.close()
    wait_for_pending(served, model, 0)
    served.client.infer(model, rows([1], [2], [3], [4]))
    assert served.metric(FAILURES, model=model, reason="CANCELED") == 1
    assert served.statistics(model)["inference_count"] == 4


def test_a_full_queue_refuses(served, load_model):
    model = load_model(adder_config(held_for(30, "max_queue_size: 1")))
    waiting = served.begin_rows(model, [1])
    wait_for_pending(served, model, 1)
    with refused(503, "queue"):
        served.added(model)
    assert served.metric(FAILURES, model=model, reason="REJECTED") == 1
    waiting.close()


@pytest.mark.parametrize(
    ("policy", "parameters"),
    [
        ("default_timeout_microseconds: 1000", {}),
        ("allow_timeout_override: true", {"timeout": 1000}),
    ],
)
def test_a_request_that_waits_too_long_is_refused(served, load_model, policy, parameters):
    model = load_model(adder_config(held_for(30, policy)))
    served.finish(served.begin_rows(model, [1], **parameters)).assert_error(503, "timeout")
    assert served.metric(FAILURES, model=model, reason="REJECTED") == 1


def test_a_timeout_that_the_config_does_not_allow_is_logged(served, load_model):
    model = load_model(adder_config(held_for(0.05)))
    assert served.finish(served.begin_rows(model, [1], timeout=1)).status == 200
    assert f"model '{model}': a request's timeout has no effect" in served.server.log


def test_a_damaged_image_is_the_backend_s_failure(served):
    before = served.metric(FAILURES, model="dali", reason="BACKEND")
    with refused(400, "image 1 of 1"):
        served.client.infer("dali", files(b"not a picture"))
    assert served.metric(FAILURES, model="dali", reason="BACKEND") == before + 1


def test_the_machine_s_metrics(served):
    assert 0 <= served.metric("nv_cpu_utilization") <= 1
    assert (
        0 < served.metric("nv_cpu_memory_used_bytes") < served.metric("nv_cpu_memory_total_bytes")
    )
    assert served.metric("nv_pinned_memory_pool_total_bytes") == 0
