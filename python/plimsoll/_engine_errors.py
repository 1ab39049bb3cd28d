"""The compiled engine's errors, in Python's words."""

import re

from . import errors
from ._backend import Failure

_FLAG = re.compile(
    r"--(device (?:cpu|cuda)|fit (?:auto|off)|(?:host-)?memory-limit|gpu-memory-utilization"
    r"|max-model-len|max-num-(?:batched-tokens|seqs|queued-reqs)|chat-template|reserve"
    r"|quantization(?: none)?|kv-cache-dtype(?: bfloat16)?|cpu-offload-gb(?: 0)?"
    r"|activation-dtype(?: fp8)?|stall-timeout|memory-wait|kv-slab-size|download-dir|revision"
    r"|image-overflow(?: scale)?|limit-mm-per-prompt|mm-processor-cache-gb|language-model-only"
    r"|max-image-(?:pixels|file-size)|image-fetch-timeout|allow-private-media-addresses"
    r"|allowed-(?:local-media-path|media-domains)"
    r"|(?:tensor|pipeline|data)-parallel-size(?: \d+)?|enable-expert-parallel|device-ids"
    r"|kv-cache-memory-bytes|tokenizer|hf-(?:token|overrides)|(?:override-)?generation-config)\b"
)
_HOLDER = re.compile(r"\bpid \d+")


def _keyword(flag: re.Match[str]) -> str:
    name, _, value = flag[1].replace("-", "_").partition(" ")
    if value.isdigit():
        return f"{name}={value}"
    return f'{name}="{value}"' if value else name


def with_keywords(message: str) -> str:
    """Flags become keywords, except in the command lines of other processes."""
    lines = message.split("\n")
    return "\n".join(line if _HOLDER.search(line) else _FLAG.sub(_keyword, line) for line in lines)


def failure(class_name: str, message: str) -> Failure:
    return Failure(getattr(errors, class_name), with_keywords(message))


def make(class_name: str, message: str) -> errors.PlimsollError:
    """Called by the compiled module."""
    kind, text = failure(class_name, message)
    return kind(text)
