"""config.pbtxt: what is completed, what is honoured, and what stops a load."""

import numpy as np
import pytest

from tests.harness.repository import INPUT, config_text, pipeline_source
from tests.kserve.clients import (
    SIDE,
    adder,
    adder_config,
    assert_preprocessed,
    files,
    jpeg,
    refused,
    rows,
    source,
    tensor,
)


@pytest.mark.parametrize(
    ("config", "line", "message"),
    [
        ('\nbackend: "onnxruntime"', 2, 'the backend "onnxruntime" is not supported'),
        ('\n\nplatform: "tensorrt_plan"', 3, 'the platform "tensorrt_plan" is not supported'),
        (
            'platform: "ensemble"\nensemble_scheduling { step [ { model_name: "dali" } ] }',
            2,
            "ensemble_scheduling is not supported",
        ),
        (adder_config("sequence_batching { oldest {} }"), 5, "sequence_batching is not supported"),
        (adder_config("model_transaction_policy {", "decoupled: true }"), 6, "decoupled is not"),
        (
            adder_config(
                'parameters { key: "num_threads" value { string_value: "1" } }',
                'parameters { key: "split_along_outer_axis" value { string_value: "y" } }',
            ),
            6,
            "the parameter split_along_outer_axis is not supported",
        ),
        (
            adder_config('name: "other"'),
            5,
            'the name is "other", but it must be that of its folder',
        ),
        (adder_config("max_batch: 8"), 5, 'Message type "inference.ModelConfig" has no field'),
        (adder_config("dynamic_batching {"), 5, "Expected"),
        (adder_config(batch="max_batch_size: -1"), 2, "max_batch_size is -1"),
        (adder_config(dims="[0]"), 3, "the dims [0] must each be -1 or positive"),
        (adder_config(dims="[2, 2]"), 3, '"x" is [2,2], but in the pipeline a sample of it has 1'),
        ('input [\n{ name: "x" },\n{ name: "w" }]', 3, "the pipeline has no external_source named"),
        ('input { name: "x"\ndata_type: TYPE_FP32 }', 2, '"x" is TYPE_FP32, but in the pipeline'),
        ('input { name: "x" data_type: TYPE_STRING }', 1, "TYPE_STRING is not supported"),
        ('input { name: "x" dims: [4]\nreshape { shape: [3] } }', 2, "the dims [4] cannot be"),
        ('output [{ name: "y" }, { name: "z" }]', 1, "there are 2 outputs, but the pipeline has 1"),
        (adder_config("dynamic_batching {", "preferred_batch_size: [8] }"), 6, "a preferred_batch"),
        (adder_config("version_policy { specific { versions: 2 } }"), 5, "version 2 has no folder"),
        (adder_config('default_model_filename: "../../add/1/dali.py"'), 5, "the file"),
    ],
)
def test_a_bad_config_is_named_with_its_line(served, write_model, config, line, message):
    model = write_model(config)
    with refused(400, f"{model}/config.pbtxt:{line}: {message}"):
        served.client.load_model(model)
    assert not served.client.is_model_ready(model)


def test_an_unsupported_operator_is_named_with_its_line(served, write_model):
    pipeline = source('x = fn.external_source(name="x")', "return fn.water(x)")
    model = write_model(adder_config(), pipeline)
    with refused(400, "dali.py, line 7: fn.water"):
        served.client.load_model(model)
    with refused(503, "water"):
        served.client.infer(model, rows([1]))


def test_a_file_that_is_not_declared_as_bytes_stops_the_load(load_model):
    config = config_text("", SIDE).replace("TYPE_UINT8", "TYPE_FP32")
    with refused(400, f'config.pbtxt:4: "{INPUT}" is TYPE_FP32, but in the pipeline'):
        load_model(config, pipeline_source(SIDE))


def test_a_config_as_windows_saves_it(served, write_model):
    model = write_model(adder_config())
    path = served.folder / model / "config.pbtxt"
    path.write_text(adder_config(), encoding="utf-16")
    with refused(400, "save it as UTF-8"):
        served.client.load_model(model)
    path.write_text(adder_config(), encoding="utf-8-sig", newline="\r\n")
    served.client.load_model(model)
    assert served.added(model) == 1


def test_a_missing_config_is_made_from_the_pipeline(served, load_model):
    with refused(400, '"x" needs dims here, or ndim in its external_source'):
        load_model("", source('return fn.external_source(name="x")'))
    model = load_model("", pipeline_source(SIDE))
    config = served.client.get_model_config(model)
    (given,), (made,) = config["input"], config["output"]
    assert (config["name"], config["backend"], config["max_batch_size"]) == (model, "dali", 8)
    assert "dynamic_batching" in config
    assert (given["name"], given["dims"], given["allow_ragged_batch"]) == (INPUT, [-1], True)
    assert (made["data_type"], made["dims"]) == ("TYPE_FP32", [-1, -1, -1])
    result = served.client.infer(model, files(jpeg(3)))
    assert_preprocessed(result.as_numpy(made["name"])[0], jpeg(3))


