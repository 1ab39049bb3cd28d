"""The kinds of caller in bench/soak.py. Each sends one request, and checks all of its answer."""

import asyncio
import io
import itertools
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from random import Random
from typing import Any

import aiohttp

from tests.harness.image_soak import photographs, variant
from tests.harness.images import chat, without_placeholders
from tests.harness.load import NEVER_SAID, random_tokens, vocabulary_size

Body = dict[str, Any]


class Refused(Exception):
    """The server said that it cannot serve this now, and why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Lost(Exception):
    """Anything else that is not the whole of a right answer."""


def expect(condition: bool, problem: str) -> None:
    if not condition:
        raise Lost(problem)


def raise_for(error: Body | None) -> None:
    if error is not None:
        expect(error["code"] in (429, 503), error["message"])
        raise Refused(error["code"], error["message"])


class Callers:
    """No two requests have the same prompt, picture or schema, since repeats hide leaks."""

    def __init__(self, session: aiohttp.ClientSession, url: str, model: Path, context: int) -> None:
        self._session, self._url, self._context = session, url, context
        self._random = Random(1)
        self._numbers = itertools.count()
        self._vocabulary = vocabulary_size(model)
        self._bias = without_placeholders(model)
        self._files = photographs(12, most_pixels=4_000_000)
        self.kinds: dict[str, Callable[[], Awaitable[None]]] = {
            "text": self._text,
            "image": self._image,
            "schema": self._schema,
            "disconnect": self._disconnect,
            "slow reader": self._slow_reader,
        }

    def choose(self) -> str:
        return self._random.choices(list(self.kinds), weights=(4, 3, 2, 2, 1))[0]

    def _completion(self, **fields: Any) -> Body:
        prompt_tokens = int(8 * (self._context * 3 / 4 / 8) ** self._random.random())
        return {
            "prompt": random_tokens(self._random, prompt_tokens, self._vocabulary),
            "max_tokens": self._random.randint(1, min(self._context // 4, 256)),
            "ignore_eos": True,
            "stop": NEVER_SAID,
            "logit_bias": self._bias,
            "return_token_ids": True,
            **fields,
        }

    async def _post(self, path: str, body: Body) -> aiohttp.ClientResponse:
        data = io.BytesIO(json.dumps(body).encode())
        reply = await self._session.post(f"{self._url}/v1/{path}", data=data)
        if reply.status != 200:
            raise_for((await reply.json())["error"])
        return reply

    async def _choices(self, path: str, body: Body) -> list[Body]:
        choices: list[Body] = (await (await self._post(path, body)).json())["choices"]
        expect(len(choices) == body.get("n", 1), "a choice is missing")
        return choices

    async def _forced(self, path: str, body: Body) -> None:
        for choice in await self._choices(path, body):
            expect(len(choice["token_ids"]) == body["max_tokens"], "a reply is short")

    async def _text(self) -> None:
        extras = self._random.choice([{}, {}, {"n": 3}, {"logprobs": 5}, {"prompt_logprobs": 1}])
        await self._forced("completions", self._completion(**extras))

    async def _image(self) -> None:
        count = self._random.choice([1, 1, 3])
        files = [variant(it, next(self._numbers)) for it in self._random.sample(self._files, count)]
        tokens = self._random.randint(1, 64)
        body = chat(*files, "Describe it.", max_tokens=tokens, logit_bias=self._bias)
        await self._forced("chat/completions", body)

    async def _schema(self) -> None:
        key, values = f"key{next(self._numbers)}", self._random.sample(range(1000), 5)
        schema = {"type": "object", "properties": {key: {"enum": values}}, "required": [key]}
        wanted = {"json": schema | {"additionalProperties": False}, "disable_any_whitespace": True}
        body = self._completion(structured_outputs=wanted, max_tokens=64, ignore_eos=False)
        (choice,) = await self._choices("completions", body)
        expect(json.loads(choice["text"])[key] in values, "a reply breaks its schema")

    async def _disconnect(self) -> None:
        """It leaves in the queue, in prefill or in the reply."""
        body = self._completion(stream=self._random.random() < 0.5)

        async def read() -> None:
            async with await self._post("completions", body) as reply:
                await reply.read()

        reading = asyncio.ensure_future(read())
        await asyncio.wait([reading], timeout=0.002 * 1000 ** self._random.random())
        if not reading.cancel():
            reading.result()

    async def _slow_reader(self) -> None:
        body = self._completion(stream=True, logprobs=20)
        text = b""
        async with await self._post("completions", body) as reply:
            await asyncio.sleep(self._random.uniform(0, 4))
            while piece := await reply.content.read(4096):
                text += piece
                await asyncio.sleep(0.02)
        lines = [line.removeprefix(b"data: ") for line in text.splitlines() if line[:5] == b"data:"]
        events = [json.loads(line) for line in lines if line != b"[DONE]"]
        raise_for(events[-1].get("error"))
        tokens = sum(len(event["choices"][0]["token_ids"]) for event in events)
        expect(lines[-1] == b"[DONE]" and tokens == body["max_tokens"], "a stream is short")
