"""`plimsoll plan --model-repository` knows first what `plimsoll serve` will do."""

import json

import pytest

from tests.harness.repository import config_text, pipeline_source, write_repository
from tests.harness.server import MIB, plimsoll, serve


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = write_repository(tmp_path_factory.mktemp("models"), "large", side=1024)
    on_cpu = config_text("small", 64).replace("KIND_GPU, count: 1, gpus: [0]", "KIND_CPU")
    return write_repository(folder, "small", side=64, config=on_cpu)


def plan(bin_dir, models, *flags, status=0):
    result = plimsoll(bin_dir, "plan", "--model-repository", models, "--json", *flags)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_the_floor_is_the_least_limit_that_serves(bin_dir, models):
    floor_bytes = plan(bin_dir, models, "--device=cpu")["floor_bytes"]
    enough = ["--device=cpu", f"--memory-limit={floor_bytes}"]
    assert plan(bin_dir, models, *enough)["fits"]
    with serve(bin_dir, None, "--model-repository", models, *enough) as server:
        assert len(server.request("/v2/repository/index", {"ready": True})) == 2

    short = ["--device=cpu", f"--memory-limit={floor_bytes - 1}"]
    refused = plan(bin_dir, models, *short, status=1)
    assert not refused["fits"]
    assert "raise --memory-limit" in refused["refusal"]
    served = plimsoll(bin_dir, "serve", "--port=0", "--model-repository", models, *short)
    assert served.returncode == 1
    table = plimsoll(bin_dir, "plan", "--model-repository", models, *short)
    assert "does not fit" in table.stdout
    assert "large, version 1" in table.stdout


def test_only_the_models_to_load_count(bin_dir, models):
    large, small = plan(bin_dir, models, "--device=cpu")["models"]
    assert large["floor_bytes"] > small["floor_bytes"] + 64 * MIB
    flags = ["--device=cpu", "--model-control-mode=explicit", "--load-model=small"]
    assert plan(bin_dir, models, *flags)["floor_bytes"] == small["floor_bytes"]


def test_a_gpu_that_cannot_be_opened_is_only_a_warning(bin_dir, models):
    roomy = plan(bin_dir, models, "--gpu=H100", "--memory-limit=1GiB")
    assert roomy["gpu"]["can_open"]
    assert [model["can_use_gpu"] for model in roomy["models"]] == [True, False]
    tight = plan(bin_dir, models, "--gpu=H100", "--memory-limit=256MiB")
    assert tight["fits"]
    assert not tight["gpu"]["can_open"]
    assert "would run on the CPU" in tight["warnings"][0]


def test_a_model_that_would_not_load_is_named(bin_dir, tmp_path):
    write_repository(tmp_path, pipeline=pipeline_source().replace("fn.resize", "fn.rotate"))
    result = plimsoll(bin_dir, "plan", "--model-repository", tmp_path)
    assert result.returncode == 1
    assert "dali.py, line 14" in result.stderr
    lenient = plan(bin_dir, tmp_path, "--exit-on-error=false")
    assert lenient["models"] == []
    assert "rotate" in lenient["warnings"][-1]
