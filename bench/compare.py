#!/usr/bin/env python3
"""Measure Plimsoll and transformers on one checkpoint and workload, and print a Markdown table.

    bench/compare.py MODEL [--compile] [flags of plimsoll bench]

Each engine runs alone in a fresh process. This one times it from its start to its first token.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Report = dict[str, Any]

BENCH = Path(__file__).resolve().parent
FIRST_TOKEN_MARK = "First token"
TITLES = {
    "decode": "One stream, {input_len} in and {output_len} out (output tok/s)",
    "prefill": "Prefill, {num_prompts} prompts of {input_len} (input tok/s)",
    "batch": "Batch, {num_prompts} prompts, {input_len} in and {output_len} out (output tok/s)",
}


def cache_files(folder: Path) -> None:
    """Otherwise the engine that starts first would pay for the disk."""

    def read(path: Path) -> None:
        buffer = bytearray(16 << 20)
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass

    with ThreadPoolExecutor() as pool:
        list(pool.map(read, folder.glob("*.safetensors")))


def find_folder(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    return Path(
        snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model*.safetensors"])
    )


def measure(command: list[str]) -> Report:
    """Runs a program that marks its first token on standard error, then prints a JSON report."""
    first_token_seconds = None
    environment = os.environ | {"PLIMSOLL_LOG": "info"}
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        with subprocess.Popen(
            command, stdout=output, stderr=subprocess.PIPE, text=True, env=environment
        ) as process:
            for line in process.stderr or ():
                if line.startswith(FIRST_TOKEN_MARK):
                    first_token_seconds = time.monotonic() - started
                print(line, end="", file=sys.stderr)
        if process.returncode != 0 or first_token_seconds is None:
            sys.exit(f"error: {' '.join(command[:2])} failed, with status {process.returncode}")
        output.seek(0)
        report: Report = json.load(output)
    return report | {"first_token_seconds": first_token_seconds}


def format_speed(tokens_per_second: float) -> str:
    return f"{tokens_per_second:,.{0 if tokens_per_second >= 1000 else 1}f}"


def print_table(model: str, ours: Report, peer: Report) -> None:
    print(
        f"{model} on {ours['device']}, which reads {ours['read_bytes_per_second'] / 1e9:,.0f} GB/s "
        f"and multiplies at {ours['flops'] / 1e12:,.2f} TFLOP/s.\n"
    )
    print(f"| | Plimsoll | {peer['engine']} | Hardware's limit | Plimsoll's share |")
    print("|---|--:|--:|--:|--:|")
    for name, title in TITLES.items():
        entry = ours[name]
        speeds = (entry["tokens_per_second"], peer[name], entry["limit_tokens_per_second"])
        cells = [title.format(**entry), *map(format_speed, speeds)]
        print(f"| {' | '.join(cells)} | {entry['share_of_limit']:.0%} |")
    starts = " | ".join(f"{report['first_token_seconds']:.2f}" for report in (ours, peer))
    print(f"| Process start to first token, files cached (s) | {starts} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    build = Path(os.environ.get("PLIMSOLL_BUILD_DIR", BENCH.parent / "build"))
    parser.add_argument("model", help="a hub id or a folder")
    parser.add_argument("--plimsoll", type=Path, default=build / "bin" / "plimsoll")
    parser.add_argument("--threads", help="CPU threads, for both engines")
    parser.add_argument(
        "--compile",
        action="store_true",
        help="give transformers' one stream torch.compile and a static cache; takes minutes",
    )
    arguments, bench_flags = parser.parse_known_args()
    if not arguments.plimsoll.is_file():
        parser.error(f"{arguments.plimsoll} does not exist: run `make build`, or give --plimsoll")
    threads = ["--threads", arguments.threads] if arguments.threads else []

    folder = find_folder(arguments.model)
    cache_files(folder)
    bench = [str(arguments.plimsoll.resolve()), "bench", str(folder), "--json"]
    ours = measure([*bench, *threads, *bench_flags])
    # Should the peer fail, these figures are not lost.
    print(json.dumps(ours), file=sys.stderr)
    peer_command = [
        sys.executable,
        str(BENCH / "transformers_peer.py"),
        str(folder),
        json.dumps(ours),
    ]
    peer = measure([*peer_command, *threads, *(["--compile"] if arguments.compile else [])])

    is_random = (folder / "RANDOM_WEIGHTS.txt").exists()
    print_table(f"{folder.name} with random weights" if is_random else arguments.model, ours, peer)


if __name__ == "__main__":
    main()
