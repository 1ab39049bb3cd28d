"""JPEGs of many sizes, and client processes that send them to a pipeline in zero-padded batches."""

import json
import multiprocessing
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MOST_BATCH_FILES = 8
# A child must not inherit a CUDA context or the threads of its parent.
PROCESSES = multiprocessing.get_context("spawn")


def photograph(width: int, height: int, seed: int) -> Image.Image:
    """Patches of colour under grain. At quality 85 it takes 1.6 bits a pixel, like a photograph."""
    random = np.random.default_rng(seed)
    colours: NDArray[np.uint8] = random.integers(
        256, size=(height // 24 + 2, width // 24 + 2, 3), dtype=np.uint8
    )
    smooth = Image.fromarray(colours).resize((width, height), Image.Resampling.BICUBIC)
    grain: NDArray[np.int16] = random.integers(-6, 7, size=(height, width, 1), dtype=np.int16)
    return Image.fromarray((np.asarray(smooth) + grain).clip(0, 255).astype(np.uint8))


def _write_file(path: Path, height: int) -> None:
    if not path.exists():
        photograph(round(height * 16 / 9), height, height).save(path, quality=85)


def write_files(folder: Path, count: int, most_height: int = 2160) -> list[Path]:
    """Evenly from a third of `most_height` up: by default from 720p to 4K."""
    folder.mkdir(parents=True, exist_ok=True)
    heights: list[int] = (
        np.linspace(most_height // 3, most_height, count).round().astype(int).tolist()
    )
    paths = [folder / f"{height}.jpg" for height in heights]
    with PROCESSES.Pool() as pool:
        pool.starmap(_write_file, zip(paths, heights, strict=True), chunksize=1)
    return paths


class RefusedError(Exception):
    """Its arguments are the status and the message."""


class Client:
    """KServe's binary form on one connection, with no copies, so that the server is timed."""

    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        self._body = bytearray()
        self._zeros = b""

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def infer(
        self, files: Sequence[bytes], model: str = "dali", name: str = "DALI_INPUT"
    ) -> list[Any]:
        self.send(files, model, name)
        return self.receive()

    def receive(self) -> list[Any]:
        """The outputs, which last until the next call."""
        status = int(self._reader.readline().split()[1])
        lines = iter(lambda: self._reader.readline().strip().lower(), b"")
        headers = dict(line.split(b": ", 1) for line in lines)
        size = int(headers[b"content-length"])
        if size > len(self._body):
            self._body = bytearray(size)
        body = memoryview(self._body)[:size]
        if self._reader.readinto(body) != size:
            raise ConnectionError("the reply was cut off")
        offset = int(headers.get(b"inference-header-content-length", size))
        reply = json.loads(bytes(body[:offset]))
        if status != 200:
            raise RefusedError(status, reply["error"])
        outputs = []
        for output in reply["outputs"]:
            kind = np.dtype(output["datatype"].lower().replace("fp", "float"))
            outputs.append(np.ndarray(output["shape"], kind, body, offset))
            offset += outputs[-1].nbytes
        return outputs

    def send(self, files: Sequence[bytes], model: str = "dali", name: str = "DALI_INPUT") -> None:
        row_bytes = max(map(len, files))
        if row_bytes > len(self._zeros):
            self._zeros = bytes(row_bytes)
        tensor: dict[str, Any] = {
            "name": name,
            "datatype": "UINT8",
            "shape": [len(files), row_bytes],
        }
        tensor["parameters"] = {"binary_data_size": len(files) * row_bytes}
        text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        self._socket.sendall(
            f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"Inference-Header-Content-Length: {len(text)}\r\n"
            f"Content-Length: {len(text) + len(files) * row_bytes}\r\n\r\n{text}".encode()
        )
        for file in files:
            self._socket.sendall(file)
            self._socket.sendall(memoryview(self._zeros)[: row_bytes - len(file)])


@dataclass
class Load:
    images: int
    seconds: float
    # The furthest that a sampled value of a file's output was from its first.
    largest_change: float

    @property
    def images_a_second(self) -> float:
        return self.images / self.seconds


def _call(port: int, paths: list[Path], seed: int, left: Any, ready: Any, results: Any) -> None:
    try:
        files, random, client = [path.read_bytes() for path in paths], Random(seed), Client(port)
        first_values: dict[int, Any] = {}
        images, change = 0, 0.0
        ready.wait()
        started = time.monotonic()
        while left.acquire(block=False):
            chosen = random.choices(range(len(files)), k=random.randint(1, MOST_BATCH_FILES))
            (output,) = client.infer([files[number] for number in chosen])
            for number, values in zip(chosen, output[:, :, 7::61, 7::61].copy(), strict=True):
                difference = np.abs(values - first_values.setdefault(number, values))
                change = max(change, float(np.nan_to_num(difference, nan=np.inf).max()))
            images += len(chosen)
        results.put((images, started, time.monotonic(), change))
    except Exception as error:
        ready.abort()
        results.put(repr(error))


def send(port: int, paths: list[Path], requests: int, clients: int, seed: int = 0) -> Load:
    """Batches of 1 to 8 files. Any refusal is an error."""
    shared = PROCESSES.Semaphore(requests), PROCESSES.Barrier(clients), PROCESSES.Queue()
    processes = [
        PROCESSES.Process(target=_call, args=(port, paths, seed * clients + number, *shared))
        for number in range(clients)
    ]
    for process in processes:
        process.start()
    results = [shared[2].get() for _ in processes]
    for process in processes:
        process.join()
    if errors := {result for result in results if isinstance(result, str)}:
        raise RuntimeError(f"clients failed: {errors}")
    images, starts, ends, changes = zip(*results, strict=True)
    return Load(sum(images), max(ends) - min(starts), max(changes))
