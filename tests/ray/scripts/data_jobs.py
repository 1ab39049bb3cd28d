"""Ray Data jobs. The first argument names one."""

import io
import os
import signal
import sys
from pathlib import Path

import numpy as np
import ray
from PIL import Image
from plimsoll import LLM, SamplingParams
from plimsoll.ray import EngineProcessorConfig, build_processor

from tests.harness.images import file_of, picture
from tests.harness.processes import descendants
from tests.harness.ray_cluster import report

JOB, MODEL, FOLDER = sys.argv[1:]
SETTINGS = {"max_model_len": 512}
GREEDY = {"temperature": 0, "max_tokens": 6, "ignore_eos": True}
ERROR, NOTICE = "__inference_error__", "__inference_notice__"
PLACEHOLDER = "<|vision_start|><|image_pad|><|vision_end|>"
PHOTO = picture(280, 168)
FILE = file_of(PHOTO)


def config(**options):
    return EngineProcessorConfig(**{"model_source": MODEL, "engine_kwargs": SETTINGS} | options)


def about(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What?"}]}]


def answers(method, inputs, **params):
    with LLM(MODEL, device="cpu", **SETTINGS) as llm:
        outputs = getattr(llm, method)(inputs, SamplingParams(**GREEDY | params), use_tqdm=False)
    return [output.outputs[0].token_ids for output in outputs]


def stored_rows():
    """Arrow merges the keys of these rows' dicts."""
    rows = {
        "text": {"messages": about()},
        "bytes": {"messages": about({"type": "image", "image": FILE})},
        "column": {"messages": about({"type": "image"}), "image": FILE},
        "prompt": {"prompt": f"{PLACEHOLDER}What?", "image": FILE},
        "tokens": {"tokenized_prompt": [5, 6, 7]},
        "unseen": {"messages": about(), "image": FILE},
        "large": {"messages": about({"type": "image"}), "image": file_of(picture(1400, 1400))},
        "choice": {"prompt": "Pick", "sampling_params": {"structured_outputs": {"choice": ["a"]}}},
        "scored": {"prompt": "Hi", "sampling_params": {"n": 2, "logprobs": 1}},
        "damaged": {"messages": about({"type": "image", "image": FILE[:200]})},
        "long": {"prompt": "a b " * 600},
        "empty": {},
        "hot": {"prompt": "Hi", "sampling_params": {"temperature": -1}},
        "misspelt": {"prompt": PLACEHOLDER, "mm_data": {"image": FILE}},
    }
    blank = dict.fromkeys(key for row in rows.values() for key in row) | {"sampling_params": GREEDY}
    items = [blank | row | {"name": name} for name, row in rows.items()]
    dataset = ray.data.from_items(items, override_num_blocks=1)
    results = build_processor(config())(dataset).take_all()
    kept = ("generated_text", "generated_texts", "generated_tokens", "logprobs", ERROR, NOTICE)
    text, photo = answers("chat", [about(), about({"type": "image", "image": FILE})])
    prompt, tokens = answers(
        "generate",
        [{"prompt": f"{PLACEHOLDER}What?", "multi_modal_data": {"image": FILE}}, [5, 6, 7]],
    )
    report(
        rows={row["name"]: {key: row[key] for key in kept} for row in results},
        expected={
            "text": text,
            "bytes": photo,
            "column": photo,
            "prompt": prompt,
            "tokens": tokens,
        },
    )


def user_functions():
    def preprocess(row):
        image = Image.open(io.BytesIO(FILE if row["id"] != 1 else b"no picture"))
        parts = [{"type": "image", "image": image if row["id"] % 2 else row["pixels"]}]
        return {"messages": about(*parts), "sampling_params": GREEDY, "twice": 2 * row["id"]}

    def postprocess(row):
        return {"id": row["id"], "generated_tokens": row["generated_tokens"], "twice": row["twice"]}

    dataset = ray.data.from_items([{"id": i, "pixels": np.asarray(PHOTO)} for i in range(4)])
    results = build_processor(config(batch_size=1), preprocess, postprocess)(dataset).take_all()
    report(
        rows={
            row["id"]: [row.get("twice"), row["generated_tokens"], row[ERROR]] for row in results
        },
        expected=answers("chat", about({"type": "image", "image": FILE}))[0],
    )

    # The block of the failed row is a file of its own.
    texts = ray.data.from_items([{"prompt": ""}, {"prompt": "Hi"}, {"prompt": "a b " * 600}])
    build_processor(config(batch_size=1))(texts).write_parquet(FOLDER)
    import pyarrow.parquet

    report(schemas=[str(pyarrow.parquet.read_schema(path)) for path in Path(FOLDER).iterdir()])
    try:
        build_processor(config(should_continue_on_error=False))(texts.limit(1)).take_all()
    except Exception as error:
        report(error=str(error))


def overlapping_batches():
    """The first row is far longer than the others together."""

    def preprocess(row):
        length = 4 if row["id"] else 4000
        return {"prompt": "Hi", "sampling_params": {"max_tokens": length, "ignore_eos": True}}

    def postprocess(row):
        with Path(FOLDER, "order").open("a") as order:
            print(row["id"], file=order)
        return {"id": row["id"]}

    options = config(batch_size=2, engine_kwargs={"max_model_len": 4096})
    dataset = ray.data.range(12, override_num_blocks=1)
    build_processor(options, preprocess, postprocess)(dataset).take_all()
    report(order=[int(line) for line in Path(FOLDER, "order").read_text().split()])


def killing(victim_of, fatal_ids, rows, **options):
    def preprocess(row):
        return {"prompt": f"Row {row['id']}", "sampling_params": GREEDY}

    def postprocess(row):
        if row["id"] in fatal_ids and not (mark := Path(FOLDER, str(row["id"]))).exists():
            mark.touch()
            os.kill(victim_of(os.getpid()), signal.SIGKILL)
        return {"id": row["id"], "tokens": row["generated_tokens"], "pid": os.getpid()}

    processor = build_processor(config(batch_size=16, **options), preprocess, postprocess)
    results = processor(ray.data.range(rows, override_num_blocks=2)).take_all()
    report(
        rows=sorted([row["id"], row["tokens"], row[ERROR]] for row in results),
        pids=len({row["pid"] for row in results}),
        expected=answers("generate", [f"Row {number}" for number in range(rows)]),
    )


def killed_actors():
    killing(lambda actor: actor, (300, 1500), 2000, concurrency=2)


def killed_rank():
    split = SETTINGS | {"pipeline_parallel_size": 2}
    killing(lambda actor: max(descendants(actor)), (200,), 600, engine_kwargs=split)


ray.init()
globals()[JOB]()
