"""Writes model repositories in Triton's layout, and batches of files as its clients send them."""

from pathlib import Path

import numpy as np

MODEL = "dali"
INPUT = "DALI_INPUT"
OUTPUT = "DALI_OUTPUT"
MEAN = (0.485, 0.456, 0.406)
STDDEV = (0.229, 0.224, 0.225)


def pipeline_source(side=512):
    """Decodes, resizes to a square, normalizes as for ImageNet, and puts the channels first."""
    return f"""\
import nvidia.dali as dali
from nvidia.dali import fn, types
from nvidia.dali.plugin.triton import autoserialize

mean = fn.constant(fdata={list(MEAN)}, shape=(1, 1, 3)) * 255
stddev = fn.constant(fdata={list(STDDEV)}, shape=(1, 1, 3)) * 255


@autoserialize
@dali.pipeline_def(batch_size=8, num_threads=4, device_id=0)
def preprocess():
    files = fn.external_source(device="cpu", name="{INPUT}")
    decoded = fn.decoders.image(files, device="mixed", output_type=types.RGB)
    square = fn.resize(decoded, resize_x={side}, resize_y={side}, interp_type=types.INTERP_LINEAR)
    scaled = fn.normalize(square, mean=mean, stddev=stddev, scale=1, shift=0)
    return fn.cast(fn.transpose(scaled, perm=[2, 0, 1]), dtype=types.FLOAT)
"""


def config_text(name=MODEL, side=512, delay_us=1000):
    return f"""\
name: "{name}"
backend: "dali"
max_batch_size: 8
input [{{ name: "{INPUT}", data_type: TYPE_UINT8, dims: [-1], allow_ragged_batch: true }}]
output [{{ name: "{OUTPUT}", data_type: TYPE_FP32, dims: [3, {side}, {side}] }}]
dynamic_batching {{ preferred_batch_size: [2, 4, 8] max_queue_delay_microseconds: {delay_us} }}
instance_group [{{ kind: KIND_GPU, count: 1, gpus: [0] }}]
optimization {{ graph : {{ level : 1 }} }}
"""


def write_repository(folder, name=MODEL, *, side=512, pipeline=None, config=None, versions=(1,)):
    """Adds one model to `folder`, and returns the folder. An empty `config` leaves the file out."""
    model = Path(folder) / name
    model.mkdir(parents=True, exist_ok=True)
    for version in versions:
        (model / str(version)).mkdir(exist_ok=True)
        (model / str(version) / "dali.py").write_text(pipeline or pipeline_source(side))
    if config != "":
        (model / "config.pbtxt").write_text(config or config_text(name, side))
    return Path(folder)


def padded_batch(files):
    """One row for each file's bytes, filled up with zeros to the longest."""
    batch = np.zeros((len(files), max(map(len, files))), np.uint8)
    for row, file in zip(batch, files, strict=True):
        row[: len(file)] = np.frombuffer(file, np.uint8)
    return batch
