"""Drives pipelines in image_probe, and holds every run to the memory that it announced."""

import sys
import textwrap

import numpy as np

from tests.image.probe_client import Probe

# In the order of ElementType.
TYPES = [np.dtype(code) for code in "? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8".split()]  # noqa: SIM905

HEAD = """\
import nvidia.dali as dali
from nvidia.dali import fn, types
from nvidia.dali.plugin.triton import autoserialize
{imports}

@autoserialize
@dali.pipeline_def(batch_size=8, num_threads=1, device_id=0)
def pipe():
    file = fn.external_source(device="cpu", name="FILE")
    image = fn.decoders.image(file, device="mixed")
"""
FIRST_BODY_LINE = HEAD.count("\n") + 1


def source_of(body):
    """A dali.py whose function has `file` and `image`, and returns the last line of `body`."""
    *lines, last = textwrap.dedent(body).strip().splitlines()
    head = HEAD.format(imports="import numpy as np" if "np." in body else "")
    return head + "".join(f"    {line}\n" for line in [*lines, f"return {last}"])


def as_array(value):
    return np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)


class PipelineProbe(Probe):
    def __init__(self, bin_dir, folder, **variables):
        super().__init__(bin_dir, **({"PLIMSOLL_PYTHON": sys.executable} | variables))
        self.folder = folder
        self.input_names = []

    def write(self, content, name="dali.py"):
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def try_load(self, path, **options):
        reply = self.ask("load", b"", file=str(path), **options)
        self.input_names = [name for name, _, _ in reply.get("inputs", [])]
        return reply

    def load(self, body, **options):
        """From a path, or from the body of a function."""
        path = self.write(source_of(body)) if isinstance(body, str) else body
        reply = self.try_load(path, **options)
        assert reply.get("error") is None
        return reply

    def load_error(self, path, **options):
        reply = self.try_load(path, **options)
        assert reply.get("is_invalid_input"), "it was loaded"
        return reply["error"]

    def try_run(self, sample, **options):
        """`sample` maps names to arrays or files, or is the one file."""
        named = {"FILE": sample} if isinstance(sample, bytes) else sample
        arrays = [as_array(named[name]) for name in self.input_names]
        inputs = [
            {"type": TYPES.index(array.dtype), "shape": array.shape, "bytes": array.nbytes}
            for array in arrays
        ]
        reply = self.ask("run", b"".join(a.tobytes() for a in arrays), inputs=inputs, **options)
        assert reply.get("peak_bytes", 0) <= reply.get("heap_bytes", 0)
        return reply

    def run(self, sample, **options):
        reply = self.try_run(sample, **options)
        assert reply.get("error") is None
        repeats = 2 if options.get("also_fused") and reply["is_fused"] else 1
        arrays, offset = [], 0
        for output in reply["outputs"] * repeats:
            count = int(np.prod(output["shape"]))
            flat = np.frombuffer(reply["data"], TYPES[output["type"]], count, offset)
            arrays.append(flat.reshape(output["shape"]))
            offset += flat.nbytes
        return arrays

    def run_error(self, sample):
        reply = self.try_run(sample)
        assert reply.get("is_invalid_input"), "it ran"
        return reply["error"]
