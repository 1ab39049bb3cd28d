"""Callers who each send one distinct picture after another to a server on loopback."""

import base64
import contextlib
import http.client
import io
import json
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

QUESTION = "Describe this picture."
SILENCE_SECONDS = 120


def make_jpeg(side: int, seed: int) -> bytes:
    colours: NDArray[np.uint8] = np.random.default_rng(seed).integers(
        256, size=(64, 64, 3), dtype=np.uint8
    )
    file = io.BytesIO()
    Image.fromarray(colours).resize((side, side)).save(file, "JPEG", quality=90)
    return file.getvalue()


def make_body(jpeg: bytes, tokens_out: int) -> bytes:
    url = "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": QUESTION}]
    fields = {"max_tokens": tokens_out, "temperature": 0, "ignore_eos": True}
    return json.dumps({"messages": [{"role": "user", "content": parts}], **fields}).encode()


def run_callers(
    port: int, callers: int, side: int, tokens_out: int, seeds: Iterable[int]
) -> tuple[float, int]:
    """Gives the requests a second, and the tokens of one prompt."""
    bodies = [make_body(make_jpeg(side, seed), tokens_out) for seed in seeds]

    def ask(body: bytes) -> int:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=SILENCE_SECONDS)
        with contextlib.closing(connection):
            headers = {"Content-Type": "application/json"}
            connection.request("POST", "/v1/chat/completions", body, headers)
            reply = json.load(connection.getresponse())
        if (
            "scaled_images" in reply
            or reply.get("usage", {}).get("completion_tokens") != tokens_out
        ):
            raise RuntimeError(f"a request was not served as it was sent: {reply!s:.400}")
        return int(reply["usage"]["prompt_tokens"])

    started = time.monotonic()
    with ThreadPoolExecutor(callers) as pool:
        prompt_tokens = max(pool.map(ask, bodies))
    return len(bodies) / (time.monotonic() - started), prompt_tokens
