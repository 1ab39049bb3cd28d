#!/usr/bin/env python3
"""Measure what quantising loses, for Plimsoll and for llama.cpp, and print a Markdown table.

    bench/quality.py MODEL TEXT_FILE [--variants int8,int4,Q4_0]

The loss is the KL divergence, over the whole vocabulary, from the 16-bit weights run by
transformers in float32. Plimsoll's variants run on its own CPU engine. llama.cpp's are made by
llama-quantize and run by transformers in float32 too, so they lose nothing in their activations.
"""

import argparse
import hashlib
import json
import math
import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parents[1]
OURS = ("bf16", "bf16+kv8", "int8", "fp8", "fp8+a8", "int4", "int4+kv8")
PEERS = ("Q8_0", "Q4_0", "Q4_K_M")


@dataclass
class Score:
    bits_per_weight: float
    # One mean for each window.
    divergences: list[float]
    opening_divergences: list[float]  # of the first token, which has no context
    surprisals: list[float]
    top_agreements: list[float]

    def later_divergences(self, window_tokens: int) -> list[float]:
        pairs = zip(self.divergences, self.opening_divergences, strict=True)
        return [(mean * window_tokens - first) / (window_tokens - 1) for mean, first in pairs]


def find_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["*.json", "model*.safetensors"]))


def read_windows(folder: Path, text: str, count: int, length: int) -> torch.Tensor:
    """Windows that are spread evenly over the text, each starting where a line does."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    lines = text.splitlines(keepends=True)
    windows = []
    for index in range(count):
        share = "".join(lines[index * len(lines) // count : (index + 1) * len(lines) // count])
        windows.append(tokenizer(share, truncation=True, max_length=length)["input_ids"])
        if len(windows[-1]) < length:
            sys.exit(f"error: the text is too short for {count} windows of {length} tokens")
    return torch.tensor(windows)


def load_model(folder: Path) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model.requires_grad_(False)


def run_model(model: Any, windows: torch.Tensor) -> Iterator[torch.Tensor]:
    for window in windows:
        yield model(window[None], use_cache=False).logits[0]


class Judge:
    def __init__(self, folder: Path, windows: torch.Tensor, cache: Path | None) -> None:
        self.folder = folder
        self.windows = windows
        self.cache = cache
        self.key = hashlib.sha256(f"{folder.resolve()} {windows.tolist()}".encode()).hexdigest()
        path = self.cached("reference.pt")
        if path and path.exists():
            self.reference = torch.load(path, mmap=True)
        else:
            self.reference = [
                logits.log_softmax(-1) for logits in run_model(load_model(folder), windows)
            ]
            if path:
                torch.save(self.reference, path)

    def cached(self, name: str) -> Path | None:
        return self.cache / f"{self.key[:16]}-{name}" if self.cache else None

    def score(self, bits_per_weight: float, all_logits: Iterable[torch.Tensor]) -> Score:
        score = Score(bits_per_weight, [], [], [], [])
        for window, expected, logits in zip(self.windows, self.reference, all_logits, strict=True):
            actual = logits.log_softmax(-1)
            divergences = (expected.exp() * (expected - actual)).sum(-1)
            score.divergences.append(divergences.mean().item())
            score.opening_divergences.append(divergences[0].item())
            score.surprisals.append(-actual[:-1].gather(1, window[1:, None]).mean().item())
            score.top_agreements.append(
                (actual.argmax(-1) == expected.argmax(-1)).float().mean().item()
            )
        return score

    def score_ours(self, variant: str, probe: Path, threads: int) -> Score:
        shape = self.reference[0].shape
        command = [str(part) for part in (probe, self.folder, variant, shape[0], threads)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdin

            def read(size: int) -> bytearray:
                assert process.stdout
                data = bytearray(process.stdout.read(size))
                if len(data) < size:
                    sys.exit(f"error: {probe.name} failed on {variant}")
                return data

            process.stdin.write(self.windows.int().numpy().tobytes())
            process.stdin.close()
            (bits_per_weight,) = struct.unpack("d", read(8))
            logits = (
                torch.frombuffer(read(4 * shape.numel()), dtype=torch.float32).view(shape)
                for _ in self.windows
            )
            return self.score(bits_per_weight, logits)

    def score_peer(self, kind: str, program: str, threads: int) -> Score:
        path = self.cached(f"{kind}.json")
        if path and path.exists():
            return Score(**json.loads(path.read_text()))
        from quality_peer import quantise

        model = load_model(self.folder)
        score = self.score(quantise(model, kind, program, threads), run_model(model, self.windows))
        if path:
            path.write_text(json.dumps(asdict(score)))
        return score


def standard_error(values: list[float]) -> float:
    return float(stdev(values) / len(values) ** 0.5)


def format_divergence(values: list[float], base: list[float] | None) -> list[str]:
    """Two cells: the mean, and its share of the base's."""
    mean = f"{max(fmean(values), 0):.4f} ± {standard_error(values):.4f}"
    if base is None:
        return [mean, ""]
    ratio = max(fmean(values), 0) / fmean(base)
    # Both saw the same windows, so what the windows share cancels.
    residuals = [a - ratio * b for a, b in zip(values, base, strict=True)]
    return [mean, f"{ratio:.2f} ± {standard_error(residuals) / fmean(base):.2f}"]


