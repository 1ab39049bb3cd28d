"""`plimsoll serve` in the place of `tritonserver`: its flags, its ports and its clients."""

import asyncio
import socket
import subprocess
import urllib.request

import pytest
import tritonclient.grpc
from tritonclient.http.aio import InferenceServerClient, InferInput, InferRequestedOutput

from tests.harness.repository import INPUT, OUTPUT, padded_batch, write_repository
from tests.harness.server import GIB, plimsoll, ps, serve
from tests.kserve.clients import assert_preprocessed, jpeg
from tests.server.wire import ask

DEPLOYED_FLAGS = [
    "--allow-metrics=1",
    "--log-verbose=0",
    "--metrics-config",
    "summary_latencies=true",
    "--pinned-memory-pool-byte-size=1073741824",
    "--cuda-memory-pool-byte-size=0:1073741824",
]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return write_repository(tmp_path_factory.mktemp("models"))


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


def refusal(bin_dir, *arguments):
    result = plimsoll(bin_dir, *arguments)
    assert result.returncode == 1, result.stderr
    return result.stderr


async def preprocess(address, paths):
    batch = padded_batch([path.read_bytes() for path in paths])
    sent = InferInput(INPUT, batch.shape, "UINT8").set_data_from_numpy(batch)
    async with InferenceServerClient(address) as client:
        result = await client.infer("dali", [sent], outputs=[InferRequestedOutput(OUTPUT)])
    return result.as_numpy(OUTPUT)


def test_a_triton_deployment_runs_unchanged(bin_dir, models, tmp_path):
    paths = [tmp_path / "wide.jpg", tmp_path / "small.jpg"]
    paths[0].write_bytes(jpeg(0, 1920, 1080))
    paths[1].write_bytes(jpeg(1, 1279, 720))
    with serve(bin_dir, None, f"--model-repository={models}", *DEPLOYED_FLAGS) as server:
        outputs = asyncio.run(preprocess(server.http_address, paths))
        for output, path in zip(outputs, paths, strict=True):
            assert output.shape == (3, 512, 512)
            if server.memory()["pipelines"]["gpu_samples"] == 0:
                assert_preprocessed(output, path.read_bytes())
        metrics = fetch(server.metrics_url)
        assert 'nv_inference_count{model="dali",version="1"} 2' in metrics
        assert "nv_inference_request_summary_us_count" in metrics
        assert all(pool["highest_charged_bytes"] < GIB for pool in server.memory()["pools"])
        for pool in ("pinned", "cuda"):
            assert (
                f"--{pool}-memory-pool-byte-size has no effect: no pool is reserved" in server.log
            )
        assert server.log.count("has no effect") == 2
        with pytest.raises(urllib.error.HTTPError, match="404"):
            fetch(server.metrics_url.replace("/metrics", "/v2"))


