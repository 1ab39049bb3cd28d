"""Tracing a dali.py, reading a model.dali, and what stops either."""

import struct

import numpy as np
import pytest

from tests.image.files import noise, picture, saved
from tests.pipeline.client import FIRST_BODY_LINE, source_of
from tests.pipeline.reference import decoded

FILE = saved(picture(), "JPEG")

REFUSALS = {
    "fn.rotate(image, angle=3)": "fn.rotate: the operator is not supported",
    "fn.decoders.image_crop(file)": "fn.decoders.image_crop: the operator is not supported",
    "image[0]": "fn.tensor_subscript: the operator is not supported",
    "image**2": "arithmetic: the function `pow` is not supported",
    "dali.math.sqrt(image)": "the function `sqrt` is not supported",
    "fn.resize(image, resise_x=3)": "`resise_x` is not supported; did you mean `resize_x`?",
    "fn.resize(image, size=[3, 3], resize_x=3)": "exactly one of",
    "fn.resize(image, size=[3, 3], mode='fill')": 'mode="fill" is not supported',
    "fn.resize(image, size=[3, 3], dtype=types.INT32)": "dtype=INT32 is not supported",
    "fn.resize(image, size='big')": "`size` must be made of numbers",
    "fn.crop(image, crop=[3, 3], crop_pos_x=2)": "`crop_pos_x` is 2, and must be from 0 to 1",
    "fn.crop(image, crop=[3, 3], crop_d=1)": "the argument `crop_d` is not supported",
    "fn.crop_mirror_normalize(image, mean=[1, 2])": "`mean` has 2 numbers for 3 channels",
    "fn.crop(fn.resize(image, size=[9, 9]), crop=[10, 10])": "larger than the picture",
    "fn.normalize(image, batch=True)": "batch=True is not supported",
    "fn.transpose(image, perm=[1, 0])": "`perm` has 2 numbers for 3 dimensions",
    "fn.cast(image, dtype=types.STRING)": "the data type 12 is not supported",
    "fn.decoders.image(file, output_type=types.YCbCr)": "output_type=YCbCr is not supported",
    "fn.external_source(lambda: 1, name='A')": "the argument `source` is not supported",
    "fn.external_source()": "it needs a `name`",
    "fn.constant(fdata=[1, 2], shape=[3])": "2 numbers cannot fill the shape [3]",
    "fn.flip(image, vertical=fn.decoders.image(file))": "a picture cannot give an argument",
    "image if image else file": "a condition on the result of an operator is not supported",
    "[*fn.readers.file(file_root='.')]": "fn.readers.file is not supported",
    "1 / 0": "ZeroDivisionError: division by zero",
    "image image": "SyntaxError",
    "__import__('missing_module')": "No module named 'missing_module'",
}


@pytest.mark.parametrize(("body", "words"), REFUSALS.items())
def test_what_is_not_supported_is_named_with_its_line(probe, body, words):
    path = probe.write(source_of(body))
    error = probe.load_error(path)
    assert error.startswith(f"{path}, line {FIRST_BODY_LINE}: ")
    assert words in error


def test_python_in_utf16_is_not_taken_for_a_serialized_pipeline(probe):
    error = probe.load_error(probe.write(source_of("image").encode("utf-16"), "dali.py"))
    assert "dali.py contains a NUL byte; save it as UTF-8" in error


def test_a_file_that_uses_its_pipeline_is_told_how_not_to(probe):
    source = source_of("image") + "\npipe().serialize(filename='model.dali')\n"
    assert "`serialize` of a pipeline is not supported" in probe.load_error(probe.write(source))


def test_hints_about_memory_are_accepted(probe):
    probe.load("""
        image = fn.decoders.image(file, device_memory_padding=1 << 24, preallocate_width_hint=9)
        fn.resize(image, size=[3, 3], temp_buffer_hint=99, bytes_per_sample_hint=[27])
    """)
    assert probe.run(FILE)[0].shape == (3, 3, 3)


def test_ports_have_what_is_declared_or_follows(probe):
    source = source_of("""
        raw = fn.external_source(name="RAW", dtype=types.INT16, layout="HW")
        fn.flip(raw, name="FLIPPED"), fn.cast(file, dtype=types.FLOAT, name="CAST")
    """)
    loaded = probe.load(probe.write(source.replace("device_id=0", "output_ndim=[None, 1]")))
    assert loaded["inputs"] == [["FILE", None, None], ["RAW", "INT16", 2]]
    assert loaded["outputs"] == [["FLIPPED", "INT16", 2], ["CAST", "FP32", 1]]
    wrong = probe.write(source.replace("device_id=0", "output_dtype=types.FLOAT"))
    assert "`FLIPPED` is INT16, and the pipeline declares FP32" in probe.load_error(wrong)


