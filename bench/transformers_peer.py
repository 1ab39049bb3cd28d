"""Runs the workloads of a `plimsoll bench --json` report through transformers, for compare.py."""

import argparse
import importlib.util
import json
import sys
import time
from typing import Any

import torch
import transformers

WARM_UP_OUTPUT_TOKENS = 16


def load(folder: str, device: str) -> Any:
    loader: Any = transformers.AutoModelForCausalLM
    # Straight onto the device is the quickest start, but needs the accelerate package.
    placement = {"device_map": device} if importlib.util.find_spec("accelerate") else {}
    model = loader.from_pretrained(folder, dtype=torch.bfloat16, **placement).to(device)
    # Greedy, with no end token and none of the model's penalties.
    model.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
    return model


def seconds_for(model: Any, prompts: int, tokens_in: int, tokens_out: int, **options: Any) -> float:
    ids = torch.randint(model.config.vocab_size, (prompts, tokens_in), device=model.device)
    mask = torch.ones_like(ids)
    started = time.perf_counter()
    output = model.generate(
        ids, attention_mask=mask, max_new_tokens=tokens_out, eos_token_id=None, **options
    ).cpu()
    seconds = time.perf_counter() - started
    if output.shape != (prompts, tokens_in + tokens_out):
        sys.exit(f"error: transformers stopped after {output.shape[1] - tokens_in} tokens")
    return seconds


def tokens_per_second(model: Any, name: str, workload: dict[str, int], compiled: bool) -> float:
    prompts, tokens_in, tokens_out = (
        workload[k] for k in ("num_prompts", "input_len", "output_len")
    )
    # With a static cache, generate() compiles its decoding step for the cache's length.
    options = {"cache_implementation": "static"} if compiled else {}
    for _ in range(2 if compiled else 1):
        warm_up_tokens = tokens_out if compiled else min(tokens_out, WARM_UP_OUTPUT_TOKENS)
        seconds_for(model, prompts, tokens_in, warm_up_tokens, **options)
    seconds = seconds_for(model, prompts, tokens_in, tokens_out, **options)
    return prompts * (tokens_in if name == "prefill" else tokens_out) / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("report", type=json.loads)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    report = arguments.report
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    if arguments.compile and report["device_type"] != "cuda":
        parser.error("transformers compiles only on a GPU")
    # cuDNN's attention plans anew for every length, which would slow each decoded token.
    torch.backends.cuda.enable_cudnn_sdp(False)

    transformers.logging.disable_progress_bar()
    transformers.AutoTokenizer.from_pretrained(arguments.folder)  # part of any real start
    model = load(arguments.folder, report["device_type"])
    seconds_for(model, 1, report["decode"]["input_len"], 1)
    print("First token from transformers", file=sys.stderr, flush=True)

    mode = "one stream compiled" if arguments.compile else "eager"
    results: dict[str, Any] = {"engine": f"transformers {transformers.__version__}, {mode}"}
    for name in ("prefill", "batch", "decode"):
        compiled = arguments.compile and name == "decode"
        results[name] = tokens_per_second(model, name, report[name], compiled)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
