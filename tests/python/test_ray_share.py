"""What a Ray worker's resources mean to an engine. tests/ray/ has this with Ray itself."""

import os

import pytest
from plimsoll import LLM, EngineArgs, _local
from plimsoll._ray_share import share_of
from plimsoll.errors import DoesNotFitError

from tests.harness.server import GIB, MIB, status_bytes


def limits(resources, **settings):
    share = share_of(resources, EngineArgs("a/b", **settings)._settings())
    assert len(share.notes) == len(share.limits)
    return share.limits


@pytest.mark.parametrize(
    ("resources", "settings", "expected"),
    [
        ({}, {}, {}),
        ({"GPU": 0.25, "CPU": 1}, {}, {"gpu_memory_utilization": 0.25}),
        ({"GPU": 0.25}, {"gpu_memory_utilization": 0.9}, {"gpu_memory_utilization": 0.25}),
        ({"GPU": 0.25}, {"gpu_memory_utilization": 0.1}, {}),
        ({"GPU": 0.25}, {"memory_limit": "70GiB"}, {"gpu_memory_utilization": 0.25}),
        (
            {"GPU": 0.5},
            {"tensor_parallel_size": 2, "device_ids": [0, 0]},
            {"gpu_memory_utilization": 0.25},
        ),
        ({"GPU": 2, "CPU": 1}, {"tensor_parallel_size": 2}, {}),
        ({"GPU": 0.25, "CPU": 1}, {"device": "cpu"}, {"threads": 1}),
        ({"CPU": 0.5}, {}, {"threads": 1}),
        ({"CPU": 1000}, {}, {"threads": min(len(os.sched_getaffinity(0)), 1000)}),
        ({"CPU": 1}, {"threads": 4}, {}),
        ({"memory": 64 * GIB}, {"host_memory_limit": "1GiB"}, {}),
    ],
)
def test_shares(resources, settings, expected):
    assert limits(resources, **settings) == expected


def test_memory_is_for_the_worker_and_its_ranks_together():
    total_bytes = status_bytes(os.getpid(), "VmRSS") + 3 * GIB
    alone, split = (
        limits({"memory": total_bytes}, data_parallel_size=size)["host_memory_limit"]
        for size in (1, 2)
    )
    assert (alone, split) == pytest.approx((3 * GIB, GIB), abs=16 * MIB)
    with pytest.raises(DoesNotFitError, match="memory=10 MiB, of which it holds"):
        limits({"memory": 10 * MIB})


def test_an_engine_keeps_to_its_share_and_names_it(tiny_model, monkeypatch, capfd):
    def load(spare_bytes, **settings):
        resources = {"memory": status_bytes(os.getpid(), "VmRSS") + spare_bytes}
        monkeypatch.setattr(_local, "assigned_resources", lambda: resources)
        return LLM(tiny_model, device="cpu", **settings)

    with load(GIB, max_model_len=256, memory_limit="2GiB") as llm:
        assert llm.get_plan()["limit_bytes"] == pytest.approx(GIB, abs=16 * MIB)
    assert "Ray gave this worker memory=" in capfd.readouterr().err
    with pytest.raises(DoesNotFitError, match="Ray gave this worker memory="):
        load(70 * MIB, max_model_len=32768, fit="off")


def test_ray_is_imported_only_for_its_own_module(run_python, tmp_path):
    script = """
        import pathlib, sys
        pathlib.Path(sys.argv[1], "ray.py").touch()
        sys.path.insert(0, sys.argv[1])
        from plimsoll import LLM, AsyncLLM
        print("ray" in sys.modules)
        sys.modules["ray"] = None  # as if it were not installed
        try:
            import plimsoll.ray
        except ImportError as error:
            print(error)
    """
    output, _ = run_python(script, tmp_path)
    assert output.startswith("False\n")
    assert "plimsoll-llm[ray]" in output
