"""What a careless client can cost the server: memory, time and its state."""

import contextlib
import gzip
import http.client
import socket
import time

import h2.errors
import h2.events
import numpy as np
import pytest
from tritonclient.grpc import service_pb2 as messages

from tests.grpc_api.clients import (
    Frames,
    framed,
    prefix,
    raw_request,
    refused,
    rows,
    serve_grpc,
    tensor,
)
from tests.harness.server import MIB, status_bytes, wait_until

REQUEST = framed(raw_request("add", np.array([[1, 2]], np.int32)))
LIMIT_BYTES = 256 * MIB


@pytest.fixture(scope="module")
def impatient(bin_dir, models):
    flags = ["--grpc-peer-timeout=300", "--grpc-keepalive-time=900", "--grpc-keepalive-timeout=300"]
    with serve_grpc(bin_dir, models, *flags) as running:
        yield running


@pytest.fixture(scope="module")
def tight(bin_dir, models):
    with serve_grpc(bin_dir, models, "--memory-limit", LIMIT_BYTES) as running:
        yield running
        assert status_bytes(running.server.pid, "VmHWM") <= LIMIT_BYTES


def test_a_message_may_be_cut_anywhere(served):
    with Frames(served.server) as frames:
        outcome = frames.call("ModelInfer", REQUEST, frame_bytes=1)
    outcome.assert_status("OK")
    reply = messages.ModelInferResponse.FromString(outcome.data[5:])
    assert reply.raw_output_contents == [np.array([2, 3], np.int32).tobytes()]


def packed(data):
    return prefix(len(data), 1) + data


GZIP = {"grpc-encoding": "gzip"}


