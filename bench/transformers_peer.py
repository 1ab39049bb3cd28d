"""Times transformers on each workload that standard input names, for bench/speed.py."""

import argparse
import importlib.util
import io
import json
import re
import sys
import time
from typing import Any

import torch
import transformers

WARM_UP_OUTPUT_TOKENS = 4
FIRST_PROMPT_TOKENS = 8


def load(folder: str, device: str, sees_images: bool) -> Any:
    loader: Any = transformers.AutoModelForCausalLM
    if sees_images:
        loader = transformers.AutoModelForImageTextToText
    # Straight onto the device is the quickest start, but needs the accelerate package.
    placement = {"device_map": device} if importlib.util.find_spec("accelerate") else {}
    model = loader.from_pretrained(folder, dtype=torch.bfloat16, **placement).to(device)
    # Greedy, with no end token and none of the model's penalties.
    model.generation_config = transformers.GenerationConfig(do_sample=False, pad_token_id=0)
    return model


def generate(model: Any, ids: torch.Tensor, tokens_out: int, **options: Any) -> None:
    mask = torch.ones_like(ids)
    output = model.generate(
        ids, attention_mask=mask, max_new_tokens=tokens_out, eos_token_id=None, **options
    ).cpu()
    if output.shape[1] != ids.shape[1] + tokens_out:
        sys.exit(f"error: transformers stopped after {output.shape[1] - ids.shape[1]} tokens")


def seconds_for(model: Any, prompts: int, tokens_in: int, tokens_out: int, **options: Any) -> float:
    ids = torch.randint(model.config.vocab_size, (prompts, tokens_in), device=model.device)
    started = time.perf_counter()
    generate(model, ids, tokens_out, **options)
    return time.perf_counter() - started


def seconds_with_images(
    model: Any, tokenizer: Any, count: int, side: int, tokens_out: int
) -> float:
    """One batch, from its JPEG files on, for a Qwen model. The second of two is timed."""
    from image_client import QUESTION, make_jpeg
    from PIL import Image

    kind: Any = transformers.Qwen2VLImageProcessorPil
    if importlib.util.find_spec("torchvision"):
        kind = transformers.Qwen2VLImageProcessor
    processor = kind.from_pretrained(model.name_or_path)
    parts = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": parts}], add_generation_prompt=True, return_dict=False
    )
    placeholder = model.config.image_token_id
    at = prompt.index(placeholder)
    files = [make_jpeg(side, seed) for seed in range(count)]
    for _ in range(2):
        started = time.perf_counter()
        images = [Image.open(io.BytesIO(file)) for file in files]
        inputs = processor(images=images, return_tensors="pt").to(model.device)
        image_tokens = int(inputs["image_grid_thw"][0].prod()) // processor.merge_size**2
        row = prompt[:at] + [placeholder] * image_tokens + prompt[at + 1 :]
        ids = torch.tensor([row] * count, device=model.device)
        generate(model, ids, tokens_out, mm_token_type_ids=(ids == placeholder).int(), **inputs)
    return time.perf_counter() - started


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
    parser.add_argument("--images", action="store_true", help="a prompt's size is an image's side")
    arguments = parser.parse_args()
    if arguments.threads:
        torch.set_num_threads(arguments.threads)
    if arguments.compile and arguments.device != "cuda":
        parser.error("transformers compiles only on a GPU")
    # cuDNN's attention plans anew for every length, which would slow each decoded token.
    torch.backends.cuda.enable_cudnn_sdp(False)

    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.folder)  # as any real start
    model = load(arguments.folder, arguments.device, arguments.images)
    if not arguments.images:
        seconds_for(model, 1, FIRST_PROMPT_TOKENS, 1)
    mode = "one stream compiled" if arguments.compile else "eager"
    print(json.dumps({"engine": f"`transformers` {transformers.__version__}, {mode}"}), flush=True)

    for line in sys.stdin:
        prompts, tokens_in, tokens_out = map(int, re.split("[x/]", line))
        compiled = arguments.compile and prompts == 1 and tokens_out > 1
        if arguments.images:
            seconds = seconds_with_images(model, tokenizer, prompts, tokens_in, tokens_out)
        else:
            seconds = warm_seconds(model, prompts, tokens_in, tokens_out, compiled)
        print(json.dumps({"seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
