"""Loading, reloading and unloading, in each control mode."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.repository import write_repository
from tests.harness.server import plimsoll, wait_until
from tests.kserve.clients import adder, adder_config, held_for, refused, rows, serve_repository


def index_of(served, model):
    entries = served.client.get_model_repository_index()
    return [entry for entry in entries if entry.pop("name") == model]


def replace_pipeline(folder, model, text):
    """In one step, so that a poll never sees half of it."""
    (folder / ".next").write_text(text)
    (folder / ".next").rename(folder / model / "1" / "dali.py")


def test_the_index_follows_a_model(served, write_model):
    model = write_model(adder_config())
    assert index_of(served, model) == [{}]
    served.client.load_model(model)
    assert index_of(served, model) == [{"version": "1", "state": "READY"}]
    served.client.unload_model(model)
    assert index_of(served, model) == [
        {"version": "1", "state": "UNAVAILABLE", "reason": "unloaded"}
    ]
    ready = {entry["name"] for entry in served.call("/v2/repository/index", {"ready": True}).json}
    assert "add" in ready
    assert model not in ready
    with refused(503, "has no available versions: it was unloaded"):
        served.added(model)
    served.client.load_model(model)
    assert served.added(model) == 1


def test_loading_what_is_unchanged_keeps_it(served, load_model):
    model = load_model(adder_config())
    served.added(model)
    served.client.load_model(model)
    assert served.statistics(model)["inference_count"] == 1


def test_a_reload_drops_no_request(served, load_model):
    model = load_model(adder_config())
    is_over = threading.Event()

    def keep_calling():
        seen = []
        with served.connect() as client:
            while not is_over.is_set():
                seen.append(client.infer(model, rows([0])).as_numpy("y").item())
        return seen

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(keep_calling) for _ in range(3)]
        try:
            for amount in (2, 3, 4):
                replace_pipeline(served.folder, model, adder(amount))
                served.client.load_model(model)
                assert served.added(model) == amount
        finally:
            is_over.set()
        for caller in callers:
            assert len(set(caller.result())) > 1
            assert caller.result() == sorted(caller.result())


def test_a_failed_reload_leaves_the_old_version(served, load_model):
    model = load_model(adder_config())
    replace_pipeline(served.folder, model, "raise ValueError('oops')")
    with refused(400, "oops"):
        served.client.load_model(model)
    assert served.added(model) == 1
    (entry,) = index_of(served, model)
    assert entry["state"] == "READY"
    assert "oops" in entry["reason"]


def test_an_unload_waits_for_accepted_requests(served, load_model):
    model = load_model(adder_config(held_for(1)))
    waiting = served.begin_rows(model, [1])
    wait_until(lambda: served.pending(model), 10, lambda: "nothing is pending")
    served.client.unload_model(model)
    assert served.finish(waiting).json["outputs"][0]["data"] == [2]


def test_a_config_in_the_request_stands_for_the_file(served, load_model):
    model = load_model(adder_config())
    config = served.client.get_model_config(model) | {"max_batch_size": 2}
    served.client.load_model(model, config=json.dumps(config))
    assert served.client.get_model_config(model) == config
    with refused(400, "batch-size must be <= 2"):
        served.client.infer(model, rows([1], [2], [3]))
    with refused(400, "the config in the request: "):
        served.client.load_model(model, config='{"max_batch": 1}')
    served.client.load_model(model)
    assert served.client.get_model_config(model)["max_batch_size"] == 4


def test_a_load_runs_nothing_from_outside_its_folder(served, load_model, tmp_path):
    mark = tmp_path / "ran"
    pipeline = f"open({str(mark)!r}, 'w')\n" + adder(9)
    write_repository(tmp_path, "outside", pipeline=pipeline, config="")
    outside = tmp_path / "outside" / "1" / "dali.py"
    model = load_model(adder_config())
    for name in (str(outside), f"../../../{tmp_path.name}/outside/1/dali.py"):
        warm_up = {"inputs": {"x": {"input_data_file": name}}}
        for config in ({"default_model_filename": name}, {"model_warmup": [warm_up]}):
            with refused(400, "is outside the model's folder"):
                served.client.load_model(model, config=json.dumps(config))
    upload = {"parameters": {"config": "{}", "file:1/dali.py": "cGFzcw=="}}
    served.call(f"/v2/repository/models/{model}/load", upload).assert_error(
        400, "cannot be uploaded"
    )
    for name in ("..", ".", f"..%2F{tmp_path.name}%2Foutside", f"{model}%2F"):
        served.call(f"/v2/repository/models/{name}/load", {}).assert_error(404, "no such model")
    assert not mark.exists()


def test_poll_mode_follows_the_folder(bin_dir, tmp_path_factory):
    folder, staging = tmp_path_factory.mktemp("polled"), tmp_path_factory.mktemp("staging")
    write_repository(staging, "add", pipeline=adder(1), config=adder_config())
    flags = ["--model-control-mode=poll", "--repository-poll-secs=0.05"]
    with serve_repository(bin_dir, folder, *flags) as served:

        def wait_for(condition):
            wait_until(condition, 20, lambda: served.server.log)

        (staging / "add").rename(folder / "add")
        wait_for(lambda: served.client.is_model_ready("add"))
        replace_pipeline(folder, "add", "raise ValueError('oops')")
        wait_for(lambda: "oops" in served.server.log)
        assert served.added("add") == 1
        replace_pipeline(folder, "add", adder(2))
        wait_for(lambda: served.added("add") == 2)
        assert served.server.log.count("failed to load") == 1
        with refused(503, "--model-control-mode=explicit"):
            served.client.unload_model("add")
        (folder / "add").rename(staging / "add")
        wait_for(lambda: not served.client.is_model_ready("add"))
        assert served.client.get_model_repository_index() == []


def test_a_model_that_fails_at_start(bin_dir, tmp_path):
    write_repository(tmp_path, "add", pipeline=adder(1), config=adder_config())
    write_repository(tmp_path, "net", config='backend: "pytorch"')
    result = plimsoll(bin_dir, "serve", "--model-repository", tmp_path, "--port", 0)
    assert result.returncode == 1
    assert 'net/config.pbtxt:1: the backend "pytorch" is not supported' in result.stderr
    with serve_repository(bin_dir, tmp_path, "--exit-on-error=false") as served:
        assert served.added("add") == 1
        assert served.client.is_server_live()
        assert not served.client.is_server_ready()
        assert index_of(served, "net")[0]["state"] == "UNAVAILABLE"
        with refused(503, "--model-control-mode=explicit"):
            served.client.load_model("add")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model-repository", "{}/absent"], "cannot read the folder"),
        (["--model-repository", "{}/a/add"], "has no version folder"),
        (["--model-repository", "{}/a", "--model-repository", "{}/b"], "it is in both"),
        (["--model-repository", "{}/b", "--disable-auto-complete-config"], 'input "x" is missing'),
    ],
)
def test_a_repository_that_cannot_be_served(bin_dir, tmp_path, flags, message):
    write_repository(tmp_path / "a", "add", pipeline=adder(1), config="")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    result = plimsoll(bin_dir, "serve", "--port", 0, *(flag.format(tmp_path) for flag in flags))
    assert result.returncode == 1
    assert message in result.stderr