@pytest.mark.parametrize(
    ("data", "fields", "code", "message"),
    [
        (b"", {}, "UNIMPLEMENTED", "no message"),
        (REQUEST * 2, {}, "UNIMPLEMENTED", "only one message"),
        (REQUEST[:-1], {}, "INTERNAL", "ends within a message"),
        (prefix(0, 7), {}, "INTERNAL", "gRPC's prefix"),
        (prefix(2**32 - 1), {}, "RESOURCE_EXHAUSTED", "raise --grpc-max-input-size"),
        (packed(b"x"), {}, "INTERNAL", "'identity'"),
        (packed(b"x"), {"grpc-encoding": "snappy"}, "UNIMPLEMENTED", "use gzip or deflate"),
        (packed(gzip.compress(REQUEST[5:])[:-9]), GZIP, "INVALID_ARGUMENT", "decompressed"),
        (packed(gzip.compress(bytes(17 * MIB))), GZIP, "RESOURCE_EXHAUSTED", "inflates to more"),
        (REQUEST, {"grpc-timeout": "soon"}, "INVALID_ARGUMENT", "grpc-timeout"),
        (REQUEST, {"content-type": "text/plain"}, "INTERNAL", "only gRPC"),
        (REQUEST, {"note": "n" * 20_000}, "RESOURCE_EXHAUSTED", "metadata"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_call_fails_alone(served, data, fields, code, message):
    with Frames(served.server) as frames:
        frames.call("ModelInfer", data, fields).assert_status(code, message)
        frames.call("ModelInfer", REQUEST, {"grpc-timeout": "99999999H"}).assert_status("OK")


def test_http_1_is_told_that_it_has_the_wrong_port(served):
    with contextlib.closing(http.client.HTTPConnection(served.server.grpc_address)) as connection:
        connection.request("GET", "/v2")
        reply = connection.getresponse()
        assert (reply.status, b"this is the gRPC port" in reply.read()) == (400, True)


def test_a_message_is_charged_from_its_prefix_until_its_client_leaves(served):
    before = served.request_bytes()
    with Frames(served.server) as frames:
        frames.send(frames.open("ModelInfer"), prefix(15 * MIB))
        wait_until(lambda: served.request_bytes() > before + 14 * MIB, 30, served.request_bytes)
    wait_until(lambda: served.request_bytes() < before + MIB, 30, served.request_bytes)


def test_a_stream_that_reads_no_replies_is_held_back(served):
    request = framed(raw_request("add", np.zeros((1, 16_000), np.int32)))
    with Frames(served.server, window_bytes=0) as frames:
        stream = frames.open("ModelStreamInfer")
        frames.socket.settimeout(0.5)
        sent = 0
        with contextlib.suppress(TimeoutError):
            while sent < 1000:
                while frames.h2.local_flow_control_window(stream) < len(request):
                    frames.read()
                frames.send(stream, request)
                sent += 1
    # One is being sent, 32 have run, and the rest fill the window.
    assert 33 < sent <= 34 + 4 * MIB // len(request)


def test_a_full_server_refuses_calls_and_stays_healthy(tight):
    with refused("RESOURCE_EXHAUSTED", "at most"):
        tight.call("ModelInfer", bytes(LIMIT_BYTES - MIB))
    with Frames(tight.server) as hoarder:
        for power in range(27, 9, -1):
            for _ in range(3):
                hoarder.send(hoarder.open("ModelInfer"), prefix(2**power))
                hoarder.wait_until_read()
        with Frames(tight.server) as newcomer:
            stream = newcomer.open("ServerLive")
            newcomer.send(stream, prefix(0), end=True)
            # h2 takes no frame after a GOAWAY, though HTTP/2 lets the open calls finish.
            assert prefix(2) + b"\x08\x01" in b"".join(iter(lambda: newcomer.socket.recv(999), b""))
        with refused("RESOURCE_EXHAUSTED", "try again"):
            tight.client.infer("add", [tensor("x", np.zeros((1, MIB), np.int32))])
    wait_until(lambda: tight.request_bytes() < 8 * MIB, 30, tight.request_bytes)
    assert tight.client.infer("add", rows([1])).as_numpy("y").item() == 2


def test_calls_that_are_cut_off_in_mid_reply_leave_nothing_behind(tight):
    array = np.arange(MIB, dtype=np.int32)[None]
    request = framed(raw_request("add", array[:, : MIB // 2]))
    for _ in range(60):
        with Frames(tight.server) as frames:
            stream = frames.open("ModelInfer")
            frames.send(stream, request, end=True)
            frames.wait_for(h2.events.DataReceived)
            frames.h2.reset_stream(stream)
            frames.wait_until_read()
    # Had they stayed, these replies would be more than requests may have under the limit.
    result = tight.client.infer("add", [tensor("x", array)])
    assert np.array_equal(result.as_numpy("y"), array + 1)


def test_a_client_that_stalls_in_a_message_loses_the_call(impatient):
    with Frames(impatient.server) as frames:
        stream = frames.open("ModelInfer")
        frames.send(stream, REQUEST[:9])
        frames.outcome(stream).assert_status("DEADLINE_EXCEEDED", "too slowly")


def test_a_client_that_takes_no_reply_loses_the_call(impatient):
    with Frames(impatient.server, window_bytes=0) as frames:
        assert frames.call("ModelInfer", REQUEST).reset_code == h2.errors.ErrorCodes.CANCEL


def test_a_client_that_never_speaks_or_answers_no_ping_is_dropped(impatient):
    host, _, port = impatient.server.grpc_address.rpartition(":")
    with socket.create_connection((host, int(port)), 30) as mute, Frames(impatient.server) as deaf:
        assert mute.recv(1) == b""
        deaf.wait_for(h2.events.PingReceived)
        deaf.wait_for_end()


def test_an_idle_stream_lasts_while_its_client_answers_pings(impatient):
    with impatient.stream() as next_reply:
        time.sleep(1.5)
        impatient.client.async_stream_infer("add", rows([1]))
        assert next_reply()[0].as_numpy("y").item() == 2


def test_without_a_key_only_a_local_caller_changes_the_state(served):
    with refused("PERMISSION_DENIED", "marks a proxy"):
        served.client.unload_model("add", headers={"x-forwarded-for": "192.0.2.1"})
    assert served.client.is_model_ready("add")


def test_with_a_key_only_health_is_open(bin_dir, models):
    flags = ["--api-key=secret", "--model-control-mode=explicit", "--enable-log-requests"]
    with serve_grpc(bin_dir, models, *flags) as guarded:
        client = guarded.client
        assert client.is_server_live()
        for headers in ({}, {"authorization": "Bearer wrong"}):
            with refused("UNAUTHENTICATED", "API key"):
                client.load_model("add", headers=headers)
        key = {"authorization": "Bearer secret", "x-forwarded-for": "192.0.2.1"}
        client.load_model("add", headers=key)
        assert client.infer("add", rows([1]), headers=key).as_numpy("y").item() == 2
        wait_until(lambda: "gRPC ModelInfer status 0" in guarded.server.log, 30, lambda: "no line")
