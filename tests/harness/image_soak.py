"""Many callers who each send one distinct image after another."""

import asyncio
import math
import statistics
import time
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from tests.harness.images import chat, file_of, open_session, picture, post
from tests.harness.watcher import resident_bytes

QUANTISATION_TABLE = b"\xff\xdb"


def photographs(count, most_pixels):
    """JPEGs from 200 pixels a side up, evenly spread in the logarithm of their area."""
    random = Random(0)
    files = []
    for number in range(count):
        pixels = 200**2 * (most_pixels / 200**2) ** (number / (count - 1))
        ratio = random.choice([1, 4 / 3, 3 / 4, 16 / 9])
        width, height = round(math.sqrt(pixels * ratio)), round(math.sqrt(pixels / ratio))
        image = picture(width, height, number)
        files.append(file_of(image, "JPEG", quality=92, progressive=number % 5 == 3))
    return files


def variant(file, number):
    """Another picture for next to nothing: its finest details are scaled differently."""
    end = file.index(QUANTISATION_TABLE) + 5 + 64
    steps = bytes(1 + number // 100**place % 100 for place in range(4))
    return file[: end - len(steps)] + steps + file[end:]


@dataclass
class Soak:
    statuses: Counter = field(default_factory=Counter)
    errors: set = field(default_factory=set)
    image_tokens: list = field(default_factory=list)  # (seconds from the start, tokens)
    resident: list = field(default_factory=list)  # (seconds from the start, bytes)

    def image_tokens_a_second(self, start_seconds, end_seconds):
        tokens = sum(count for at, count in self.image_tokens if start_seconds <= at < end_seconds)
        return tokens / (end_seconds - start_seconds)

    def resident_bytes_between(self, start_seconds, end_seconds):
        return statistics.mean(
            size for at, size in self.resident if start_seconds <= at < end_seconds
        )


def soak(server, files, callers, seconds, output_tokens):
    result = Soak()
    random = Random(1)
    numbers = iter(range(10**8))
    started = time.monotonic()

    def elapsed():
        return time.monotonic() - started

    async def call(session):
        while elapsed() < seconds:
            body = chat(
                variant(random.choice(files), next(numbers)),
                "Describe it.",
                max_tokens=random.randint(*output_tokens),
            )
            reply = await post(
                session, server.url, body | {"logprobs": False, "return_token_ids": False}
            )
            result.statuses[reply.status] += 1
            if reply.status == 200:
                result.image_tokens.append((elapsed(), reply.image_tokens))
            else:
                result.errors.add(reply.body["error"]["message"])

    async def sample():
        while elapsed() < seconds:
            result.resident.append((elapsed(), resident_bytes(server.pid)))
            await asyncio.sleep(0.02)

    async def gather():
        async with open_session() as session:
            await asyncio.gather(sample(), *(call(session) for _ in range(callers)))

    asyncio.run(gather())
    return result
