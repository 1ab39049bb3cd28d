"""Drives image_probe, and holds every decoding to the memory that it announced."""

import json
import os
import subprocess
import tempfile

import numpy as np

BACKGROUND = (250, 120, 7)
MOST_PROBE_BYTES = 64 << 10


class Probe:
    def __init__(self, bin_dir, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [bin_dir / "image_probe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.stderr,
            env=inherited | variables,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=30)
        with self.stderr:
            self.stderr.seek(0)
            assert (self.process.returncode, self.stderr.read()) == (0, b"")

    def ask(self, action, data, **request):
        line = json.dumps({"do": action, "bytes": len(data), **request})
        self.process.stdin.write(line.encode() + b"\n" + data)
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        reply["data"] = self.process.stdout.read(reply["bytes"])
        return reply

    def try_decode(self, file, most_pixels=1 << 26):
        reply = self.ask("decode", file, background=BACKGROUND, most_pixels=most_pixels)
        assert reply["probe_peak_bytes"] <= MOST_PROBE_BYTES
        if "peak_bytes" in reply:
            message_bytes = 1024 if "error" in reply else 0
            assert reply["peak_bytes"] <= reply["work_bytes"] + message_bytes
        return reply

    def decode(self, file):
        reply = self.try_decode(file)
        assert reply.get("error") is None
        width, height = reply["size"]
        return np.frombuffer(reply["data"], np.uint8).reshape(height, width, 3)

    def refusal(self, file):
        reply = self.try_decode(file)
        assert reply.get("is_invalid_input"), "it was decoded"
        return reply["error"]

    def write_jpeg(self, image, **options):
        return self.ask("write_jpeg", image.tobytes(), size=image.size, **options)["data"]

    def fetch(self, url, **options):
        return self.ask("fetch", url.encode(), **options)
