"""tools/pack_checkpoint.py writes what each format's own package reads."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tools.pack_checkpoint import FORMATS, pack_checkpoint

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = [
    "autoawq==0.2.9",
    "gptqmodel==7.7.0",
    "compressed-tensors==0.14.0.1",  # later ones have dropped act-order
    # What the modules that decode import.
    *(
        "accelerate==1.16.0",
        "logbar==0.4.15",
        "loguru==0.8.0",
        "psutil==7.2.2",
        "pypcre==0.6.4",
        "threadpoolctl==3.8.0",
    ),
]
ASYMMETRIC_IN_ACT_ORDER = {"symmetric": False, "act_order": True}
# The scheme, and the exceptions.
CASES = {
    "awq": (FORMATS["awq"], {}),
    "awq-32": (replace(FORMATS["awq"], group_size=32), {"o_proj": None}),
    "gptq": (FORMATS["gptq"], {}),
    "gptq-act-order": (replace(FORMATS["gptq"], group_size=64, **ASYMMETRIC_IN_ACT_ORDER), {}),
    "gptq-8-bit-rows": (replace(FORMATS["gptq"], bits=8, group_size=-1, symmetric=False), {}),
    "gptq-v2": (replace(FORMATS["gptq-v2"], group_size=32, **ASYMMETRIC_IN_ACT_ORDER), {}),
    "fp8-block": (FORMATS["fp8-block"], {"o_proj": None}),
    "fp8-channel": (FORMATS["fp8-channel"], {}),
    "fp8-tensor": (FORMATS["fp8-tensor"], {}),
    "w4a16": (FORMATS["compressed-int"], {"o_proj": None}),
    "w4a16-act-order": (replace(FORMATS["compressed-int"], **ASYMMETRIC_IN_ACT_ORDER), {}),
    "w4a16-channel": (replace(FORMATS["compressed-int"], group_size=-1, symmetric=False), {}),
    "w8a16": (replace(FORMATS["compressed-int"], bits=8, symmetric=False), {}),
    "compressed-fp8-block": (FORMATS["compressed-fp8-block"], {}),
    "compressed-fp8-channel": (FORMATS["compressed-fp8-channel"], {}),
    "compressed-fp8-tensor": (FORMATS["compressed-fp8-tensor"], {}),
}


@pytest.fixture(scope="module")
def source(tiny_checkpoint):
    return tiny_checkpoint("Qwen2.5-7B-Instruct", layers=1)


@pytest.fixture(scope="module")
def decoded_by_packages(source, tmp_path_factory):
    """A folder for each case, which holds its twin and what its package made of it."""
    home = tmp_path_factory.mktemp("formats")
    # An isolated build would fetch a second PyTorch.
    flags = ["--quiet", "--no-deps", "--no-build-isolation"]
    install = ["install", *flags, "--target", home / "packages", *PACKAGES]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    for name, (scheme, exceptions) in CASES.items():
        pack_checkpoint(
            source, home / name, scheme, exceptions=exceptions, twin=home / name / "twin"
        )
    subprocess.run(
        [
            sys.executable,
            Path(__file__).with_name("format_packages.py"),
            *(home / n for n in CASES),
        ],
        env=os.environ | {"PYTHONPATH": str(home / "packages"), "CUDA_VISIBLE_DEVICES": ""},
        check=True,
    )
    return home


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_formats_own_package_decodes_the_twin(decoded_by_packages, case):
    theirs = torch.load(decoded_by_packages / case / "decoded.pt")
    twin = load_file(decoded_by_packages / case / "twin" / "model.safetensors")
    ours = {name: weight.float() for name, weight in twin.items() if name.endswith(".weight")}
    torch.testing.assert_close(theirs, ours, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "least_error", "most_error"),
    # Of normal values: about 0.1 with 16 even steps, and 0.027 with three bits of mantissa.
    [("awq", 0.08, 0.12), ("fp8-block", 0.02, 0.03)],
)
def test_the_twin_is_the_source_rounded(source, tmp_path, name, least_error, most_error):
    pack_checkpoint(source, tmp_path / "packed", name, twin=tmp_path / "twin")
    exact, twin = (
        load_file(folder / "model.safetensors") for folder in (source, tmp_path / "twin")
    )
    assert exact.keys() == twin.keys()
    for key, weight in exact.items():
        error = (twin[key].float() - weight.float()).norm() / weight.float().norm()
        assert least_error < error < most_error if key.endswith("proj.weight") else error < 1e-4


def test_the_command_overwrites_nothing(source, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    command = [sys.executable, "-m", "tools.pack_checkpoint", source, tmp_path, "--format", "awq"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"error: {tmp_path} is not empty" in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
