"""Each gets Triton's error shape, and harms no other request."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.repository import OUTPUT, write_repository
from tests.harness.server import MIB, status_bytes
from tests.kserve.clients import (
    JSON_LENGTH,
    adder,
    adder_config,
    assert_preprocessed,
    files,
    jpeg,
    refused,
    rows,
    serve_repository,
)

INFER = "/v2/models/add/infer"
GOOD = jpeg(0)


def entry(**changes):
    fields = {"name": "x", "datatype": "INT32", "shape": [1, 2], "data": [1, 2]} | changes
    return {key: value for key, value in fields.items() if value is not None}


def binary_entry(size, **changes):
    return entry(data=None, parameters={"binary_data_size": size}, **changes)


@pytest.mark.parametrize(
    "damaged",
    [
        pytest.param(GOOD[: len(GOOD) // 2], id="truncated"),
        pytest.param(GOOD[: len(GOOD) // 2].ljust(len(GOOD), b"\0"), id="truncated and padded"),
        pytest.param(GOOD[:20], id="only a header"),
        pytest.param(b"not a picture", id="text"),
        pytest.param(bytes(100), id="zeros"),
    ],
)
def test_a_damaged_image_fails_alone_in_its_batch(served, damaged):
    def send_damaged():
        with served.connect() as client, refused(400, "image 1 of 1: "):
            client.infer("patient", files(damaged))

    def send(file):
        with served.connect() as client:
            return client.infer("patient", files(file)).as_numpy(OUTPUT)[0]

    batches = served.statistics("patient")["execution_count"]
    with ThreadPoolExecutor(2) as pool:
        bad = pool.submit(send_damaged)
        good = pool.submit(send, GOOD)
        bad.result()
        assert_preprocessed(good.result(), GOOD)
    assert served.statistics("patient")["execution_count"] == batches + 1


def test_the_error_names_the_damaged_image_of_a_request(served):
    with refused(400, "image 2 of 3: the JPEG file is truncated"):
        served.client.infer("dali", files(GOOD, GOOD[:1500], GOOD))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"inputs": [entry(name="z")]}, "unexpected inference input 'z' for model 'add'"),
        ({"inputs": []}, "expected 1 inputs but got 0 inputs for model 'add'"),
        ({"inputs": [entry(), entry()]}, "input 'x' already exists in request"),
        ({"inputs": [entry(datatype="FP32")]}, "data-type is 'FP32', but model 'add' expects"),
        ({"inputs": [entry(datatype="BYTES", data=["]", "b"])]}, "data-type is 'BYTES'"),
        ({"inputs": [entry(shape=[1, 1, 2])]}, "Expected [-1,-1], got [1,1,2]"),
        ({"inputs": [entry(shape=[], data=[1])]}, "requires batch dimension"),
        ({"inputs": [entry(shape=[5, 1], data=[0] * 5)]}, "batch-size must be <= 4 for 'add'"),
        ({"inputs": [entry(shape=[0, 1], data=[])]}, "batch-size must be >= 1"),
        ({"inputs": [entry(shape=[1, -1])]}, "'inputs[0].shape' must hold only whole numbers"),
        ({"inputs": [entry(shape=[1, 2**63])]}, "'inputs[0].shape' must hold only whole numbers"),
        ({"inputs": [entry(shape=[1, 2**40])]}, "too few elements"),
        ({"inputs": [entry(data=[1])]}, "has 1 elements, but its shape needs 2"),
        ({"inputs": [entry(data=[1, 2, 3])]}, "has 3 elements, but its shape needs 2"),
        (
            {"inputs": [entry(data=[1, 2**31])]},
            "element 1 in the 'data' of input 'x' is 2147483648",
        ),
        ({"inputs": [entry(data=[1.5, 2])]}, "is 1.5, which is not INT32"),
        ({"inputs": [entry(data=[{"a": 1}, None])]}, "which is not INT32"),
        ({"inputs": [entry(data=None)]}, "exactly one of 'data' and 'binary_data_size'"),
        ({"inputs": [entry(name=None)]}, "'inputs[0].name' is missing"),
        ({"inputs": [entry(shape="2")]}, "'inputs[0].shape' must be an array"),
        ({"inputs": [7]}, "'inputs' must hold only objects"),
        ({"inputs": [entry()], "outputs": [{"name": "z"}]}, "unexpected inference output 'z'"),
        ({"inputs": [entry()], "outputs": [{"name": "y"}] * 2}, "requested twice"),
        ({"inputs": [entry()], "id": 7}, "'id' must be a string"),
        ({"inputs": [binary_entry(8)]}, "expecting 8 additional bytes"),
        (json.dumps({"inputs": [entry()]}).replace("[1, 2]}", "[1,,2]}"), "not valid JSON"),
        (json.dumps({"inputs": [entry()]}).replace("[1, 2]}", "[1, 2,]}"), "not valid JSON"),
        ('{"inputs": [{"data": [1, 2', "not valid JSON"),
        ("[]", "must be a JSON object"),
        ("", "not valid JSON"),
    ],
)
def test_wrong_json(served, body, message):
    served.call(INFER, body).assert_error(400, message)


@pytest.mark.parametrize(
    ("fields", "sent_bytes", "message"),
    [
        (binary_entry(8), 7, "unexpected size for input 'x', expecting 1 additional bytes"),
        (binary_entry(8), 9, "unexpected additional input data for model 'add'"),
        (binary_entry(4), 4, "input byte size mismatch for input 'x' for model 'add'. Expected 8"),
        (binary_entry(0, shape=[4, 2**62]), 0, "input byte size mismatch"),
        (binary_entry(2**64 - 1), 8, "unexpected size for input 'x'"),
        (binary_entry(-8), 8, "must be a whole number"),
    ],
)
def test_wrong_lengths(served, fields, sent_bytes, message):
    head = json.dumps({"inputs": [fields]}).encode()
    reply = served.call(INFER, head + bytes(sent_bytes), {JSON_LENGTH: len(head)})
    reply.assert_error(400, message)


@pytest.mark.parametrize(
    ("body", "headers", "status", "message"),
    [
        (b"{}", {JSON_LENGTH: "3"}, 400, "the body has only 2 bytes"),
        (b"{}", {JSON_LENGTH: "-1"}, 400, "must be a number of bytes"),
        (b"{}", {JSON_LENGTH: "2x"}, 400, "must be a number of bytes"),
        (bytes(7), {JSON_LENGTH: "0"}, 400, "input byte size mismatch"),
        (b"{}", {"Content-Encoding": "br"}, 415, "use gzip or deflate"),
        (b"{}{}", {"Content-Encoding": "gzip"}, 400, "cannot be decompressed"),
        (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, 400, "ends too early"),
        (gzip.compress(bytes(4 * MIB + 1)), {"Content-Encoding": "gzip"}, 413, "inflates to more"),
        (bytes(4 * MIB + 1), {}, 413, "the limit is 4194304 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_headers_and_bodies(served, body, headers, status, message):
    served.call(INFER, body, headers).assert_error(status, message)


def test_unknown_models_and_versions(served):
    with refused(404, "Request for unknown model: 'no such' is not found"):
        served.client.infer("no such", rows([1]))
    for version in ("2", "01", "latest"):
        with refused(404, f"'add' version {version} is not found"):
            served.client.get_model_config("add", version)


def test_json_tensors_stay_within_the_limit(bin_dir, tmp_path):
    def zeros(count):
        text = json.dumps({"inputs": [entry(shape=[1, count], data=[])]})
        return text.replace("[]", "[" + "0," * (count - 1) + "0]")

    limit = 160 * MIB
    write_repository(tmp_path, "add", pipeline=adder(-(10**9)), config=adder_config())
    with serve_repository(bin_dir, tmp_path, "--memory-limit", limit) as served:
        assert served.call(INFER, zeros(10**6)).json["outputs"][0]["data"] == [-(10**9)] * 10**6
        served.call(INFER, zeros(10**7)).assert_error(400, "an input's data")
        assert served.added("add") == -(10**9)
        assert status_bytes(served.server.pid, "VmHWM") <= limit
