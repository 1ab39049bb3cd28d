"""What Triton's clients send, and what they expect back."""

import asyncio
import gzip
import json
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio

from tests.harness.repository import INPUT, OUTPUT, write_repository
from tests.kserve.clients import (
    JSON_LENGTH,
    SIDE,
    adder,
    adder_config,
    assert_preprocessed,
    files,
    jpeg,
    refused,
    rows,
    serve_repository,
    source,
    tensor,
)

INTEGERS = [f"{sign}int{bits}" for sign in ("u", "") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]


def test_health_and_metadata(served):
    client = served.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("dali")
    assert client.is_model_ready("dali", "1")
    assert not client.is_model_ready("dali", "2")
    assert not client.is_model_ready("absent")
    assert {"binary_tensor_data", "statistics"} <= set(client.get_server_metadata()["extensions"])
    assert client.get_model_metadata("dali") == {
        "name": "dali",
        "versions": ["1"],
        "platform": "dali",
        "inputs": [{"name": INPUT, "datatype": "UINT8", "shape": [-1, -1]}],
        "outputs": [{"name": OUTPUT, "datatype": "FP32", "shape": [-1, 3, SIDE, SIDE]}],
    }


def test_the_config_has_numbers_and_defaults_but_no_absent_scheduler(served):
    config = served.client.get_model_config("dali")
    assert config["max_batch_size"] == 8
    assert config["output"][0]["dims"] == [3, SIDE, SIDE]
    assert config["input"][0]["data_type"] == "TYPE_UINT8"
    assert config["input"][0]["optional"] is False
    assert config["dynamic_batching"]["max_queue_delay_microseconds"] == 1000
    assert config["version_policy"] == {"latest": {"num_versions": 1}}
    assert config["parameters"] == {}
    assert not {"sequence_batching", "ensemble_scheduling", "response_cache"} & set(config)


@pytest.mark.parametrize("binary_input", [True, False])
@pytest.mark.parametrize("binary_output", [True, False])
def test_a_padded_batch_in_each_form(served, binary_input, binary_output):
    sent = [jpeg(seed) for seed in range(3)]
    wanted = [triton.InferRequestedOutput(OUTPUT, binary_data=binary_output)]
    result = served.client.infer(
        "dali", files(*sent, binary=binary_input), outputs=wanted, request_id='a "b"'
    )
    reply = result.get_response()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ('a "b"', "dali", "1")
    assert ("data" in reply["outputs"][0]) != binary_output
    output = result.as_numpy(OUTPUT)
    assert np.array_equal(output, served.client.infer("dali", files(*sent)).as_numpy(OUTPUT))
    for each, file in zip(output, sent, strict=True):
        assert_preprocessed(each, file)


def test_the_asyncio_client_gets_each_its_own_answer(served):
    batches = [[jpeg(8 * at + row) for row in range(1 + at % 8)] for at in range(16)]

    async def send_all():
        async with triton_aio.InferenceServerClient(served.server.http_address) as client:
            return await asyncio.gather(*(client.infer("dali", files(*each)) for each in batches))

    for result, batch in zip(asyncio.run(send_all()), batches, strict=True):
        for output, file in zip(result.as_numpy(OUTPUT), batch, strict=True):
            assert_preprocessed(output, file)


def test_every_type_crosses_json_and_binary_unchanged(served, load_model):
    def extremes(dtype):
        if dtype == "bool":
            return [True, False]
        if "int" in dtype:
            return [np.iinfo(dtype).min, np.iinfo(dtype).max, 1]
        info = np.finfo(dtype)
        return [info.min, info.max, -info.tiny, info.smallest_subnormal, -1 / 3, np.nan, -np.inf]

    arrays = {dtype: np.array([extremes(dtype)], dtype) for dtype in DTYPES}
    types = {name: "FLOAT" if name == "float32" else name.upper() for name in DTYPES}
    sources = [f'fn.external_source(name="{n}", ndim=1, dtype=types.{types[n]})' for n in DTYPES]
    config = "".join(f'output {{ name: "{name}" }}' for name in DTYPES)
    model = load_model(config, source("return " + ", ".join(sources)))
    for binary_parity in (0, 1):
        is_binary = {name: at % 2 == binary_parity for at, name in enumerate(DTYPES)}
        result = served.client.infer(
            model,
            [tensor(name, arrays[name], is_binary[name]) for name in reversed(DTYPES)],
            outputs=[
                triton.InferRequestedOutput(name, not is_binary[name]) for name in DTYPES[::-1]
            ],
        )
        for name, array in arrays.items():
            np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


