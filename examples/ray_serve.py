"""The OpenAI routes on Ray Serve, until Ctrl+C.

python examples/ray_serve.py HuggingFaceTB/SmolLM2-135M-Instruct 8000
"""

import sys

import ray
from plimsoll.ray import LLMConfig, build_openai_app
from ray import serve

model, port = sys.argv[1], int(sys.argv[2])
ray.init()
serve.start(http_options={"host": "127.0.0.1", "port": port})
config = LLMConfig(
    model_loading_config={"model_id": "chat", "model_source": model},
    engine_kwargs={"max_model_len": 4096},
    deployment_config={"num_replicas": 1},
)
serve.run(build_openai_app(config), blocking=True)