def print_table(scores: dict[str, Score], window_tokens: int) -> None:
    print(
        "| | Bits a weight | KL after the first token | Of Q4_0's | KL at every token | Of Q4_0's "
        "| Same top token | Perplexity |"
    )
    print("|---|" + "--:|" * 7)
    base = scores.get("Q4_0")
    for name, score in scores.items():
        cells = [
            f"llama.cpp {name}" if name in PEERS else f"Plimsoll {name}" if name in OURS else name,
            f"{score.bits_per_weight:.2f}",
            *format_divergence(
                score.later_divergences(window_tokens),
                base.later_divergences(window_tokens) if base else None,
            ),
            *format_divergence(score.divergences, base.divergences if base else None),
            f"{fmean(score.top_agreements):.1%}",
            f"{math.exp(fmean(score.surprisals)):.2f}",
        ]
        print(f"| {' | '.join(cells)} |")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    build = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build"))
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument(
        "--variants",
        type=lambda names: names.split(","),
        default=OURS + PEERS,
        help=f"some of {','.join(OURS + PEERS)}; kv8 is the FP8 KV cache, a8 FP8 activations",
    )
    parser.add_argument("--windows", type=int, default=8)
    parser.add_argument("--window-tokens", type=int, default=256)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--probe", type=Path, default=build / "bin" / "quality_probe")
    parser.add_argument("--llama-quantize", default="llama-quantize")
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps the reference's and llama.cpp's results"
    )
    parser.add_argument("--json", action="store_true", help="print each window's figures instead")
    arguments = parser.parse_args()
    variants = set(arguments.variants)
    if unknown := variants - {*OURS, *PEERS}:
        parser.error(f"no such variant: {', '.join(sorted(unknown))}")
    if min(arguments.windows, arguments.window_tokens) < 2:
        parser.error("--windows and --window-tokens must be at least 2")
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if variants & {*OURS} and not arguments.probe.is_file():
        parser.error(f"{arguments.probe} does not exist: build the target quality_probe")
    if variants & {*PEERS} and not shutil.which(arguments.llama_quantize):
        parser.error(f"{arguments.llama_quantize} is not found: install llama.cpp")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(arguments.threads)
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    folder = find_folder(arguments.model)
    text = arguments.text.read_text(encoding="utf-8")
    windows = read_windows(folder, text, arguments.windows, arguments.window_tokens)
    judge = Judge(folder, windows, arguments.cache)
    scores = {"Reference": judge.score(16, judge.reference)}
    for name in arguments.variants:
        if name in OURS:
            scores[name] = judge.score_ours(name, arguments.probe.resolve(), arguments.threads)
        else:
            scores[name] = judge.score_peer(name, arguments.llama_quantize, arguments.threads)
        # Should a later variant fail, these figures are not lost.
        print(name, json.dumps(asdict(scores[name])), file=sys.stderr, flush=True)

    if arguments.json:
        print(json.dumps({name: asdict(score) for name, score in scores.items()}))
        return
    is_random = (folder / "RANDOM_WEIGHTS.txt").exists()
    print(
        f"{arguments.model}{' with random weights' if is_random else ''}, on {len(windows)} "
        f"windows of {arguments.window_tokens} tokens from {arguments.text.name}. "
        "± is the standard error over windows.\n"
    )
    print_table(scores, arguments.window_tokens)


if __name__ == "__main__":
    main()
