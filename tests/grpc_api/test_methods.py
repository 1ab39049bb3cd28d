"""Each method, through Triton's own client and its own message classes."""

import asyncio
import json

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from tritonclient.grpc import service_pb2 as messages

from tests.grpc_api.clients import SERVICE, raw_request, refused, rows, serve_grpc, tensor
from tests.harness.repository import INPUT, OUTPUT, padded_batch, write_repository
from tests.kserve.clients import assert_preprocessed, jpeg, source

HEALTH = "/grpc.health.v1.Health/Check"
TYPED = {
    "BOOL": ("bool_contents", np.array([True, False, True])),
    "INT8": ("int_contents", np.array([-128, 0, 127], np.int8)),
    "INT16": ("int_contents", np.array([-32768, -1, 32767], np.int16)),
    "INT32": ("int_contents", np.array([-(2**31), 300, 2**31 - 1], np.int32)),
    "INT64": ("int64_contents", np.array([-(2**63), 1, 2**63 - 1], np.int64)),
    "UINT8": ("uint_contents", np.array([0, 128, 255], np.uint8)),
    "UINT16": ("uint_contents", np.array([0, 256, 65535], np.uint16)),
    "UINT32": ("uint_contents", np.array([0, 1, 2**32 - 1], np.uint32)),
    "UINT64": ("uint64_contents", np.array([0, 1, 2**64 - 1], np.uint64)),
    "FP32": ("fp32_contents", np.array([-1.5, 0, 3e38], np.float32)),
    "FP64": ("fp64_contents", np.array([-1.5, 0, 1e300], np.float64)),
}


def typed_request(datatype="INT32", **contents):
    (values,) = contents.values()
    entry = {"name": "x", "datatype": datatype, "shape": [1, len(values)], "contents": contents}
    return messages.ModelInferRequest(model_name="add", inputs=[entry])


def test_health(served):
    client = served.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("dali", "1")
    assert not client.is_model_ready("dali", "2")
    assert not client.is_model_ready("absent")
    assert served.call(HEALTH, b"") == b"\x08\x01"
    with refused("NOT_FOUND", "there is no service 'other'"):
        served.call(HEALTH, b"\x0a\x05other")


def test_metadata_is_that_of_http(served):
    assert served.client.get_server_metadata(as_json=True) == served.server.request("/v2")
    metadata = served.client.get_model_metadata("dali", as_json=True)
    for port in metadata["inputs"] + metadata["outputs"]:
        port["shape"] = [int(extent) for extent in port["shape"]]
    assert metadata == served.server.request("/v2/models/dali")
    assert metadata["outputs"][0]["shape"] == [-1, 3, 512, 512]


def test_config(served):
    config = served.client.get_model_config("dali").config
    assert (config.name, config.backend, config.max_batch_size) == ("dali", "dali", 8)
    assert config.dynamic_batching.preferred_batch_size == [2, 4, 8]
    assert config.input[0].allow_ragged_batch
    assert config.output[0].dims == [3, 512, 512]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_full_batch_of_images(served, compression):
    files = [jpeg(seed, 700, 600) for seed in range(8)]
    result = served.client.infer(
        "dali",
        [tensor(INPUT, padded_batch(files))],
        outputs=[triton.InferRequestedOutput(OUTPUT)],
        request_id="first",
        compression_algorithm=compression,
    )
    reply = result.get_response()
    assert (reply.model_name, reply.model_version, reply.id) == ("dali", "1", "first")
    for output, file in zip(result.as_numpy(OUTPUT), files, strict=True):
        assert_preprocessed(output, file)


def test_many_calls_on_one_channel_each_get_their_own_reply(served):
    arrays = [np.arange(at * 500 + 1, dtype=np.int32)[None] + at for at in range(300)]

    async def ask_all():
        async with triton_aio.InferenceServerClient(served.server.grpc_address) as client:
            return await asyncio.gather(*(client.infer("add", [tensor("x", a)]) for a in arrays))

    for array, result in zip(arrays, asyncio.run(ask_all()), strict=True):
        assert np.array_equal(result.as_numpy("y"), array + 1)


def test_typed_contents_of_every_type(bin_dir, tmp_path):
    sources = ", ".join(f'fn.external_source(name="{name}")' for name in TYPED)
    config = 'backend: "dali" max_batch_size: 1\n' + "".join(
        f'input {{ name: "{name}" data_type: TYPE_{name} dims: [3] }}\n'
        f'output {{ name: "{name}_out" data_type: TYPE_{name} dims: [3] }}\n'
        for name in TYPED
    )
    write_repository(tmp_path, "echo", pipeline=source(f"return {sources}"), config=config)
    inputs = [
        {"name": name, "datatype": name, "shape": [1, 3], "contents": {field: values.tolist()}}
        for name, (field, values) in TYPED.items()
    ]
    with serve_grpc(bin_dir, tmp_path) as echo:
        data = echo.call("ModelInfer", messages.ModelInferRequest(model_name="echo", inputs=inputs))
    reply = messages.ModelInferResponse.FromString(data)
    assert [output.datatype for output in reply.outputs] == list(TYPED)
    assert reply.raw_output_contents == [values.tobytes() for _, values in TYPED.values()]


