"""What a server is asked while an allocation fails. Each gives its answer, or raises Refusal."""

import http.client
import json
import time

import numpy as np

from tests.harness.images import chat, file_of, picture, without_placeholders
from tests.harness.repository import INPUT, MODEL

STUCK_AFTER_SECONDS = 30
JPEG = file_of(picture(96, 64), "JPEG")
SCHEMA = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}


class Refusal(Exception):
    """An error that the server worded."""


def fetch(server, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=STUCK_AFTER_SECONDS)
    try:
        method = "GET" if body is None else "POST"
        connection.request(method, path, json.dumps(body).encode() if body else None)
        reply = connection.getresponse()
        text = reply.read().decode()
    finally:
        connection.close()
    if reply.status == 200:
        return text
    assert reply.status == 429 or reply.status >= 500, f"the caller is blamed: {text}"
    raise Refusal(text)


def generate(server, body):
    """The prompt's and the reply's tokens, with the text."""
    text = fetch(server, "/v1/chat/completions", body)
    if not body.get("stream"):
        reply = json.loads(text)
        choices = [(it["token_ids"], it["message"]) for it in reply["choices"]]
        return reply["prompt_token_ids"], choices
    *events, end = [line[6:] for line in text.splitlines() if line.startswith("data: ")]
    if '"error"' in events[-1] + end:
        raise Refusal(text)
    assert end == "[DONE]"
    choices = [choice for event in events for choice in json.loads(event)["choices"]]
    choices.sort(key=lambda choice: choice["index"])
    tokens = [token for choice in choices for token in choice.get("token_ids") or []]
    return tokens, "".join(choice["delta"].get("content") or "" for choice in choices)


def stream(server, model):
    bias = without_placeholders(model)
    return generate(server, chat("Count to ten.", stream=True, n=2, logit_bias=bias))


def on_two_ranks(server, model):
    return stream(server, model)


def crowd(server, model):
    """It needs more than the floor, within which no charge is ever refused."""
    return generate(server, chat("Go on.", n=200, logit_bias=without_placeholders(model)))


def images(server, model):
    parts = (JPEG, picture(64, 64), "Compare them.")
    return generate(server, chat(*parts, logit_bias=without_placeholders(model)))


def schema(server, model):
    wanted = {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}}
    return generate(server, chat("Sure?", response_format=wanted, ignore_eos=False, stop=None))


def operate(server, model):
    for path in ("/sleep", "/wake_up"):
        fetch(server, path, {})
    assert "vllm:num_requests_running" in fetch(server, "/metrics")
    return [pool["id"] for pool in json.loads(fetch(server, "/memory"))["pools"]]


def preprocess(server, model):
    data = np.frombuffer(JPEG, np.uint8).tolist()
    tensor = {"name": INPUT, "datatype": "UINT8", "shape": [1, len(data)], "data": data}
    return json.loads(fetch(server, f"/v2/models/{MODEL}/infer", {"inputs": [tensor]}))["outputs"]


def patiently(work, server, model):
    """A refusal may leave a shortage behind for a moment."""
    for _ in range(20):
        try:
            return work(server, model)
        except Refusal:
            time.sleep(0.05)
    return work(server, model)
