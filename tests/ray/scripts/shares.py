"""What engines make of their actors' resources. The machine need not have the cluster's GPU."""

import sys

import ray
from plimsoll import LLM
from plimsoll.ray import EngineProcessorConfig, build_processor
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tests.harness.ray_cluster import report

MODEL = sys.argv[1]


@ray.remote
class Model:
    def limits(self, **settings):
        with LLM(MODEL, max_model_len=256, **settings) as llm:
            given = llm._backend._settings
            return {name: given[name] for name in ("gpu_memory_utilization", "threads")} | {
                "host_limit_bytes": llm.get_memory()["pools"][0]["limit_bytes"]
            }


ray.init()
quarter = Model.options(num_gpus=0.25).remote()
group = placement_group([{"GPU": 0.5, "CPU": 1}])
in_group = Model.options(
    num_gpus=0.125, scheduling_strategy=PlacementGroupSchedulingStrategy(group, 0)
).remote()
on_cpu = Model.options(num_cpus=1, memory=2**30).remote()
report(
    quarter=ray.get(quarter.limits.remote(gpu_memory_utilization=0.9)),
    less=ray.get(quarter.limits.remote(gpu_memory_utilization=0.1)),
    in_group=ray.get(in_group.limits.remote()),
    on_cpu=ray.get(on_cpu.limits.remote(device="cpu")),
)
config = EngineProcessorConfig(
    model_source=MODEL, engine_kwargs={"max_model_len": 256}, num_gpus=0.2
)
(row,) = build_processor(config)(ray.data.from_items([{"prompt": "Hello"}])).take_all()
report(error=row["__inference_error__"])
