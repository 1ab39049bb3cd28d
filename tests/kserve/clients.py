"""Small models, and two ways to call them: with Triton's client, and byte by byte."""

import contextlib
import http.client
import io
import json
from dataclasses import dataclass

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.harness.images import file_of, picture
from tests.harness.repository import INPUT, MEAN, STDDEV, padded_batch
from tests.harness.server import serve

SIDE = 32
JSON_LENGTH = "Inference-Header-Content-Length"


def source(*lines):
    """A pipeline whose function is these lines."""
    return (
        "from nvidia.dali import fn, pipeline_def, types\n"
        "from nvidia.dali.plugin.triton import autoserialize\n"
        "@autoserialize\n"
        "@pipeline_def(batch_size=4, num_threads=1, device_id=0)\n"
        "def pipeline():\n" + "".join(f"    {line}\n" for line in lines)
    )


def adder(amount):
    """Adds `amount` to each of the INT32 rows `x`."""
    return source(f'return fn.external_source(name="x", dtype=types.INT32, ndim=1) + {amount}')


def adder_config(*lines, batch="max_batch_size: 4", dims="[-1]"):
    """Four lines, and then the given ones."""
    return "\n".join(
        [
            'backend: "dali"',
            batch,
            f'input {{ name: "x" data_type: TYPE_INT32 dims: {dims} }}',
            f'output {{ name: "y" data_type: TYPE_INT32 dims: {dims} }}',
            *lines,
        ]
    )


def held_for(seconds, policy=""):
    """A config's line that keeps requests waiting until there are four samples."""
    return (
        f"dynamic_batching {{ max_queue_delay_microseconds: {int(seconds * 1e6)} "
        f"default_queue_policy {{ {policy} }} }}"
    )


def jpeg(seed, width=160, height=120):
    return file_of(picture(width + seed, height, seed), "JPEG", quality=90)


def assert_preprocessed(output, file):
    """Away from the border, Pillow's resize is within one 8-bit level of the pipeline's."""
    side = output.shape[-1]
    expected = Image.open(io.BytesIO(file)).resize((side, side), Image.Resampling.BILINEAR)
    levels = (output.transpose(1, 2, 0) * STDDEV + MEAN) * 255
    assert np.abs(levels - np.asarray(expected))[1:-1, 1:-1].max() < 1.001


def tensor(name, array, binary=True):
    sent = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return sent.set_data_from_numpy(array, binary_data=binary)


def files(*contents, binary=True):
    return [tensor(INPUT, padded_batch(contents), binary)]


def rows(*values):
    return [tensor("x", np.array(values, np.int32))]


@contextlib.contextmanager
def refused(status, message):
    with pytest.raises(InferenceServerException) as caught:
        yield
    assert message in caught.value.message(), caught.value
    assert caught.value.status() == str(status), caught.value


@dataclass
class RawReply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body[: int(self.headers.get(JSON_LENGTH, len(self.body)))])

    def assert_error(self, status, message):
        assert list(self.json) == ["error"]
        assert message in self.json["error"], self.json
        assert self.status == status, f"{self.status} {self.json}"


class Served:
    def __init__(self, server, folder):
        self.server = server
        self.folder = folder
        self.client = self.connect()

    def connect(self):
        """A client serves only the thread that made it."""
        return triton.InferenceServerClient(self.server.http_address)

    def begin(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.server.http_address, timeout=60)
        if isinstance(body, dict):
            body = json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    @staticmethod
    def finish(connection):
        with contextlib.closing(connection):
            reply = connection.getresponse()
            return RawReply(reply.status, reply.headers, reply.read())

    def call(self, path, body=None, headers=None):
        return self.finish(self.begin(path, body, headers))

    def begin_rows(self, model, *values, **parameters):
        entry = {"name": "x", "datatype": "INT32", "shape": np.shape(values), "data": values}
        return self.begin(
            f"/v2/models/{model}/infer", {"inputs": [entry], "parameters": parameters}
        )

    def added(self, model, version=""):
        """What an `adder` makes of a zero."""
        return self.client.infer(model, rows([0]), model_version=version).as_numpy("y").item()

    def statistics(self, model):
        return self.client.get_inference_statistics(model)["model_stats"][0]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics").body.decode())
        (value,) = [
            sample.value
            for family in families
            for sample in family.samples
            if sample.name in (name, f"{name}_total") and labels.items() <= sample.labels.items()
        ]
        return value

    def pending(self, model):
        return self.metric("nv_inference_pending_request_count", model=model)


@contextlib.contextmanager
def serve_repository(bin_dir, folder, *flags):
    with serve(bin_dir, None, "--model-repository", folder, "--device", "cpu", *flags) as server:
        served = Served(server, folder)
        with served.client:
            yield served