@pytest.mark.parametrize(("dims", "values"), [([-1], [1, 2]), ([-1, 2], [[1, 2], [3, 4]])])
def test_without_a_batch_axis_dims_are_the_whole_shape(served, load_model, dims, values):
    model = load_model(adder_config(batch="max_batch_size: 0", dims=dims))
    assert served.client.get_model_metadata(model)["outputs"][0]["shape"] == dims
    sent = np.array(values, np.int32)
    assert np.array_equal(served.client.infer(model, [tensor("x", sent)]).as_numpy("y"), sent + 1)


def test_reshape(served, load_model):
    model = load_model(
        'input { name: "x" dims: [2, 3] reshape { shape: [6] } }'
        'output { name: "y" dims: [3, 2] reshape { shape: [6] } }'
    )
    sent = np.arange(12, dtype=np.int32).reshape(2, 2, 3)
    result = served.client.infer(model, [tensor("x", sent)])
    assert np.array_equal(result.as_numpy("y"), sent.reshape(2, 3, 2) + 1)


def test_an_output_that_differs_from_its_dims_is_sent_and_logged(served, load_model):
    model = load_model('output { name: "y" dims: [5] }')
    assert served.added(model) == 1
    assert f"model '{model}': output 'y' came out as INT32 [1,1], but" in served.server.log


@pytest.mark.parametrize(
    ("policy", "versions"),
    [
        ("", ["10"]),
        ("version_policy { all {} }", ["1", "2", "10"]),
        ("version_policy { latest { num_versions: 2 } }", ["2", "10"]),
        ("version_policy { specific { versions: [2, 1] } }", ["1", "2"]),
    ],
)
def test_version_policies(served, write_model, policy, versions):
    model = write_model(adder_config(policy), versions=(1, 2, 10, "011", "notes"))
    for number in (2, 10):
        (served.folder / model / str(number) / "dali.py").write_text(adder(number))
    served.client.load_model(model)
    assert served.client.get_model_metadata(model)["versions"] == versions
    assert [str(served.added(model, version)) for version in versions] == versions
    assert str(served.added(model)) == versions[-1]


def test_the_order_of_model_files(served, write_model):
    model = write_model(adder_config())
    version = served.folder / model / "1"
    (version / "model.dali").write_text(adder(2))
    (version / "mine.py").write_text(adder(3))
    served.client.load_model(model)
    assert served.added(model) == 2
    for name, amount in [("mine.py", 3), ("absent.py", 1)]:
        config = adder_config(f'default_model_filename: "{name}"')
        (version.parent / "config.pbtxt").write_text(config)
        served.client.load_model(model)
        assert served.added(model) == amount
    (version / "dali.py").unlink()
    with refused(400, "holds neither absent.py nor dali.py"):
        served.client.load_model(model)


def test_what_has_no_effect_gets_one_notice(served, load_model):
    model = load_model(
        adder_config(
            "instance_group [{ kind: KIND_GPU count: 3 }]",
            'optimization { execution_accelerators { gpu_execution_accelerator [{ name: "a" }] } }',
            "response_cache { enable: true }",
            'parameters [{ key: "num_threads" value: { string_value: "4" } }]',
        )
    )
    notices = [line for line in served.server.log.splitlines() if f"model '{model}'" in line]
    for expected in [
        "no effect: optimization, response_cache, the parameter num_threads",
        "it asks for KIND_GPU, but runs on the CPU",
        "stands for its 3",
    ]:
        assert sum(expected in line for line in notices) == 1


def test_a_warm_up_runs_but_is_not_counted(served, write_model):
    file = jpeg(4)
    config = config_text("", SIDE) + (
        'model_warmup { name: "photo" batch_size: 2 count: 2 inputs { '
        f'key: "{INPUT}" value {{ data_type: TYPE_UINT8 dims: {len(file)} '
        'input_data_file: "a" } } }'
    )
    model = write_model(config, pipeline_source(SIDE))
    with refused(400, 'config.pbtxt:9: the model_warmup "photo" failed: cannot read'):
        served.client.load_model(model)
    (served.folder / model / "warmup").mkdir()
    (served.folder / model / "warmup" / "a").write_bytes(file[::-1])
    with refused(400, '"photo" failed: image 1 of 2'):
        served.client.load_model(model)
    (served.folder / model / "warmup" / "a").write_bytes(file)
    served.client.load_model(model)
    statistics = served.statistics(model)
    assert (statistics["inference_count"], statistics["execution_count"]) == (0, 0)
