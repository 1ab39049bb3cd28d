#!/usr/bin/env python3
"""Time /health while a server holds many open streams, and print a Markdown table.

    bench/health_latency.py MODEL [--streams 2000] [--seconds 20] [flags of plimsoll serve]

Beside it, in turn, it times a process that does nothing but answer: the least that this machine
allows under the same load. Each probe opens a new connection, as an orchestrator's does.
"""

import argparse
import json
import multiprocessing
import os
import re
import resource
import selectors
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

PROBE_PERIOD_SECONDS = 0.02
OUTPUT_TOKENS = 512


def get(port: int, path: str) -> bytes:
    with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
        connection.sendall(f"GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        sys.exit(f"{path} failed: {body.decode()}")
    return body


def answer_at_once(listener: socket.socket) -> None:
    while True:
        with listener.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


def hold_streams(port: int, count: int) -> None:
    """Reads `count` streams, and replaces each that ends. It ends itself if one is refused."""
    selector = selectors.DefaultSelector()
    opened = 0
    while True:
        while len(selector.get_map()) < count:
            opened += 1
            prompt = f"Story number {opened} begins"
            body = json.dumps(
                {"prompt": prompt, "max_tokens": OUTPUT_TOKENS, "ignore_eos": True, "stream": True}
            )
            head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
            stream = socket.create_connection(("127.0.0.1", port))
            stream.sendall(f"{head}Connection: close\r\n\r\n{body}".encode())
            selector.register(stream, selectors.EVENT_READ, stream)
        for key, _ in selector.select():
            data = key.data.recv(65536)
            if b'{"error"' in data:
                sys.exit(f"a stream failed: {data.decode()}")
            if not data:
                selector.unregister(key.data)
                key.data.close()


def probe(ports: dict[str, int], times_ms: dict[str, list[float]], phase: str) -> None:
    for name, port in ports.items():
        time.sleep(PROBE_PERIOD_SECONDS / len(ports))
        start = time.perf_counter()
        get(port, "/health")
        times_ms.setdefault(f"{name}, {phase}", []).append(1000 * (time.perf_counter() - start))


def print_table(times_ms: dict[str, list[float]]) -> None:
    print("| Who answers | Probes | Median (ms) | 99th percentile (ms) | Longest (ms) |")
    print("|---|---|---|---|---|")
    for title, times in times_ms.items():
        times.sort()
        figures = [f"{times[int(share * (len(times) - 1))]:.1f}" for share in (0.5, 0.99, 1)]
        print(f"| {title} | {len(times)} | {' | '.join(figures)} |")


def measure(port: int, streams: int, seconds: float) -> None:
    def report(path: str) -> Any:
        return json.loads(get(port, path))

    listener = socket.create_server(("127.0.0.1", 0))
    ports = {"Plimsoll": port, "A bare socket": listener.getsockname()[1]}
    multiprocessing.Process(target=answer_at_once, args=(listener,), daemon=True).start()
    clients = multiprocessing.Process(target=hold_streams, args=(port, streams), daemon=True)
    clients.start()
    times_ms: dict[str, list[float]] = {}
    while clients.is_alive() and report("/load")["server_load"] < streams:
        probe(ports, times_ms, "while the streams open")
    end = time.monotonic() + seconds
    while clients.is_alive() and time.monotonic() < end:
        probe(ports, times_ms, f"under {streams:,} streams")
    if not clients.is_alive():
        sys.exit("the streams could not be held open")
    memory = report("/memory")
    clients.kill()

    print_table(times_ms)
    engine, host = memory["engine"], memory["pools"][0]
    print(f"\n{engine['running_sequences']} running, {engine['waiting_sequences']} waiting")
    print(f"{engine['generated_tokens']} tokens sampled")
    print(f"VmHWM {host['highest_measured_bytes'] >> 20} MiB of {host['limit_bytes'] >> 20} MiB")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model")
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--program", default=Path(__file__).parent.parent / "build/bin/plimsoll")
    options, flags = parser.parse_known_args()

    command = [options.program, "serve", options.model, *flags, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            address = re.search(r":(\d+)$", server.stdout.readline())
            if address is None:
                sys.exit("the server did not start")
            most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
            measure(int(address[1]), options.streams, options.seconds)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
