"""Runs libFuzzer on each target in turn, and keeps what it learns and finds in the build folder."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.fuzz.seeds import SEEDS, write_inputs

LIMITS = ["-timeout=10", "-malloc_limit_mb=256", "-rss_limit_mb=2048", "-max_len=16384"]


def fuzz(build_dir: Path, target: str, seconds: int) -> bool:
    folder = build_dir / "fuzz" / target
    write_inputs(SEEDS[target](), folder / "corpus")
    command = [
        build_dir / "bin" / "fuzzer",
        *LIMITS,
        f"-max_total_time={seconds}",
        f"-dict={Path(__file__).with_name('words.dict')}",
        f"-artifact_prefix={folder}/",
        folder / "corpus",
    ]
    result = subprocess.run(
        command,
        # Some targets write each input to a file, which is far quicker in memory.
        env={"TMPDIR": "/dev/shm"} | os.environ | {"PLIMSOLL_FUZZ_TARGET": target},
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode == 0:
        runs, edges = re.findall(r"^#(\d+)\s+DONE\s+cov: (\d+)", result.stderr, re.MULTILINE)[-1]
        print(f"{target}: no finding in {int(runs):,} inputs, {int(edges):,} edges", flush=True)
    else:
        report = re.split(r"^#\d+\t.*\n", result.stderr, flags=re.MULTILINE)[-1]
        print(f"{target}: FAILED\n{report}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default all: {', '.join(SEEDS)}")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(SEEDS):
        parser.error(f"there is no target {unknown.pop()}; there are {', '.join(SEEDS)}")
    results = [fuzz(args.build_dir, target, args.seconds) for target in args.targets or SEEDS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
