"""Two async actors that share a GPU, and a picture that is sent once and then named by its id.

python examples/ray_actors.py HuggingFaceTB/SmolVLM-256M-Instruct photo.jpg
"""

import sys
import uuid
from pathlib import Path
from typing import Any

import ray
from plimsoll import AsyncLLM, RequestOutput, SamplingParams


class Model:
    def __init__(self, model: str) -> None:
        self.engine = AsyncLLM(model, max_model_len=4096)

    async def ask(self, question: str, picture_id: str, picture: bytes | None) -> RequestOutput:
        parts = [
            {"type": "image", "image": picture, "uuid": picture_id},
            {"type": "text", "text": question},
        ]
        messages = [{"role": "user", "content": parts}]
        async for output in self.engine.chat(messages, SamplingParams(), uuid.uuid4().hex):
            latest = output
        return latest


model, picture = sys.argv[1], Path(sys.argv[2]).read_bytes()
ray.init()
# Each engine keeps to its actor's half of the GPU's memory.
share = 0.5 if ray.cluster_resources().get("GPU") else 0
actors: list[Any] = [ray.remote(Model).options(num_gpus=share).remote(model) for _ in range(2)]

outputs = ray.get([actor.ask.remote("What is this?", "photo", picture) for actor in actors])
outputs += ray.get([actor.ask.remote("What colour is it?", "photo", None) for actor in actors])
for output in outputs:
    print("Answer:", repr(output.outputs[0].text))
