"""LLM and AsyncLLM in actors, with everything that crosses between processes."""

import asyncio
import os
import sys

import ray
from plimsoll import LLM, AsyncLLM, SamplingParams
from plimsoll.errors import DoesNotFitError, InvalidInputError
from plimsoll.sampling_params import RequestOutputKind, StructuredOutputsParams

from tests.harness.ray_cluster import pause, report

MODEL = sys.argv[1]
SETTINGS = {"device": "cpu", "max_model_len": 8192}
PARAMS = [
    SamplingParams(temperature=0, max_tokens=6, logprobs=2, prompt_logprobs=1),
    SamplingParams(n=2, seed=3, structured_outputs=StructuredOutputsParams(choice=["a", "b"])),
]


@ray.remote
class Plain:
    def __init__(self, **settings):
        self.llm = LLM(MODEL, **SETTINGS, **settings)

    def call(self, method, *arguments):
        return getattr(self.llm, method)(*arguments)

    def pid(self):
        return os.getpid()


@ray.remote
class Streaming:
    def __init__(self):
        self.engine = AsyncLLM(MODEL, **SETTINGS)

    async def stream(self, prompt, params):
        async for output in self.engine.generate(prompt, params, prompt):
            yield output

    async def whole(self, prompt, params):
        return [output async for output in self.engine.generate(prompt, params, prompt)][-1]

    async def wait_for_sequences(self, count):
        while (counts := self.engine.get_memory()["engine"])["running_sequences"] != count:
            await asyncio.sleep(0.01)
        return counts["generated_tokens"]


def error_of(result, kind):
    try:
        ray.get(result)
    except kind as error:
        return str(error)
    raise AssertionError(f"there was no {kind.__name__}")


ray.init()
plain, streaming = Plain.remote(), Streaming.remote()
with LLM(MODEL, **SETTINGS) as llm:
    expected = llm.generate(["Hello", "Pick"], PARAMS, use_tqdm=False)
assert ray.get(plain.call.remote("generate", ["Hello", "Pick"], PARAMS)) == expected
assert ray.get(plain.call.remote("get_tokenizer")).decode(expected[0].prompt_token_ids) == "Hello"
misspelt = {"prompt": "Hello", "mm_data": {}}
assert "multi_modal_data" in error_of(plain.call.remote("generate", misspelt), InvalidInputError)
assert "8192" in error_of(streaming.whole.remote("a b " * 9000, PARAMS[0]), DoesNotFitError)

deltas = SamplingParams(temperature=0, max_tokens=6, output_kind=RequestOutputKind.DELTA)
pieces = [ray.get(piece).outputs[0] for piece in streaming.stream.remote("Hello", deltas)]
assert [token for one in pieces for token in one.token_ids] == expected[0].outputs[0].token_ids

endless = streaming.whole.remote("On", SamplingParams(n=64, max_tokens=8000, ignore_eos=True))
ray.get(streaming.wait_for_sequences.remote(64))
ray.cancel(endless)
report(tokens_until_cancelled=ray.get(streaming.wait_for_sequences.remote(0)))

split = Plain.remote(tensor_parallel_size=2)
(output,) = ray.get(split.call.remote("generate", "Hello", PARAMS[0]))
pause(tokens=len(output.outputs[0].token_ids), pid=ray.get(split.pid.remote()))
ray.kill(split)
pause()
