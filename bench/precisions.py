"""Runs `plimsoll bench` with each precision of the weights, and sets the speeds side by side.

python bench/precisions.py MODEL [--quantizations none,int8,int4] [flags of plimsoll bench]
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

PROGRAM = Path(__file__).resolve().parents[1] / "build" / "bin" / "plimsoll"
WORKLOADS = ("decode", "prefill", "batch")


def measure(program: str, model: str, quantization: str, flags: list[str]) -> dict[str, Any]:
    command = [program, "bench", model, "--json", "--fit", "off", "-q", quantization, *flags]
    return dict(json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def describe(entry: dict[str, Any], baseline: dict[str, Any]) -> str:
    speed = entry["tokens_per_second"]
    ratio = speed / baseline["tokens_per_second"]
    return f"{speed:,.1f} ({ratio:.2f}x; {entry['share_of_limit']:.0%} of the limit)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--plimsoll", default=str(PROGRAM))
    parser.add_argument("--quantizations", default="none,int8,int4", help="the baseline first")
    arguments, flags = parser.parse_known_args()
    reports = {
        name: measure(arguments.plimsoll, arguments.model, name, flags)
        for name in arguments.quantizations.split(",")
    }
    baseline = next(iter(reports.values()))
    print(f"{baseline['model']} on {baseline['device']}, in tokens/s\n")
    print(f"| `--quantization` | {' | '.join(WORKLOADS)} | first token |")
    print("|---" * (len(WORKLOADS) + 2) + "|")
    for name, report in reports.items():
        cells = [describe(report[workload], baseline[workload]) for workload in WORKLOADS]
        print(f"| {name} | {' | '.join(cells)} | {report['first_token_seconds']:.1f} s |")


if __name__ == "__main__":
    main()
