"""An open application, and one with a key under a prefix, until the test has done."""

import sys

import ray
from plimsoll.ray import LLMConfig, build_openai_app
from ray import serve

from tests.harness.ray_cluster import pause

MODEL, PORT = sys.argv[1], int(sys.argv[2])

ray.init()
serve.start(http_options={"host": "127.0.0.1", "port": PORT})
open_config = LLMConfig(
    model_loading_config={"model_id": "open", "model_source": MODEL},
    engine_kwargs={
        "max_model_len": 8192,
        "max_body_size": "1MiB",
        "override_generation_config": {"top_k": 7, "min_p": 1e-05},
        "enable_prefix_caching": False,
    },
    deployment_config={"health_check_period_s": 1, "ray_actor_options": {"memory": 2**30}},
)
keyed_config = {
    "model_loading_config": {"model_id": "keyed", "model_source": MODEL},
    "engine_kwargs": {"max_model_len": 256, "api_key": ["sesame"]},
    "deployment_config": {"num_replicas": "auto"},
}
serve.run(build_openai_app(open_config), name="open")
serve.run(build_openai_app({"llm_configs": [keyed_config]}), name="keyed", route_prefix="/keyed")
pause()
serve.shutdown()
