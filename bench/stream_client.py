"""Streams completions from a server on loopback, for bench/speed.py.

While the clock runs, a client only stamps and keeps the bytes that arrive, to parse them later.
"""

import json
import multiprocessing
import os
import random
import re
import resource
import selectors
import socket
import time
from dataclasses import dataclass, field
from typing import Any

MOST_PROCESSES = 4
SILENCE_SECONDS = 120
STREAM_END = b"data: [DONE]"
TOKENS_SO_FAR = re.compile(rb'"completion_tokens":(\d+)\D')


@dataclass
class Stream:
    request: bytes
    delay_seconds: float = 0
    is_awaited: bool = True  # one that is not is dropped once the others have ended
    sent_at: float = 0
    pieces: list[tuple[float, bytes]] = field(default_factory=list)

    def token_times(self) -> list[float]:
        """When each token arrived. An event holds more than one if the reader has fallen behind."""
        times: list[float] = []
        unread = b""
        for arrival, piece in self.pieces:
            events, _, unread = (unread + piece).rpartition(b"\n\n")
            if counts := TOKENS_SO_FAR.findall(events):
                times += [arrival] * (int(counts[-1]) - len(times))
        return times

    def check(self) -> None:
        reply = b"".join(piece for _, piece in self.pieces)
        if b'{"error"' in reply or (self.is_awaited and STREAM_END not in reply):
            raise RuntimeError(f"a stream failed: {reply[-400:].decode(errors='replace')}")


def make_request(vocabulary_size: int, tokens_in: int, tokens_out: int) -> bytes:
    body = json.dumps(
        {
            "prompt": random.choices(range(vocabulary_size), k=tokens_in),
            "max_tokens": tokens_out,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        }
    )
    head = f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: application/json\r\nConnection: close\r\n\r\n{body}".encode()


def run_streams(port: int, streams: list[Stream]) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    unsent = sorted(streams, key=lambda stream: -stream.delay_seconds)
    awaited = sum(stream.is_awaited for stream in streams)
    started = time.monotonic()
    with selectors.DefaultSelector() as selector:
        while awaited > 0:
            while unsent and started + unsent[-1].delay_seconds <= time.monotonic():
                stream = unsent.pop()
                stream.sent_at = time.monotonic()
                connection = socket.create_connection(("127.0.0.1", port))
                connection.sendall(stream.request)
                selector.register(connection, selectors.EVENT_READ, (connection, stream))
            due = started + unsent[-1].delay_seconds if unsent else None
            ready = selector.select(SILENCE_SECONDS if due is None else due - time.monotonic())
            if not ready and due is None:
                raise RuntimeError(f"the server has sent nothing for {SILENCE_SECONDS} s")
            for key, _ in ready:
                connection, stream = key.data
                if piece := connection.recv(65536):
                    stream.pieces.append((time.monotonic(), piece))
                else:
                    selector.unregister(connection)
                    connection.close()
                    awaited -= stream.is_awaited
        for key in list(selector.get_map().values()):
            key.data[0].close()


def _run_share(port: int, sizes: list[int], count: int, barrier: Any) -> tuple[float, float, int]:
    random.seed()
    streams = [Stream(make_request(*sizes)) for _ in range(count)]
    barrier.wait(SILENCE_SECONDS)
    try:
        run_streams(port, streams)
    finally:
        barrier.wait()  # parsing must not take a core from those that still run
    for stream in streams:
        stream.check()
    first_sent = min(stream.sent_at for stream in streams)
    last_read = max(stream.pieces[-1][0] for stream in streams)
    return first_sent, last_read, sum(len(stream.token_times()) for stream in streams)


def tokens_per_second(
    port: int, vocabulary_size: int, prompts: int, tokens_in: int, tokens_out: int
) -> float:
    """Opens every stream at once, and counts from the first request to the last byte."""
    count = min(MOST_PROCESSES, prompts, os.cpu_count() or 1)
    sizes = [vocabulary_size, tokens_in, tokens_out]
    with multiprocessing.Manager() as manager, multiprocessing.Pool(count) as pool:
        barrier = manager.Barrier(count)
        shares = [(port, sizes, len(range(at, prompts, count)), barrier) for at in range(count)]
        starts, ends, tokens = zip(*pool.starmap(_run_share, shares, chunksize=1), strict=True)
    if sum(tokens) != prompts * tokens_out:
        raise RuntimeError(f"{sum(tokens)} tokens arrived instead of {prompts * tokens_out}")
    return float(sum(tokens) / (max(ends) - min(starts)))
