"""What an image pipeline is set against. Run as a program, it prints a peer's images a second."""

import json
import re
import socketserver
import sys
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

SIDE = 512
BATCH_FILES = 8
Step = Callable[[list[Any]], object]


def torchvision_step(_source: str, _threads: int) -> Step:
    """Decodes and resizes on the GPU, and leaves the result there."""
    import torch
    from torchvision.io import ImageReadMode, decode_jpeg
    from torchvision.transforms.v2.functional import resize

    def step(files: list[Any]) -> None:
        tensors = [torch.from_numpy(file) for file in files]
        pictures = decode_jpeg(tensors, ImageReadMode.RGB, device="cuda")
        torch.stack([resize(picture, [SIDE, SIDE], antialias=True) for picture in pictures])
        torch.cuda.synchronize()

    return step


def dali_step(source: str, threads: int) -> Step:
    """The same dali.py with every operator on the CPU, with no server before it."""
    scope: dict[str, Any] = {"__name__": "model"}
    exec(source.replace('device="mixed"', 'device="cpu"'), scope)
    pipeline = scope["preprocess"](device_id=None, num_threads=threads, prefetch_queue_depth=1)
    pipeline.build()

    def step(files: list[Any]) -> None:
        pipeline.feed_input("DALI_INPUT", files)
        pipeline.run()

    return step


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


def main(peer: str, source_file: str, threads: str, images: str, *paths: str) -> None:
    make_step = {"torchvision": torchvision_step, "dali": dali_step}[peer]
    step = make_step(Path(source_file).read_text(), int(threads))
    files, random = [np.fromfile(path, np.uint8) for path in paths], Random(0)
    for _ in range(3):
        step(files[-BATCH_FILES:])
    batches = max(int(images) // BATCH_FILES, 1)
    started = time.monotonic()
    for _ in range(batches):
        step(random.choices(files, k=BATCH_FILES))
    print(batches * BATCH_FILES / (time.monotonic() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
