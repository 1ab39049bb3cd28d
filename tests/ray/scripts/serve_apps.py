"""An open application, and one with a key under a prefix, until the test has done."""

import sys

import pytest
import ray
from plimsoll.ray import LLMConfig, build_openai_app
from ray import serve

from tests.harness.ray_cluster import pause

MODEL, PORT = sys.argv[1], int(sys.argv[2])


def app_with(engine_kwargs, **deployment_config):
    return build_openai_app(
        LLMConfig(
            model_loading_config={"model_id": MODEL},
            engine_kwargs=engine_kwargs,
            deployment_config=deployment_config,
        )
    )


ray.init()
with pytest.raises(ValueError, match="port cannot be in engine_kwargs"):
    app_with({"port": 1})
with pytest.raises(ValueError, match="num_gpus is 1, but the engine's ranks use 2"):
    app_with({"tensor_parallel_size": 2}, ray_actor_options={"num_gpus": 1})
serve.start(http_options={"host": "127.0.0.1", "port": PORT})
with pytest.raises(RuntimeError, match="Deploying application misspelt failed"):
    serve.run(app_with({"max_model_lne": 9}, max_constructor_retry_count=1), name="misspelt")
serve.delete("misspelt")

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