def test_a_link_named_tritonserver_serves(bin_dir, tmp_path):
    (tmp_path / "tritonserver").symlink_to(bin_dir / "plimsoll")
    command = [tmp_path / "tritonserver", "--model-store", tmp_path / "absent", "--http-port", "0"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert str(tmp_path / "absent") in result.stderr


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (
            ["--max-model-len=8", "--seed=1"],
            "--max-model-len, --seed are only for a language model",
        ),
        (["--grpc-use-ssl=true"], "--grpc-use-ssl is not supported: the server speaks no TLS"),
        (["--http-restricted-api=health:key=word"], "guard the whole server with --api-key"),
        (["--allow-metrics=perhaps"], "--allow-metrics: 'perhaps'"),
        (["--metrics-config=colour=red"], "'colour' is not summary_latencies"),
        (["--model-control-mode=lazy"], "'lazy' is not none, poll or explicit"),
        (["--load-model=dali"], "--load-model needs --model-control-mode explicit"),
        (["--allow-http=0", "--allow-grpc", "off"], "nothing would listen"),
        (["--allow-http=false", "model"], "a language model is served only over HTTP"),
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(bin_dir, models, flags, message):
    assert message in refusal(bin_dir, "serve", "--port=0", "--model-repository", models, *flags)


def test_flags_and_commands_that_need_the_other_kind_of_model(bin_dir, models):
    assert "--grpc-port is only for a model repository" in refusal(
        bin_dir, "serve", "model", "--grpc-port=0"
    )
    assert "--load-format" in refusal(bin_dir, "serve", "model", "--load", "dummy")
    assert "or give --model-repository" in refusal(bin_dir, "serve")
    assert "MODEL or --model-repository, not both" in refusal(
        bin_dir, "plan", "model", "--model-repository", models
    )


@pytest.mark.parametrize("command", ["serve", "plan"])
def test_without_a_repository_abbreviations_win_over_tritons_names(bin_dir, command, tmp_path):
    assert "--idle-release: 'soon'" in refusal(bin_dir, command, "model", "--id", "soon")
    assert "--port: 'x'" in refusal(bin_dir, command, "--log-error", "model", "--port=x")
    (tmp_path / "flags.yaml").write_text("id: soon")
    assert "'soon'" in refusal(bin_dir, command, "model", "--config", tmp_path / "flags.yaml")


def test_with_a_repository_tritons_names_win(bin_dir, models):
    flags = ["--id", "mine", "--log-error", "false", "--model-repository", models]
    result = plimsoll(bin_dir, "plan", *flags)
    assert result.returncode == 0, result.stderr
    assert "--id has no effect" in result.stderr
    assert "--log-error has no effect" in result.stderr


@pytest.mark.parametrize("flag", ["--grpc-port", "--metrics-port"])
def test_a_busy_port_is_reported_before_loading(bin_dir, tmp_path, flag):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        flags = ["--port=0", flag, holder.getsockname()[1], "--model-repository", tmp_path / "none"]
        assert f"choose another with {flag}" in refusal(bin_dir, "serve", *flags)


def test_repeated_flags_add_up_also_in_a_config_file(bin_dir, models, tmp_path):
    second = write_repository(write_repository(tmp_path / "second", "other"), "left-out")
    (tmp_path / "flags.yaml").write_text(f"model-repository: [{models}, {second}]\nallow-grpc: no")
    flags = ["--model-control-mode", "explicit", "--load-model", "dali", "--load-model=other"]
    flags += ["--allow-metrics", "false", "--http-max-input-size=1000", "--log-verbose=1"]
    with serve(bin_dir, None, "--config", tmp_path / "flags.yaml", *flags, "--id=mine") as server:
        ready = server.request("/v2/repository/index", {"ready": True})
        assert [model["name"] for model in ready] == ["dali", "other"]
        assert (server.grpc_address, server.metrics_url) == (None, None)
        assert "nv_" not in fetch(server.url + "/metrics")
        too_long = ask(server, "/v2/models/dali/infer", bytes(1001))
        assert too_long.status == 413
        assert too_long.data.startswith(b'{"error":"the request body has 1001 bytes')
        assert b"raise --http-max-input-size" in too_long.data
        assert "POST /v2/repository/index 200" in server.log
        assert "--id has no effect" in server.log


def test_a_server_can_speak_only_grpc(bin_dir, models):
    with serve(bin_dir, None, "--model-repository", models, "--allow-http=false") as server:
        assert server.url == f"grpc://{server.grpc_address}"
        with tritonclient.grpc.InferenceServerClient(server.grpc_address) as client:
            assert client.is_model_ready("dali")
        assert server.port in [engine["port"] for engine in ps(bin_dir)["engines"]]


def test_a_unix_socket_opens_no_port_beside_it(bin_dir, models, tmp_path):
    with serve(bin_dir, None, "--model-repository", models, "--uds", tmp_path / "s") as server:
        assert (server.grpc_address, server.metrics_url) == (None, None)
        assert ask(server, "/v2/models/dali/ready").status == 200
