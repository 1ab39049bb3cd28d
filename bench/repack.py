#!/usr/bin/env python3
"""Time the loading of checkpoints, and print a Markdown table.

    bench/repack.py FOLDER... [--device cuda] [--threads 12]

Give a quantised checkpoint and its 16-bit source. Beside each, it times reading the same files on
as many threads as the loader has, which is the limit. The files are in the page cache for both.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = Path(__file__).resolve().parents[1] / "build/bin/plimsoll"
READ_BYTES = 2**20
REPEATS = 3


def read_seconds(files: list[Path], threads: int) -> float:
    def read_share(thread: int) -> None:
        buffer = bytearray(READ_BYTES)
        for path in files:
            with path.open("rb", buffering=0) as file:
                for offset in range(thread * READ_BYTES, path.stat().st_size, threads * READ_BYTES):
                    os.preadv(file.fileno(), [buffer], offset)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))
    return time.perf_counter() - start


def load_seconds(program: Path, folder: Path, device: str) -> float:
    command = [str(program), "serve", str(folder), "--port", "0", "--device", device]
    with subprocess.Popen(
        [*command, "--max-model-len", "256"],
        env=os.environ | {"PLIMSOLL_LOG": "debug"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        log = ""
        for line in server.stderr or ():
            log += line
            if found := re.search(r"reading the weights: ([\d.]+) s", line):
                server.kill()
                return float(found[1])
    sys.exit(log)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, help="default: the loader's")
    parser.add_argument("--program", type=Path, default=PROGRAM)
    arguments = parser.parse_args()
    most_threads = 12 if arguments.device == "cuda" else 8
    threads = arguments.threads or min(len(os.sched_getaffinity(0)), most_threads)
    print(f"| Checkpoint | Files | Loading | Reading on {threads} threads |\n|---|---|---|---|")
    for folder in arguments.folders:
        files = sorted(folder.glob("*.safetensors"))
        read = min(read_seconds(files, threads) for _ in range(REPEATS))
        load = min(
            load_seconds(arguments.program, folder, arguments.device) for _ in range(REPEATS)
        )
        size_gib = sum(path.stat().st_size for path in files) / 2**30
        print(f"| {folder.name} | {size_gib:.2f} GiB | {load:.2f} s | {read:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
