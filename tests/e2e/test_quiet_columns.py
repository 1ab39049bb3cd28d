"""4 bits keep a model whose large inputs meet small weights, as they do in trained models."""

import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

TOKENS = 48
QUIET = slice(5, None, 32)
FACTOR = 16


def make_columns_quiet(folder, norm_offset):
    """The model computes what it did: each such column's input grows by as much."""
    for path in folder.glob("*.safetensors"):
        tensors = load_file(path)
        for name, values in tensors.items():
            module = name.split(".")[-2]
            if name.endswith("bias"):
                continue
            if module.endswith("_layernorm"):
                values[QUIET] = (values[QUIET].float() + norm_offset) * FACTOR - norm_offset
            elif "proj" in module and module not in ("o_proj", "out_proj"):
                values[:, QUIET] /= FACTOR
            if module == "up_proj":
                values[QUIET] *= FACTOR
        save_file(tensors, path)


def logprobs(bin_dir, folder, variant):
    tokens = torch.arange(100, 100 + TOKENS, dtype=torch.int32).numpy().tobytes()
    command = [bin_dir / "quality_probe", folder, variant, str(TOKENS), "2"]
    output = bytearray(subprocess.check_output(command, input=tokens))
    return torch.frombuffer(output, dtype=torch.float32, offset=8).view(TOKENS, -1).log_softmax(-1)


def int4_divergence(bin_dir, folder):
    expected, actual = (logprobs(bin_dir, folder, variant) for variant in ("bf16", "int4"))
    return (expected.exp() * (expected - actual)).sum(-1).mean().item()


@pytest.mark.parametrize("name", ["Qwen2.5-7B-Instruct", "Qwen3.5-9B"])
def test_quiet_columns_cost_int4_little(bin_dir, tiny_checkpoint, tmp_path, name):
    plain = tiny_checkpoint(name)
    quiet = shutil.copytree(plain, tmp_path / "quiet")
    make_columns_quiet(quiet, norm_offset=1 if name == "Qwen3.5-9B" else 0)
    # Quantised as they are stored, such columns more than triple it.
    assert int4_divergence(bin_dir, quiet) < 1.05 * int4_divergence(bin_dir, plain)
