"""Batch inference over a dataset.

python examples/ray_data.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import sys

import ray
from plimsoll.ray import EngineProcessorConfig, build_processor

ray.init()
processor = build_processor(
    EngineProcessorConfig(model_source=sys.argv[1], engine_kwargs={"max_model_len": 4096}),
    preprocess=lambda row: {
        "messages": [{"role": "user", "content": f"What is {row['id']} squared?"}],
        "sampling_params": {"temperature": 0, "max_tokens": 24},
    },
    postprocess=lambda row: {"id": row["id"], "answer": row["generated_text"]},
)
for row in processor(ray.data.range(64)).iter_rows():
    print(f"Row {row['id']}:", row["__inference_error__"] or repr(row["answer"]))
