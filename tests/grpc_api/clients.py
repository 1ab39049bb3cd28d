"""Three ways to call the gRPC port: Triton's client, a bare channel, and frame by frame."""

import contextlib
import queue
import socket
import struct
from dataclasses import dataclass, field
from urllib.parse import unquote

import grpc
import h2.connection
import h2.events
import h2.settings
import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.grpc import service_pb2 as messages
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.harness.server import serve, wait_until

SERVICE = "/inference.GRPCInferenceService/"


def tensor(name, array):
    sent = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return sent.set_data_from_numpy(array)


def rows(*values):
    return [tensor("x", np.array(values, np.int32))]


def raw_request(model, array, **fields):
    entry = {"name": "x", "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape}
    return messages.ModelInferRequest(
        model_name=model, inputs=[entry], raw_input_contents=[array.tobytes()], **fields
    )


@contextlib.contextmanager
def refused(code, message):
    with pytest.raises((InferenceServerException, grpc.RpcError)) as caught:
        yield
    error = caught.value
    if isinstance(error, grpc.RpcError):
        status, text = str(error.code()), error.details()
    else:
        status, text = error.status(), error.message()
    assert status == f"StatusCode.{code}", text
    assert message in text


class Served:
    def __init__(self, server, client, channel):
        self.server = server
        self.client = client
        self.channel = channel

    def call(self, method, body, **options):
        """With bytes in and out."""
        path = method if method.startswith("/") else SERVICE + method
        body = body if isinstance(body, bytes) else body.SerializeToString()
        return self.channel.unary_unary(path)(body, **{"timeout": 60} | options)

    def request_bytes(self):
        return self.server.pool("host")["accounts"]["requests"]

    def waiting_calls(self):
        return self.server.memory()["pipelines"]["waiting_calls"]

    def wait_for_calls(self, count):
        wait_until(lambda: self.waiting_calls() == count, 30, self.server.memory)

    @contextlib.contextmanager
    def stream(self, **options):
        """Yields a function that returns the next (result, error)."""
        replies = queue.Queue()
        self.client.start_stream(lambda result, error: replies.put((result, error)), **options)
        try:
            yield lambda: replies.get(timeout=60)
        finally:
            self.client.stop_stream(cancel_requests=True)


@contextlib.contextmanager
def serve_grpc(bin_dir, folder, *flags):
    with (
        serve(bin_dir, None, "--model-repository", folder, "--device", "cpu", *flags) as server,
        triton.InferenceServerClient(server.grpc_address) as client,
        grpc.insecure_channel(server.grpc_address) as channel,
    ):
        yield Served(server, client, channel)


def prefix(length, flag=0):
    return struct.pack(">BI", flag, length)


def framed(message):
    body = message.SerializeToString()
    return prefix(len(body)) + body


@dataclass
class Outcome:
    fields: dict = field(default_factory=dict)
    data: bytes = b""
    reset_code: int | None = None

    def assert_status(self, code, message=""):
        assert message in unquote(self.fields.get("grpc-message", ""))
        assert int(self.fields["grpc-status"]) == grpc.StatusCode[code].value[0]


class Frames:
    """An HTTP/2 client that does only what it is told."""

    def __init__(self, server, window_bytes=None):
        host, _, port = server.grpc_address.rpartition(":")
        self.socket = socket.create_connection((host, int(port)), timeout=30)
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()
        if window_bytes is not None:
            self.h2.update_settings({h2.settings.SettingCodes.INITIAL_WINDOW_SIZE: window_bytes})
        self.events = []
        self.flush()
        self.wait_for(h2.events.WindowUpdated)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def read(self):
        """False once the server has closed."""
        data = self.socket.recv(1 << 20)
        self.events += self.h2.receive_data(data)
        return bool(data)

    def wait_for(self, kind):
        while not any(isinstance(event, kind) for event in self.events):
            assert self.read(), f"the connection ended without {kind.__name__}"

    def wait_until_read(self):
        self.events.clear()
        self.h2.ping(b"all read")
        self.flush()
        self.wait_for(h2.events.PingAckReceived)

    def wait_for_end(self):
        while self.read():
            pass

    def open(self, method, fields=None):
        stream = self.h2.get_next_available_stream_id()
        head = {":method": "POST", ":scheme": "http", ":path": SERVICE + method}
        head |= {":authority": "localhost", "content-type": "application/grpc"} | (fields or {})
        self.h2.send_headers(stream, list(head.items()))
        self.flush()
        return stream

    def send(self, stream, data, *, end=False, frame_bytes=16384):
        for at in range(0, len(data), frame_bytes):
            self.h2.send_data(stream, data[at : at + frame_bytes])
        if end:
            self.h2.end_stream(stream)
        self.flush()

    def outcome(self, stream):
        outcome = Outcome()
        seen = 0
        while True:
            for event in self.events[seen:]:
                if getattr(event, "stream_id", None) != stream:
                    continue
                outcome.data += getattr(event, "data", b"")
                outcome.fields |= {k.decode(): v.decode() for k, v in getattr(event, "headers", [])}
                if isinstance(event, h2.events.StreamReset):
                    outcome.reset_code = event.error_code
                if isinstance(event, h2.events.StreamEnded | h2.events.StreamReset):
                    return outcome
            seen = len(self.events)
            assert self.read(), "the connection ended before the call"

    def call(self, method, data, fields=None, **options):
        stream = self.open(method, fields)
        self.send(stream, data, end=True, **options)
        return self.outcome(stream)
