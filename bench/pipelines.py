"""Measure an image pipeline over HTTP, beside a peer and the limit of the loopback interface.

    python -m bench.pipelines [--device cuda|cpu] [flags of the server]

The peer is torchvision on a GPU, and DALI's CPU operators on the CPU. Neither goes through HTTP.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from bench import pipeline_load, pipeline_peers
from tests.harness import dali, repository, server

ROOT = Path(__file__).resolve().parent.parent


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    build = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build"))
    add = parser.add_argument
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="for us and for DALI")
    add("--clients", type=int, default=16, help="processes, with one connection each")
    add("--requests", type=int, default=3000)
    add("--files", type=int, default=300, help="each of another size, from 720p to 4K")
    add("--folder", type=Path, default=build / "jpegs", help="where the files are kept or made")
    add("--bin", type=Path, default=build / "bin")
    return parser.parse_known_args()


def measure_peers(
    arguments: argparse.Namespace, source: Path, paths: list[Path]
) -> dict[str, float]:
    is_dali = arguments.device == "cpu"
    images = min(arguments.requests * 4, 1000)
    words = ["dali" if is_dali else "torchvision", source, arguments.threads, images, *paths]
    environment = os.environ | ({"PYTHONPATH": str(dali.install())} if is_dali else {})
    command = [sys.executable, "-W", "ignore", pipeline_peers.__file__, *map(str, words)]
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def measure_loopback(arguments: argparse.Namespace, paths: list[Path]) -> float:
    with pipeline_peers.EchoServer(("127.0.0.1", 0), pipeline_peers.Echo) as echo:
        threading.Thread(target=echo.serve_forever).start()
        try:
            port = echo.server_address[1]
            load = pipeline_load.send(port, paths, arguments.requests, arguments.clients)
        finally:
            echo.shutdown()
    return load.images_a_second


def main() -> None:
    arguments, flags = parse_arguments()
    paths = pipeline_load.write_files(arguments.folder, arguments.files)
    with tempfile.TemporaryDirectory() as folder:
        repository.write_repository(folder)
        flags += ["--model-repository", folder, "--device", arguments.device]
        with server.serve(arguments.bin, None, *flags, "--threads", arguments.threads) as ours:
            for requests in (arguments.requests // 10, arguments.requests):  # the first warms up
                load = pipeline_load.send(ours.port, paths, requests, arguments.clients)
            counts = ours.memory()["pipelines"]
        theirs = measure_peers(arguments, Path(folder, repository.MODEL, "1", "dali.py"), paths)
    limit = measure_loopback(arguments, paths)

    mean_megabytes = sum(path.stat().st_size for path in paths) / len(paths) / 1e6
    gpu_share = counts["gpu_samples"] / (counts["gpu_samples"] + counts["cpu_samples"])
    print(
        f"{arguments.clients} clients send {len(paths)} files of "
        f"{mean_megabytes:.2f} MB on average; {arguments.threads} threads, and {gpu_share:.0%} "
        "decoded on the GPU.\n"
    )
    rates = {"Plimsoll, over HTTP": load.images_a_second, **theirs, "Loopback's limit": limit}
    print("| | Images a second | Plimsoll's ratio |\n|---|--:|--:|")
    for title, rate in rates.items():
        print(f"| {title} | {rate:,.0f} | {load.images_a_second / rate:.2f} |")


if __name__ == "__main__":
    main()
