"""Time the swap of two models that do not fit together, beside the time that their bytes take.

    python -m bench.swap FIRST SECOND --memory-limit SIZE [flags of the server]

A swap lasts from a request for the sleeping model to its one token. The limit is the time in which
this process reads the same files, on as many threads as there are cores.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.harness import several

ROOT = Path(__file__).resolve().parent.parent
PIECE_BYTES = 4 << 20
ROUNDS = 3


def reading_seconds(folder: Path) -> float:
    threads = len(os.sched_getaffinity(0))

    def read(thread: int) -> None:
        buffer = bytearray(PIECE_BYTES)
        for path in folder.glob("*.safetensors"):
            with path.open("rb", buffering=0) as file:
                for start in range(
                    thread * PIECE_BYTES, path.stat().st_size, threads * PIECE_BYTES
                ):
                    os.preadv(file.fileno(), [buffer], start)

    started = time.monotonic()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("folders", type=Path, nargs=2)
    arguments, flags = parser.parse_known_args()
    models = {folder.name: folder for folder in arguments.folders}
    bin_dir = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")) / "bin"
    limits = {name: min(map(reading_seconds, [folder] * 2)) for name, folder in models.items()}
    swaps: dict[str, list[float]] = {name: [] for name in models}
    with several.serve_all(bin_dir, models, *flags) as server:
        for name in [*models] * (ROUNDS + 1):
            started = time.monotonic()
            server.request("/v1/completions", {"model": name, "prompt": [5], "max_tokens": 1})
            swaps[name].append(time.monotonic() - started)
            if several.awake(server) != {name}:
                raise SystemExit("error: the models fit together; lower --memory-limit")
        weights = {name: model["quantization"] for name, model in several.standings(server).items()}
    print("| To | Weights | Median swap (s) | Longest | Reading its files |\n|---|---|--:|--:|--:|")
    for name, (_, *seconds) in swaps.items():
        print(
            f"| {name} | {weights[name] or 'bf16'} | {statistics.median(seconds):.2f} "
            f"| {max(seconds):.2f} | {limits[name]:.2f} |"
        )


if __name__ == "__main__":
    main()
