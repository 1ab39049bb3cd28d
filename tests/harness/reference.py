"""The accuracy rule: how far log-probabilities may lie from those of transformers in float32.

The yardstick is the error that transformers itself makes in bfloat16 on the same tokens.
"""

import gc
from dataclasses import dataclass

import numpy as np
import torch
import transformers
from transformers.models.glm4v.image_processing_pil_glm4v import Glm4vImageProcessorPil
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

BATCH_TOKENS = 4096


def load(folder, dtype, sees_images=False):
    config = transformers.AutoConfig.from_pretrained(folder)
    kind = (
        transformers.AutoModelForImageTextToText
        if sees_images or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        else transformers.AutoModelForCausalLM
    )
    # The plain loop over experts runs in both types on every device.
    model = kind.from_pretrained(folder, dtype=dtype, experts_implementation="eager")
    return model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


@torch.no_grad()
def score(model, sequences):
    """For each sequence, the log-probabilities of its tokens 1 and later."""
    scores = [None] * len(sequences)
    waiting = sorted(range(len(sequences)), key=lambda index: -len(sequences[index]))
    while waiting:
        width = len(sequences[waiting[0]])
        # Padding is wasted work, which only a GPU can afford.
        count = max(1, BATCH_TOKENS // width) if model.device.type == "cuda" else 1
        batch, waiting = waiting[:count], waiting[count:]
        # Attention is causal, so padding on the right needs no mask.
        rows = [sequences[index] + [0] * (width - len(sequences[index])) for index in batch]
        ids = torch.tensor(rows, device=model.device)
        logprobs = model(ids, use_cache=False).logits[:, :-1].float().log_softmax(-1)
        chosen = logprobs.gather(-1, ids[:, 1:, None])[..., 0].cpu().numpy()
        for index, row in zip(batch, chosen, strict=True):
            scores[index] = row[: len(sequences[index]) - 1]
    return scores


def image_processor(folder):
    """The one that resizes with Pillow, and needs no torchvision."""
    kinds = {"idefics3": Idefics3ImageProcessorPil, "glm4v_moe": Glm4vImageProcessorPil}
    model_type = transformers.AutoConfig.from_pretrained(folder).model_type
    return kinds.get(model_type, transformers.Qwen2VLImageProcessorPil).from_pretrained(folder)


@torch.no_grad()
def score_with_images(model, processor, sequence, images):
    ids = torch.tensor([sequence], device=model.device)
    inputs = dict(processor(images=[images], return_tensors="pt").to(model.device))
    if "image_grid_thw" in inputs:
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
    logprobs = model(ids, use_cache=False, **inputs).logits[0, :-1].float().log_softmax(-1)
    return logprobs.gather(-1, ids[0, 1:, None])[:, 0].cpu().numpy()


def score_in_both_types(folder, sequences, images=None):
    """Returns the float32 and the bfloat16 scores, and leaves the GPU's memory free."""
    torch.set_float32_matmul_precision("highest")  # no TF32
    transformers.logging.disable_progress_bar()

    def score_all(model):
        if not images:
            return score(model, sequences)
        processor = image_processor(folder)
        pairs = zip(sequences, images, strict=True)
        return [score_with_images(model, processor, *pair) for pair in pairs]

    model = load(folder, torch.bfloat16, bool(images))
    rounded = score_all(model)
    is_stored_in_bf16 = transformers.AutoConfig.from_pretrained(folder).dtype == torch.bfloat16
    model = model.float() if is_stored_in_bf16 else load(folder, torch.float32, bool(images))
    exact = score_all(model)
    del model
    gc.collect()
    torch.cuda.empty_cache()
    return exact, rounded


@dataclass(frozen=True)
class Check:
    name: str
    tokens: int
    error: float
    bf16_error: float
    bound: float

    @property
    def holds(self):
        return self.error <= self.bound  # false for NaN

    def __str__(self):
        return (
            f"{self.name:<32} {self.tokens:>6} tokens: error {self.error:.4f}, "
            f"bf16 {self.bf16_error:.4f}, bound {self.bound:.4f}"
        )


def check_median(name, errors):
    ours, theirs = np.median(errors, axis=1)
    return Check(f"{name}, median", errors.shape[1], ours, theirs, 2 * theirs + 0.01)


def check_tail(name, errors):
    assert errors.shape[1] >= 1000, "a 99th percentile needs 1,000 tokens"
    ours, theirs = np.percentile(errors, 99, axis=1)
    return Check(f"{name}, 99th percentile", errors.shape[1], ours, theirs, 3 * theirs + 0.05)


def check_run(answers, exact, rounded):
    """Errors are arrays of two rows: the engine's, and those of transformers in bfloat16."""
    prefill, decode, after_hits = [], [], []
    for answer, reference, bf16 in zip(answers, exact, rounded, strict=True):
        ours = answer.prompt_logprobs + answer.logprobs
        errors = np.abs(np.array([ours, bf16[-len(ours) :]]) - reference[-len(ours) :])
        # The first output token comes from the prompt's last row.
        first_decoded = len(answer.prompt_logprobs) + 1
        prefill.append(errors[:, :first_decoded])
        decode.append(errors[:, first_decoded:])
        if answer.cached_tokens:
            after_hits.append(errors)
    checks = []
    for name, parts in (("prefill", prefill), ("decode", decode)):
        checks += [check_median(name, np.hstack(parts)), check_tail(name, np.hstack(parts))]
    if after_hits:
        checks.append(check_median("after a prefix hit", np.hstack(after_hits)))
    # One sequence that a preemption has spoilt could hide in the last percent.
    tail = check_tail("decode", np.hstack(decode))
    worst = max(decode, key=lambda errors: np.median(errors[0]))
    ours, theirs = np.median(worst, axis=1)
    return [*checks, Check("worst sequence, median", worst.shape[1], ours, theirs, tail.bound)]


def check_accuracy(folder, runs, images=None):
    """Maps each run's name to its checks, given a map of the names to lists of answers.

    `images` has a list of PIL images for each answer.
    """
    sequences = [answer.prompt + answer.tokens for run in runs.values() for answer in run]
    exact, rounded = score_in_both_types(folder, sequences, images)
    checks = {}
    for name, answers in runs.items():
        count = len(answers)
        checks[name] = check_run(answers, exact[:count], rounded[:count])
        exact, rounded = exact[count:], rounded[count:]
    return checks
