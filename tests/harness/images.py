"""Pictures for tests, and chats that hold them."""

import asyncio
import base64
import io
import json
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import numpy as np
import pytest
from PIL import Image

from tests.harness.load import NEVER_SAID, Answer

QWEN25 = "Qwen2.5-VL-7B-Instruct"
FAMILIES = {
    "glm-4.5v": "GLM-4.5V",
    "qwen2.5-vl": QWEN25,
    "qwen3-vl": "Qwen3-VL-8B-Instruct",
    "qwen3.5": "Qwen3.5-9B",
    "smolvlm": "SmolVLM-256M-Instruct",
}
SLOW_GLM = pytest.param("glm-4.5v", marks=pytest.mark.slow)


def picture(width, height, seed=0):
    """Blobs of colour at two scales, so that neighbouring patches differ but JPEG stays small."""
    random = np.random.default_rng([seed, width, height])

    def blobs(side):
        shape = (min(height // side + 2, 120), min(width // side + 2, 120), 3)
        colours = random.integers(256, size=shape, dtype=np.uint8)
        return Image.fromarray(colours).resize((width, height), Image.Resampling.BILINEAR)

    return Image.blend(blobs(40), blobs(6), 0.4)


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def image_part(image, **fields):
    """From a PIL image, a file's bytes or a URL."""
    if isinstance(image, Image.Image):
        image = file_of(image, compress_level=1)
    if isinstance(image, bytes):
        image = "data:image/png;base64," + base64.b64encode(image).decode()
    return {"type": "image_url", "image_url": {"url": image}, **fields}


def chat(*parts, max_tokens=4, **fields):
    """One greedy message, whose parts are text, parts as they are sent, or images."""

    def as_part(part):
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return part if isinstance(part, dict) else image_part(part)

    return {
        "messages": [{"role": "user", "content": [as_part(part) for part in parts]}],
        "max_tokens": max_tokens,
        "ignore_eos": True,
        "stop": NEVER_SAID,
        "temperature": 0,
        "logprobs": True,
        "return_token_ids": True,
        **fields,
    }


def without_placeholders(model):
    """A logit_bias, since random weights would sample them."""
    config = json.loads((Path(model) / "config.json").read_text())
    return {config[key]: -100 for key in ("image_token_id", "video_token_id") if key in config}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: dict
    body: dict

    @property
    def error(self):
        assert 400 <= self.status < 500, self.body
        return self.body["error"]["message"]

    @property
    def image_tokens(self):
        assert self.status == 200, self.body
        return self.body["usage"]["prompt_tokens_details"]["image_tokens"]

    @property
    def answer(self):
        assert self.status == 200, self.body
        (choice,) = self.body["choices"]
        prompt = self.body["prompt_token_ids"]
        scored = zip(prompt[1:], (self.body.get("prompt_logprobs") or [])[1:], strict=False)
        return Answer(
            prompt,
            choice["token_ids"],
            [entry["logprob"] for entry in choice["logprobs"]["content"]],
            [entry[str(token)]["logprob"] for token, entry in scored],
            self.body["usage"]["prompt_tokens_details"]["cached_tokens"],
        )


async def post(session, url, body, path="/v1/chat/completions"):
    data = io.BytesIO(json.dumps(body).encode())
    async with session.post(url + path, data=data) as reply:
        return Reply(reply.status, dict(reply.headers), await reply.json())


def open_session():
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=900),
        headers={"Content-Type": "application/json"},
    )


def ask_all(server, bodies, path="/v1/chat/completions"):
    """Sends every body at once."""

    async def gather():
        async with open_session() as session:
            return await asyncio.gather(*(post(session, server.url, one, path) for one in bodies))

    return asyncio.run(gather())


def ask(server, body, path="/v1/chat/completions"):
    return ask_all(server, [body], path)[0]