def test_a_file_may_print_and_import_its_siblings(probe, tmp_path):
    sibling = "from nvidia.dali.fn import {0}\n\ndef step(image):\n    return {0}(image)\n"
    probe.write(sibling.format("flip"), "steps.py")
    body = """
        import os, threading, time, steps
        print("G" * 1_000_000)
        os.write(2, b"\\xff" * 1_000_000)
        threading.Thread(target=time.sleep, args=[600]).start()
        steps.step(image)
    """
    probe.load(body)
    assert np.array_equal(probe.run(FILE)[0], decoded(FILE)[:, ::-1])
    assert {path.name for path in tmp_path.iterdir()} == {"dali.py", "steps.py"}
    probe.write(sibling.format("rotate"), "steps.py")
    assert "steps.py, line 4: fn.rotate" in probe.load_error(tmp_path / "dali.py")


def test_tracing_needs_no_package(probe_with, tmp_path):
    bare = tmp_path / "bare-python"
    bare.write_text('#!/bin/sh\nexec python3 -I -S "$@"\n')
    bare.chmod(0o755)
    assert probe_with(PLIMSOLL_PYTHON=str(bare)).load("image * 2")["outputs"][0][1] == "INT32"


def test_exactly_one_function_is_marked(probe):
    source = source_of("image")
    assert "it has none" in probe.load_error(probe.write(source.replace("@autoserialize", "")))
    twice = source + source.replace("def pipe", "def other")
    assert "it has pipe, other" in probe.load_error(probe.write(twice))


def test_a_python_that_is_missing_or_dies_or_hangs(probe, probe_with, tmp_path):
    path = probe.write(source_of("image"))
    error = probe_with(PLIMSOLL_PYTHON="", PATH=str(tmp_path)).load_error(path)
    assert "`python3` cannot be started" in error
    assert "model.dali" in error
    error = probe.load_error(probe.write("import os\nprint('so long')\nos._exit(7)"))
    assert "ended with status 7 before it gave a pipeline; it last printed: so long" in error
    assert "line 1: SystemExit" in probe.load_error(probe.write("raise SystemExit"))
    endless = probe.write("while True: print('more')")
    assert "did not finish within 0.3 s" in probe.load_error(endless, time_limit_ms=300)


def field(number, *parts):
    """Of protobuf's wire format, for short values."""
    if isinstance(parts[0], int):
        return bytes([number << 3, parts[0]])
    if isinstance(parts[0], float):
        return bytes([number << 3 | 5]) + struct.pack("<f", parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


def serialized(last="CropMirrorNormalize"):
    def operator(schema, name, *fields):
        return field(5, field(1, schema), *fields, field(3, field(1, name)), field(5, name))

    window = [field(7, field(1, "element"), field(3, side)) for side in (3.0, 5.0)]
    crop = field(4, field(1, "crop"), *window, field(8, 1))
    scale = field(4, field(1, "scale"), field(3, 2.0))
    return b"".join(
        [
            field(1, 4) + field(2, 16),
            operator("ExternalSource", "FILE"),
            operator("decoders__Image", "image", field(2, field(1, "FILE"))),
            operator(last, "last", field(2, field(1, "image")), crop, scale),
            field(13, 2),
            field(7, field(1, "last")),
        ]
    )


def test_a_serialized_pipeline_needs_no_python(probe_with):
    probe = probe_with(PLIMSOLL_PYTHON="/nowhere")
    assert probe.load(probe.write(serialized(), "model.dali"))["batch_size"] == 16
    assert np.array_equal(probe.run(FILE)[0], decoded(FILE)[20:23, 28:33].transpose(2, 0, 1) * 2.0)
    error = probe.load_error(probe.write(serialized("WarpAffine"), "model.dali"))
    assert "model.dali, operator `last`: fn.warp_affine: the operator is not supported" in error


def test_a_damaged_serialized_pipeline(probe):
    whole = serialized()
    assert "is empty" in probe.load_error(probe.write(b"", "model.dali"))
    for length in range(1, len(whole)):
        error = probe.load_error(probe.write(whole[:length], "model.dali"))
        assert "model.dali: the serialized pipeline is damaged" in error
    for seed in range(500):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[1 + noise(2, below=len(whole) - 1, seed=seed)] = noise(2, seed=seed)
        reply = probe.try_load(probe.write(damaged.tobytes(), "model.dali"))
        assert reply.get("is_invalid_input", True)
