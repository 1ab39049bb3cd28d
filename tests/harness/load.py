"""Sends many completions at once."""

import asyncio
import json
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

# With a stop string the scheduler cannot foresee a reply's length, so a full cache preempts.
NEVER_SAID = "\x01no model writes this"


@dataclass(frozen=True)
class Answer:
    """Two are equal when their tokens and log-probabilities are, to the bit."""

    prompt: list
    tokens: list
    logprobs: list
    prompt_logprobs: list  # for prompt tokens 1 and later; empty unless asked for
    cached_tokens: int = field(compare=False)


def vocabulary_size(model):
    """The tokens that any prompt may hold, which end before a placeholder for images."""
    config = json.loads((Path(model) / "config.json").read_text())
    return config.get("image_token_id") or config.get("text_config", config)["vocab_size"]


def random_tokens(random, count, vocabulary):
    return random.choices(range(vocabulary), k=count)


def spread(random, count, lowest, highest):
    """Evenly spaced lengths, both ends included, in a random order."""
    lengths = [lowest + (highest - lowest) * i // (count - 1) for i in range(count)]
    random.shuffle(lengths)
    return lengths


def completion(prompt, output_tokens, *, score_prompt=False, **sampling):
    """A body that forces `output_tokens` tokens. It is greedy unless `sampling` says otherwise."""
    return {
        "prompt": prompt,
        "max_tokens": output_tokens,
        "ignore_eos": True,
        "stop": NEVER_SAID,
        "temperature": 0,
        "logprobs": 1,
        "return_token_ids": True,
        **({"prompt_logprobs": 1} if score_prompt else {}),
        **sampling,
    }


def read_answer(body, reply):
    (choice,) = reply["choices"]
    tokens, logprobs = choice["token_ids"], choice["logprobs"]["token_logprobs"]
    assert len(tokens) == len(logprobs) == body["max_tokens"]
    assert choice["finish_reason"] == "length"
    assert reply["usage"]["prompt_tokens"] == len(body["prompt"])
    prompt_logprobs = []
    if "prompt_logprobs" in body:
        scored = zip(body["prompt"][1:], choice["prompt_logprobs"][1:], strict=True)
        prompt_logprobs = [entry[str(token)]["logprob"] for token, entry in scored]
    cached_tokens = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return Answer(body["prompt"], tokens, logprobs, prompt_logprobs, cached_tokens)


def complete_all(url, bodies, *, timeout_seconds=300):
    """Sends every body at once, and returns their answers in order. Any refusal fails."""

    async def complete(session, body):
        async with session.post(f"{url}/v1/completions", json=body) as reply:
            assert reply.status == 200, f"{reply.status}: {await reply.text()}"
            return read_answer(body, await reply.json())

    async def gather():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=timeout_seconds),
        ) as session:
            return await asyncio.gather(*(complete(session, body) for body in bodies))

    return asyncio.run(gather())
