"""ModelStreamInfer, deadlines and cancelling."""

import asyncio

import numpy as np
import tritonclient.grpc.aio as triton_aio

from tests.grpc_api.clients import Frames, framed, raw_request, refused, rows, tensor
from tests.harness.server import MIB

ONE = np.array([[1]], np.int32)


def test_a_stream_answers_in_order_and_outlives_a_bad_request(served):
    with served.stream() as next_reply:
        for at in range(200):
            model = "absent" if at == 70 else "add"
            served.client.async_stream_infer(model, rows([at]), request_id=str(at))
        for at in range(200):
            result, error = next_reply()
            if at == 70:
                assert "absent" in error.message()
                continue
            assert (result.get_response().id, result.as_numpy("y").item()) == (str(at), at + 1)
            assert result.get_response().parameters["triton_final_response"].bool_param


def test_a_streams_requests_share_a_batch(served):
    async def requests():
        for at in range(4):
            yield {"model_name": "held", "inputs": rows([at])}

    async def ask():
        async with triton_aio.InferenceServerClient(served.server.grpc_address) as client:
            replies = client.stream_infer(requests(), stream_timeout=60)
            return [result.as_numpy("y").item() async for result, _ in replies]

    assert asyncio.run(ask()) == [1, 2, 3, 4]


def test_a_stream_skips_a_message_that_is_too_large(served):
    with served.stream() as next_reply:
        served.client.async_stream_infer("add", [tensor("x", np.zeros((1, 5 * MIB), np.int32))])
        served.client.async_stream_infer("add", rows([1]))
        assert "raise --grpc-max-input-size" in next_reply()[1].message()
        assert next_reply()[0].as_numpy("y").item() == 2


def test_a_stream_can_ask_to_end_at_an_error(served):
    with served.stream(headers={"triton_grpc_error": "true"}) as next_reply:
        served.client.async_stream_infer("absent", rows([1]))
        assert next_reply()[1].status() == "StatusCode.NOT_FOUND"


def test_the_server_keeps_a_deadline_by_itself(served):
    with Frames(served.server) as frames:
        outcome = frames.call(
            "ModelInfer", framed(raw_request("held", ONE)), {"grpc-timeout": "50m"}
        )
    outcome.assert_status("DEADLINE_EXCEEDED")
    served.wait_for_calls(0)


def test_a_requests_own_timeout_bounds_its_wait_in_the_queue(served):
    with refused("UNAVAILABLE", "timeout"):
        served.client.infer("held", rows([1]), timeout=20_000, client_timeout=60)


def test_cancelling_or_leaving_takes_a_request_out_of_the_queue(served):
    call = served.client.async_infer("held", rows([1]), lambda result, error: None)
    served.wait_for_calls(1)
    call.cancel()
    served.wait_for_calls(0)
    with Frames(served.server) as frames:
        frames.send(frames.open("ModelStreamInfer"), framed(raw_request("held", ONE)) * 2)
        served.wait_for_calls(2)
    served.wait_for_calls(0)
