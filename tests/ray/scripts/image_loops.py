"""Loops that each send a large picture, then ask more about it by its id alone."""

import asyncio
import io
import itertools
import os
import sys
import uuid
import warnings
from pathlib import Path
from random import Random

import ray
from PIL import Image
from plimsoll import AsyncEngineArgs, AsyncLLM, PlimsollWarning, SamplingParams

from tests.harness.image_soak import variant
from tests.harness.images import without_placeholders
from tests.harness.ray_cluster import pause, report

MODEL, FOLDER = sys.argv[1:3]
REQUESTS, LOOPS, ACTOR_BYTES = map(int, sys.argv[3:])
QUESTIONS_A_PICTURE = 4
FILES = [path.read_bytes() for path in sorted(Path(FOLDER).iterdir())]
BIAS = without_placeholders(MODEL)


@ray.remote(max_concurrency=LOOPS, num_cpus=1, memory=ACTOR_BYTES)
class Model:
    def __init__(self):
        warnings.simplefilter("ignore", PlimsollWarning)  # that a picture was scaled down
        # An id lasts while its picture is kept, and 16 of these are in use at once.
        self.engine = AsyncLLM.from_engine_args(
            AsyncEngineArgs(MODEL, device="cpu", max_model_len=1024, mm_processor_cache_gb=0.125)
        )

    async def generate(self, prompt, params):
        async for output in self.engine.generate(prompt, params, uuid.uuid4().hex):
            latest = output
        return latest

    async def pid(self):
        return os.getpid()


async def run_loop(actor, numbers, outputs):
    while (number := next(numbers)) < REQUESTS // QUESTIONS_A_PICTURE:
        random = Random(number)
        picture = variant(random.choice(FILES), number)
        if number % 25 == 0:
            picture = Image.open(io.BytesIO(picture))  # it travels as its pixels
        max_tokens = random.randint(4, 12)
        for question in range(QUESTIONS_A_PICTURE):
            prompt = {
                "prompt": f"<|vision_start|><|image_pad|><|vision_end|>Question {question}?",
                "multi_modal_data": {"image": [picture]},
                "multi_modal_uuids": {"image": [f"picture-{number}"]},
            }
            params = SamplingParams(max_tokens=max_tokens, ignore_eos=True, logit_bias=BIAS)
            output = await actor.generate.remote(prompt, params)
            assert len(output.outputs[0].token_ids) == max_tokens
            picture = None
            outputs.append((question, len(output.prompt_token_ids), output.num_cached_tokens))
            if len(outputs) % 10 == 0:
                report(finished=len(outputs))


async def main():
    actors = [Model.remote() for _ in range(2)]
    pause(pids=[await actor.pid.remote() for actor in actors])
    numbers, outputs = itertools.count(), []
    await asyncio.gather(*(run_loop(actors[i % 2], numbers, outputs) for i in range(LOOPS)))
    pause(outputs=outputs)


ray.init()
asyncio.run(main())
