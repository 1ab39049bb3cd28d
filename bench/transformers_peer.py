"""Times transformers on each workload that standard input names, for bench/speed.py."""

import argparse
import importlib.util
import json
import re
import sys
import time
from typing import Any

import torch
import transformers

WARM_UP_OUTPUT_TOKENS = 4
FIRST_PROMPT_TOKENS = 8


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


def warm_seconds(
    model: Any, prompts: int, tokens_in: int, tokens_out: int, compiled: bool
) -> float:
    # With a static cache, generate() compiles its decoding step for the cache's length.
    options = {"cache_implementation": "static"} if compiled else {}
    for _ in range(2 if compiled else 1):
        warm_up_tokens = tokens_out if compiled else min(tokens_out, WARM_UP_OUTPUT_TOKENS)
        seconds_for(model, prompts, tokens_in, warm_up_tokens, **options)
    return seconds_for(model, prompts, tokens_in, tokens_out, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--device", required=True)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--compile", action="store_true")
    arguments = parser.parse_args()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    if arguments.compile and arguments.device != "cuda":
        parser.error("transformers compiles only on a GPU")
    # cuDNN's attention plans anew for every length, which would slow each decoded token.
    torch.backends.cuda.enable_cudnn_sdp(False)

    transformers.logging.disable_progress_bar()
    transformers.AutoTokenizer.from_pretrained(arguments.folder)  # part of any real start
    model = load(arguments.folder, arguments.device)
    seconds_for(model, 1, FIRST_PROMPT_TOKENS, 1)
    mode = "one stream compiled" if arguments.compile else "eager"
    print(json.dumps({"engine": f"`transformers` {transformers.__version__}, {mode}"}), flush=True)

    for line in sys.stdin:
        prompts, tokens_in, tokens_out = map(int, re.split("[x/]", line))
        compiled = arguments.compile and prompts == 1 and tokens_out > 1
        seconds = warm_seconds(model, prompts, tokens_in, tokens_out, compiled)
        print(json.dumps({"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
