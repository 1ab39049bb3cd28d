"""What an image pipeline is set against. Run as a program, it prints peers' images a second."""

import json
import re
import socketserver
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

SIDE = 512
BATCH_FILES = 8
MIXED = range(1, BATCH_FILES + 1)
Step = Callable[[list[Any]], object]


class Peer(NamedTuple):
    title: str
    step: Step
    batch_sizes: Sequence[int]


def torchvision_peers(_source: str, _threads: int) -> list[Peer]:
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms.v2.functional import resize

    def resized(files: list[Any]) -> Any:
        tensors = [torch.from_numpy(file) for file in files]
        pictures = decode_jpeg(tensors, ImageReadMode.RGB, device="cuda")
        batch = torch.stack([resize(one, [SIDE, SIDE], antialias=True) for one in pictures])
        torch.cuda.synchronize()
        return batch

    def delivered(files: list[Any]) -> Any:
        return ((resized(files).float() - 114) / 58).cpu()

    return [
        Peer("torchvision, the same batches and the same floats on the host", delivered, MIXED),
        Peer("torchvision, one at a time, bytes left on the GPU", resized, [1]),
        Peer("torchvision, the same batches, bytes left on the GPU", resized, MIXED),
        Peer("torchvision, batches of 8, bytes left on the GPU", resized, [BATCH_FILES]),
    ]


def dali_peers(source: str, threads: int) -> list[Peer]:
    """The same dali.py with every operator on the CPU."""
    scope: dict[str, Any] = {"__name__": "model"}
    exec(source.replace('device="mixed"', 'device="cpu"'), scope)
    pipeline = scope["preprocess"](device_id=None, num_threads=threads, prefetch_queue_depth=1)
    pipeline.build()

    def step(files: list[Any]) -> None:
        pipeline.feed_input("DALI_INPUT", files)
        pipeline.run()

    return [Peer("DALI on the CPU, batches of 8", step, [BATCH_FILES])]


class EchoServer(socketserver.ThreadingTCPServer):
    request_queue_size = 1024  # all clients connect at once


class Echo(socketserver.StreamRequestHandler):
    """Moves the bytes that a pipeline's server does, and computes nothing."""

    disable_nagle_algorithm = True

    def handle(self) -> None:
        sample_bytes = 3 * SIDE * SIDE * 4
        inputs, outputs = (memoryview(bytearray(b"\1" * BATCH_FILES * sample_bytes)) for _ in "io")
        while head := b"".join(iter(lambda: self.rfile.readline().lstrip(), b"")):
            text_bytes, body_bytes = map(int, re.findall(rb"Content-Length: (\d+)", head))
            count = json.loads(self.rfile.read(text_bytes))["inputs"][0]["shape"][0]
            self.rfile.readinto(inputs[: body_bytes - text_bytes])
            text = json.dumps({"outputs": [{"datatype": "FP32", "shape": [count, 3, SIDE, SIDE]}]})
            self.request.sendall(
                f"HTTP/1.1 200 OK\r\nInference-Header-Content-Length: {len(text)}\r\n"
                f"Content-Length: {len(text) + count * sample_bytes}\r\n\r\n{text}".encode()
            )
            self.request.sendall(outputs[: count * sample_bytes])


def main(name: str, source_file: str, threads: str, least_images: str, *paths: str) -> None:
    make_peers = {"torchvision": torchvision_peers, "dali": dali_peers}[name]
    files: list[Any] = [np.fromfile(path, np.uint8) for path in paths]
    random = Random(0)
    rates = {}
    for peer in make_peers(Path(source_file).read_text(), int(threads)):
        for _ in range(3):
            peer.step(files[-BATCH_FILES:])
        images, started = 0, time.monotonic()
        while images < int(least_images):
            batch = random.choices(files, k=random.choice(peer.batch_sizes))
            peer.step(batch)
            images += len(batch)
        rates[peer.title] = images / (time.monotonic() - started)
    print(json.dumps(rates))


if __name__ == "__main__":
    main(*sys.argv[1:])
