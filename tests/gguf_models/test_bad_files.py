"""What cannot run is refused by name."""

import struct

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import quantize

from tests.harness.server import plimsoll

UP = "blk.0.ffn_up.weight"


def refusal(bin_dir, model, *flags, command="plan", env=None):
    prompt = ["hello"] if command == "run" else []
    result = plimsoll(bin_dir, command, model, *prompt, "--device", "cpu", *flags, env=env)
    assert result.returncode == 1, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"general.architecture": "gemma3"}, "general.architecture is 'gemma3'"),
        ({"general.type": "adapter"}, "general.type is 'adapter'"),
        ({"llama.expert_count": 8}, "only dense models"),
        ({"llama.block_count": None}, "llama.block_count is missing"),
        ({"llama.block_count": "one"}, "llama.block_count must hold numbers"),
        ({"llama.attention.head_count": 0}, "llama.attention.head_count is 0"),
        ({"llama.attention.head_count_kv": [2, 4]}, "the same number for every layer"),
        ({"llama.attention.key_length": 48}, "does not divide into the heads"),
        ({"llama.rope.freq_base": float("nan")}, "llama.rope.freq_base must be a finite"),
        ({"llama.rope.scaling.type": "longrope"}, "llama.rope.scaling.type is 'longrope'"),
        ({"llama.rope.dimension_count": 16}, "llama.rope.dimension_count must be"),
        ({"split.count": 2}, "name ends in -00001-of-00002.gguf"),
        ({"llama.feed_forward_length": 512}, "ffn_gate.weight has the shape [768, 256]"),
        ({"tokenizer.ggml.model": "bert"}, "tokenizer.ggml.model is 'bert'"),
        ({"tokenizer.ggml.pre": "falcon"}, "tokenizer.ggml.pre is 'falcon'"),
        ({"tokenizer.ggml.merges": ["a zzzz"]}, "needs the token 'zzzz'"),
        ({"tokenizer.ggml.token_type": [1]}, "lists 1 values for 2304 tokens"),
    ],
)
def test_metadata(bin_dir, gguf_file, metadata, message):
    path = gguf_file(metadata=metadata)
    error = refusal(bin_dir, path, command="run")
    assert message in error
    assert str(path) in error


def test_tensors(bin_dir, gguf_file):
    def as_q4_1(tensors):
        tensors[UP] = quantize(tensors[UP][0], Type.Q4_1), Type.Q4_1

    def with_nan(tensors):
        tensors[UP][0][5, :2] = np.array([np.nan], np.float16).view(np.uint8)

    assert f"{UP} is Q4_1, which cannot be read" in refusal(bin_dir, gguf_file(edit=as_q4_1))
    lacking = gguf_file(edit=lambda tensors: tensors.pop(UP))
    assert f"{UP} is missing" in refusal(bin_dir, lacking, command="run")
    damaged = gguf_file("Q8_0", edit=with_nan)
    assert f"{UP} has a scale that is NaN" in refusal(bin_dir, damaged, command="run")
    assert "already quantised with gguf" in refusal(bin_dir, damaged, "-q", "int4")


def test_files(bin_dir, gguf_file, tmp_path):
    path = gguf_file()
    whole = path.read_bytes()
    cases = [(whole[:size], "is truncated") for size in (6, 20, 300, 20_000, len(whole) - 40)]
    cases += [
        (b"", "is not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (whole[:4] + struct.pack("<I", 1) + whole[8:], "GGUF version 1"),
        (whole[:4] + struct.pack(">I", 3) + whole[8:], "big-endian"),
        (whole[:8] + struct.pack("<Q", 2**60) + whole[16:], f"{2**60} tensors"),
        (whole[:24] + struct.pack("<Q", 2**64 - 1) + whole[32:], "bytes in a key"),
    ]
    for content, message in cases:
        path.write_bytes(content)
        error = refusal(bin_dir, path)
        assert message in error
        assert str(path) in error
    assert "there is no GGUF file" in refusal(bin_dir, tmp_path / "absent.gguf")
    assert f"such as {path}" in refusal(bin_dir, tmp_path)


def test_a_missing_part(bin_dir, gguf_file, tmp_path):
    gguf_file(split_max_tensors=5)
    first, second, _ = sorted(tmp_path.glob("*.gguf"))
    second.unlink()
    assert f"the part {second} is missing" in refusal(bin_dir, first)
