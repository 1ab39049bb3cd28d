"""A model repository's server from start to stop, alone and beside a language model."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc

from tests.grpc_api.clients import refused, rows, serve_grpc, tensor
from tests.harness.load import complete_all, completion
from tests.harness.repository import INPUT, OUTPUT, padded_batch, write_repository
from tests.harness.server import MIB, plimsoll, ps, serve, start, status_bytes, wait_until
from tests.kserve.clients import adder, adder_config, assert_preprocessed, held_for, jpeg
from tests.server.wire import ask, begin, control, error_of, finish

ROW = {"inputs": [{"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [1]}]}
ADD = "/v2/models/add/infer"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = write_repository(tmp_path_factory.mktemp("models"))
    return write_repository(folder, "add", pipeline=adder(1), config=adder_config())


def listed(bin_dir, server):
    engines = ps(bin_dir)["engines"]
    return {one["model"]: one["state"] for one in engines if one["pid"] == server.pid}


def test_a_repository_alone_has_the_servers_own_routes(bin_dir, models):
    with serve_grpc(bin_dir, models) as served:
        server = served.server
        for path in ("/health", "/ping", "/version", "/load", "/metrics"):
            assert ask(server, path).status == 200
        for path, body in (("/v1/models", None), ("/v1/completions", {}), ("/sleep?level=0", b"")):
            assert "needs a language model" in error_of(ask(server, path, body), 404)["message"]
        server.request(ADD, ROW)
        assert list(server.memory()) == ["pools", "models", "pipelines"]
        assert server.memory()["pipelines"]["cpu_samples"] == 1

        control(server, "/sleep")
        assert server.request("/is_sleeping") == {"is_sleeping": True}
        assert listed(bin_dir, server) == {str(models): "asleep"}
        assert ask(server, ADD, ROW).status == 503
        with refused("UNAVAILABLE", "asleep"):
            served.client.infer("add", rows([1]))
        control(server, "/wake_up")
        assert server.request(ADD, ROW)["outputs"][0]["data"] == [2]

        assert plimsoll(bin_dir, "stop", models).returncode == 0
        assert server.process.wait(30) == 0


def test_sleep_after_applies_to_a_repository(bin_dir, models):
    with serve_grpc(bin_dir, models, "--sleep-after=0.1") as served:
        served.server.wait_for_state("asleep")
        assert served.client.infer("add", rows([1])).as_numpy("y").item() == 2


def test_a_key_guards_all_but_health(bin_dir, models):
    with serve(bin_dir, None, "--model-repository", models, "--api-key=secret") as server:
        for path in ("/health", "/v2/health/live", "/v2/health/ready"):
            assert ask(server, path).status == 200
        reply = ask(server, ADD, ROW)
        assert (reply.status, json.loads(reply.data)) == (401, {"error": "Unauthorized"})
        assert ask(server, ADD, ROW, {"Authorization": "Bearer secret"}).status == 200
        server.url = server.metrics_url.removesuffix("/metrics")
        assert ask(server, "/metrics").status == 401


def test_a_web_page_cannot_unload_a_model(bin_dir, models):
    flags = ["--model-control-mode=explicit", "--load-model=add"]
    with serve(bin_dir, None, "--model-repository", models, *flags) as server:
        reply = ask(server, "/v2/repository/models/add/unload", {}, {"Origin": "http://localhost"})
        assert reply.status == 403
        assert "marks a web page" in json.loads(reply.data)["error"]
        assert ask(server, "/v2/models/add/ready").status == 200


def test_draining_finishes_open_requests_of_both_protocols(bin_dir, tmp_path):
    write_repository(tmp_path, "add", pipeline=adder(1), config=adder_config(held_for(2)))
    with serve_grpc(bin_dir, tmp_path) as served, served.stream() as next_reply:
        server = served.server
        over_http = begin(server, ADD, ROW)
        served.client.async_stream_infer("add", rows([5]))
        served.wait_for_calls(2)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Draining" in server.log, 30, lambda: "it is not draining")

        assert ask(server, "/v2/health/ready").status == 400
        assert not served.client.is_server_ready()
        assert "shutting down" in json.loads(ask(server, ADD, ROW).data)["error"]
        with refused("UNAVAILABLE", "shutting down"):
            served.client.infer("add", rows([1]))

        assert json.loads(finish(over_http).data)["outputs"][0]["data"] == [2]
        assert next_reply()[0].as_numpy("y").item() == 6
        # The stream is still open, but idle.
        assert server.process.wait(20) == 0
        assert next_reply()[1].status() == "StatusCode.UNAVAILABLE"


def test_ctrl_c_ends_open_requests_with_an_error(bin_dir, tmp_path):
    write_repository(tmp_path, "add", pipeline=adder(1), config=adder_config(held_for(300)))
    with serve_grpc(bin_dir, tmp_path) as served, ThreadPoolExecutor() as pool:
        over_http = begin(served.server, ADD, ROW)
        over_grpc = pool.submit(served.client.infer, "add", rows([1]))
        served.wait_for_calls(2)
        assert served.server.stop(signal.SIGINT) == 0
        assert "shutting down" in json.loads(finish(over_http).data)["error"]
        with refused("UNAVAILABLE", "shutting down"):
            over_grpc.result()


def test_ctrl_c_ends_a_load_that_hangs(bin_dir, tmp_path):
    write_repository(tmp_path, pipeline="import time\ntime.sleep(20)\n")
    with start(bin_dir, None, "--model-repository", tmp_path) as server:
        wait_until(lambda: listed(bin_dir, server) == {str(tmp_path): "loading"}, 30, time.ctime)
        assert server.stop(signal.SIGINT) == 0
        assert "Serving" not in server.log


def test_a_repository_and_a_language_model_share_one_limit(bin_dir, models, tiny_checkpoint):
    model = tiny_checkpoint("SmolLM2-135M-Instruct")
    limit_bytes = 320 * MIB
    files = [jpeg(seed, 1920, 1080) for seed in range(4)]
    flags = ["--model-repository", models, "--device=cpu", "--memory-limit", limit_bytes]
    with (
        serve(bin_dir, model, *flags, "--max-model-len=512") as server,
        tritonclient.grpc.InferenceServerClient(server.grpc_address) as client,
        ThreadPoolExecutor(4) as pool,
    ):
        bodies = [completion([5, 6, 7 + at], 16) for at in range(8)]
        alone = complete_all(server.url, bodies)
        batch = [tensor(INPUT, padded_batch(files))]
        results = [pool.submit(client.infer, "dali", batch) for _ in range(8)]
        assert complete_all(server.url, bodies) == alone
        outputs = [result.result().as_numpy(OUTPUT) for result in results]
        assert_preprocessed(outputs[0][3], files[3])
        assert all(np.array_equal(output, outputs[0]) for output in outputs)
        assert status_bytes(server.pid, "VmHWM") <= limit_bytes
        metrics = ask(server, "/metrics").data
        assert b"vllm:prompt_tokens_total" in metrics
        assert b"nv_inference_count" in metrics

        control(server, "/sleep")
        assert listed(bin_dir, server) == {str(model): "asleep", str(models): "asleep"}
        assert "as above" in plimsoll(bin_dir, "ps").stdout
        control(server, "/wake_up")
        assert server.request("/is_sleeping") == {"is_sleeping": False}
        assert server.request(ADD, ROW)["outputs"][0]["data"] == [2]

        stopped = plimsoll(bin_dir, "stop", server.port)
        assert (stopped.returncode, stopped.stdout.count("Stopped")) == (0, 1)
        assert server.process.wait(30) == 0
