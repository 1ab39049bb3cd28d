"""vLLM's engine keywords that Plimsoll has no setting for."""

import os
from typing import TYPE_CHECKING, Any

from ._keywords import warn
from .errors import UnsupportedError
from .sampling_params import MOST_LOGPROBS

if TYPE_CHECKING:
    from .engine.arg_utils import EngineArgs

# Whatever their value, a script sees no difference.
_HARMLESS = (
    "allowed_local_media_path",
    "allowed_media_domains",
    "disable_custom_all_reduce",
    "disable_log_requests",
    "disable_log_stats",
    "disable_mm_preprocessor_cache",
    "enable_log_requests",
    "enable_prompt_tokens_details",
    "enable_sleep_mode",
    "language_model_only",
    "limit_mm_per_prompt",
    "max_lora_rank",
    "max_loras",
    "mm_processor_cache_gb",
    "served_model_name",
    "skip_tokenizer_init",
    "trust_remote_code",
    "use_tqdm_on_load",
)

_ONE_DEVICE = "a model runs on one device"
_OWN_KERNELS = "Plimsoll chooses its own kernels and graphs"
_NO_OFFLOAD = "nothing is moved to host memory"
_FROM_CONFIG = "edit config.json in a copy of the model's folder"
_NO_PARSER = "replies are returned as plain text"

# Each name has the values that ask for nothing, besides None, and a remark on the others.
_WITHOUT_EFFECT: dict[str, tuple[tuple[Any, ...], str]] = {
    "attention_backend": (("auto",), _OWN_KERNELS),
    "block_size": ((16,), "a block holds 16 tokens"),
    "compilation_config": (({},), _OWN_KERNELS),
    "cpu_offload_gb": ((0,), _NO_OFFLOAD),
    "distributed_executor_backend": (("uni",), "the engine runs in this process"),
    "enable_auto_tool_choice": ((False,), _NO_PARSER),
    "enable_chunked_prefill": ((True,), "long prompts are always taken in chunks"),
    "enable_expert_parallel": ((False,), _ONE_DEVICE),
    "hf_token": ((True,), "the token is read from HF_TOKEN, or from `hf auth login`"),
    "kv_cache_dtype": (("auto", "bfloat16"), "the KV cache is bfloat16"),
    "kv_cache_memory_bytes": ((), "the KV cache grows on demand; bound it with memory_limit"),
    "kv_offloading_size": ((0,), _NO_OFFLOAD),
    "max_logprobs": (tuple(range(MOST_LOGPROBS + 1)), f"a request gets {MOST_LOGPROBS} at most"),
    "max_num_queued_tokens": ((), "the queue is bounded by max_num_queued_reqs and by memory"),
    "max_seq_len_to_capture": ((), _OWN_KERNELS),
    "num_gpu_blocks_override": ((), "the KV cache grows on demand; bound it with memory_limit"),
    "reasoning_parser": (("",), _NO_PARSER),
    "scheduling_policy": (("fcfs",), "requests run in the order of their arrival"),
    "speculative_config": (({},), "there is no speculative decoding, which changes only speed"),
    "swap_space": ((0,), _NO_OFFLOAD),
    "tool_call_parser": (("",), _NO_PARSER),
}
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "data_parallel_size": ((1,), _ONE_DEVICE),
    "default_chat_template_kwargs": (({},), "pass chat_template_kwargs to chat()"),
    "enable_lora": ((False,), "merge the adapter into the model"),
    "generation_config": (("auto",), "pass SamplingParams, which has neutral defaults"),
    "hf_overrides": (({},), _FROM_CONFIG),
    "load_format": (("auto", "safetensors"), "weights are read from safetensors"),
    "logits_processors": (([],), "logit_bias and the penalties are what there is"),
    "logprobs_mode": (("raw_logprobs",), "log-probabilities are the model's own"),
    "lora_modules": (([],), "merge the adapter into the model"),
    "mm_processor_kwargs": (({},), "only text is read"),
    "override_generation_config": (({},), "pass SamplingParams"),
    "pipeline_parallel_size": ((1,), _ONE_DEVICE),
    "quantization": ((), "weights are 16-bit"),
    "rope_scaling": (({},), _FROM_CONFIG),
    "runner": (("auto", "generate"), "models only generate"),
    "structured_outputs_config": (({},), "replies cannot be constrained"),
    "task": (("auto", "generate"), "models only generate"),
    "tensor_parallel_size": ((1,), _ONE_DEVICE),
    "tokenizer": ((), "the model's own tokenizer.json is used"),
    "tokenizer_mode": (("auto", "hf", "slow"), "the model's own tokenizer.json is used"),
    "tokenizer_revision": (("main",), "the tokenizer comes from `revision`"),
}

VLLM_KEYWORDS = frozenset((*_HARMLESS, *_WITHOUT_EFFECT, *_REFUSED))


def judge_keyword(name: str, value: Any, args: "EngineArgs") -> None:
    """Passes it, warns that it has no effect, or refuses it."""
    if value is None or name in _HARMLESS:
        return
    if name == "tokenizer" and str(value) == str(args.model):
        return
    if name == "tokenizer_revision" and value == args.revision:
        return
    if name == "hf_token" and value == os.environ.get("HF_TOKEN"):
        return
    neutral_values, remark = _REFUSED.get(name) or _WITHOUT_EFFECT[name]
    if value in neutral_values:
        return
    if name in _REFUSED:
        raise UnsupportedError(f"{name}={value!r} is not supported yet: {remark}")
    warn(f"{name} has no effect: {remark}")