@pytest.mark.parametrize(
    "entry",
    [
        '"data": [1,2,3,4], "shape": [2,2]',
        '"shape": [2,2], "data" :\n[ [1, 2],\t[3, 4] ]',
        '"shape": [2,2], "d\\u0061ta": [[1,2],[3,4]]',
        '"parameters": {"data": [9], "]": "\\"data\\":["}, "shape": [2,2], "data": [1,2,3,4]',
    ],
)
def test_json_data_may_be_flat_or_nested(served, entry):
    body = f'{{"inputs": [{{"name": "x", "datatype": "INT32", {entry}}}]}}'
    reply = served.call("/v2/models/add/versions/1/infer?unused=1", body)
    assert reply.json["outputs"] == [
        {"name": "y", "datatype": "INT32", "shape": [2, 2], "data": [2, 3, 4, 5]}
    ]
    assert JSON_LENGTH not in reply.headers


def test_a_bare_file_is_one_sample_and_the_reply_is_not_compressed(served):
    headers = {JSON_LENGTH: "0", "Accept-Encoding": "gzip, deflate"}
    reply = served.call("/v2/models/dali/infer", jpeg(1), headers)
    assert "Content-Encoding" not in reply.headers
    assert int(reply.headers["Content-Length"]) == len(reply.body)
    assert reply.json["outputs"][0]["shape"] == [1, 3, SIDE, SIDE]
    output = np.frombuffer(reply.body[int(reply.headers[JSON_LENGTH]) :], np.float32)
    assert_preprocessed(output.reshape(3, SIDE, SIDE), jpeg(1))


@pytest.mark.parametrize("encoding", ["gzip", "deflate"])
def test_a_compressed_request(served, encoding):
    result = served.client.infer("dali", files(jpeg(2)), request_compression_algorithm=encoding)
    assert_preprocessed(result.as_numpy(OUTPUT)[0], jpeg(2))


def test_replies_are_compressed_on_request_but_never_errors(bin_dir, tmp_path):
    write_repository(tmp_path, "add", pipeline=adder(1), config=adder_config())
    noise = np.random.default_rng(0).integers(2**31 - 1, size=(2, 100_000), dtype=np.int32)
    entry = {"name": "x", "datatype": "INT32", "shape": [1, 1], "data": [1]}
    with serve_repository(bin_dir, tmp_path, "--compress-replies") as served:
        for encoding in ("gzip", "deflate"):
            result = served.client.infer(
                "add", rows(*noise), response_compression_algorithm=encoding
            )
            assert np.array_equal(result.as_numpy("y"), noise + 1)
        for accepted, unpack in [
            ("gzip, deflate", gzip.decompress),
            ("gzip;q=0.5, br, Deflate", zlib.decompress),
            ("gzip;q=0", bytes),
        ]:
            headers = {"Accept-Encoding": accepted}
            reply = served.call("/v2/models/add/infer", {"inputs": [entry]}, headers)
            assert json.loads(unpack(reply.body))["outputs"][0]["data"] == [2]
            served.call("/v2/models/add/infer", {}, headers).assert_error(
                400, "'inputs' is missing"
            )


def test_fields_without_effect_are_named(served):
    reply = served.finish(served.begin_rows("add", [1], priority=2))
    assert reply.headers["X-Plimsoll-Ignored-Fields"] == "parameters.priority"
    assert "X-Plimsoll-Ignored-Fields" not in served.finish(served.begin_rows("add", [1])).headers


def test_what_is_not_supported_says_so(served):
    client = served.client
    for call, message in [
        (client.get_system_shared_memory_status, "shared memory"),
        (client.unregister_cuda_shared_memory, "shared memory"),
        (client.get_trace_settings, "tracing"),
        (lambda: client.update_trace_settings("dali", {}), "tracing"),
        (client.get_log_settings, "logging"),
    ]:
        with refused(501, message):
            call()
    with refused(400, "classification"):
        client.infer("add", rows([1]), outputs=[triton.InferRequestedOutput("y", class_count=3)])
    with refused(400, "shared_memory_region"):
        client.infer("add", [rows([1])[0].set_shared_memory("region", 4)])


def test_wrong_routes_and_methods(served):
    served.call("/v2/models/dali/versions//infer", {}).assert_error(404, "there is no route")
    served.call("/v2/models/dali/generate", {}).assert_error(404, "/v2/models/{model}/infer")
    reply = served.call("/v2/models/dali/infer")
    reply.assert_error(405, "only POST")
    assert reply.headers["Allow"] == "POST"
    served.call("/v2/health/live", {}).assert_error(405, "only GET")