def changed(request, **fields):
    request.MergeFrom(messages.ModelInferRequest(**fields))
    return request


ONE = np.array([[1]], np.int32)


@pytest.mark.parametrize(
    ("request_message", "message"),
    [
        (typed_request("UINT8", uint_contents=[256]), "holds 256, which is not a UINT8"),
        (typed_request(fp32_contents=[1]), "its values go in int_contents"),
        (typed_request("FP16", fp32_contents=[1]), "use raw_input_contents"),
        (changed(typed_request(int_contents=[1]), raw_input_contents=[b"1234"]), "not be given"),
        (changed(raw_request("add", ONE), raw_input_contents=[b""]), "1 inputs, but 2 raw"),
        (changed(raw_request("add", ONE), raw_input_contents=[b""] * 256), "at most 256 inputs"),
        (raw_request("add", ONE.astype(np.int64)), "INT64"),
        (raw_request("add", ONE, outputs=[{"name": "z"}]), "'z'"),
        (raw_request("add", ONE, id="i" * 1025), "'id' is longer"),
        (raw_request("add", ONE, outputs=[{}] * 9000), "at most 16384 bytes"),
        (raw_request("add", ONE, parameters={"timeout": {"int64_param": -1}}), "at least 0"),
        (raw_request("add", ONE).SerializeToString()[:-1], "not a valid message"),
        (b"\xff" * 20, "not a valid message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_named(served, request_message, message):
    with refused("INVALID_ARGUMENT", message):
        served.call("ModelInfer", request_message)


def test_other_failures_have_tritons_codes(served):
    client = served.client
    with refused("NOT_FOUND", "'modèle 100%'"):
        client.infer("modèle 100%", rows([1]))
    with refused("NOT_FOUND", "absent"):
        client.get_model_config("absent")
    with refused("INVALID_ARGUMENT", "truncated"):
        client.infer("dali", [tensor(INPUT, padded_batch([jpeg(0)[:900]]))])
    with refused("INVALID_ARGUMENT", "classification is not supported"):
        client.infer("add", rows([1]), outputs=[triton.InferRequestedOutput("y", class_count=1)])
    with refused("INVALID_ARGUMENT", "shared memory is not supported"):
        client.infer("add", [rows([1])[0].set_shared_memory("region", 4)])
    with refused("UNIMPLEMENTED", "shared memory is not supported"):
        client.get_system_shared_memory_status()
    with refused("UNIMPLEMENTED", "tracing is not supported"):
        client.get_trace_settings()
    with refused("UNIMPLEMENTED", "there is no method /a/b"):
        served.call("/a/b", b"")


def test_a_parameter_without_effect_is_reported(served):
    request = raw_request("add", ONE, parameters={"priority": {"uint64_param": 2}})
    _, call = served.channel.unary_unary(SERVICE + "ModelInfer").with_call(
        request.SerializeToString()
    )
    assert dict(call.trailing_metadata())["x-plimsoll-ignored-fields"] == "parameters.priority"


def test_statistics_count_requests_and_rows(served):
    def read():
        (model,) = served.client.get_inference_statistics("add").model_stats
        return model

    before = read()
    served.client.infer("add", rows([1], [2], [3]))
    after = read()
    assert (after.name, after.version) == ("add", "1")
    assert after.inference_count - before.inference_count == 3
    assert after.inference_stats.success.count - before.inference_stats.success.count == 1
    assert after.inference_stats.success.ns > before.inference_stats.success.ns
    assert 3 in [batch.batch_size for batch in after.batch_stats]


def test_unload_and_load(served):
    client = served.client

    def states():
        return {model.name: model.state for model in client.get_model_repository_index().models}

    config = served.server.request("/v2/models/add/config")
    client.unload_model("add")
    assert states() == {"add": "UNAVAILABLE", "dali": "READY", "held": "READY"}
    client.load_model("add", config=json.dumps(config | {"max_batch_size": 2}))
    assert client.get_model_config("add").config.max_batch_size == 2
    with refused("INVALID_ARGUMENT", "files cannot be uploaded"):
        client.load_model("add", config="{}", files={"file:1/dali.py": b"pass"})
    client.load_model("add")
    assert client.get_model_config("add").config.max_batch_size == 4
