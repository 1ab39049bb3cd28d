"""Decodes packed checkpoints with each format's own package, in a process of its own.

    format_packages.py FOLDER...

Each folder gets a decoded.pt, which has every module's weight in float32.
"""

import importlib.util
import json
import re
import sys
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file


def skip_init(*packages):
    """Their __init__ files import all the models and GPU kernels, and what those depend on."""
    for name in packages:
        if name not in sys.modules:
            sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))


def modules_with(tensors, leaf):
    return [name.removesuffix(f".{leaf}") for name in tensors if name.endswith(f".{leaf}")]


def decode_awq(folder, settings):
    skip_init("awq")
    from awq.utils.packing_utils import dequantize_gemm as dequantize

    config = transformers.AwqConfig.from_dict(settings)
    tensors = load_file(folder / "model.safetensors")
    for module in modules_with(tensors, "qweight"):
        codes, zeros, scales = (tensors[f"{module}.{x}"] for x in ("qweight", "qzeros", "scales"))
        size = config.group_size if config.group_size > 0 else len(codes)
        tensors[f"{module}.weight"] = dequantize(codes, zeros, scales.float(), config.bits, size).T
    return tensors


def decode_gptq(folder, settings):
    skip_init("gptqmodel", "gptqmodel.quantization")
    from gptqmodel.utils.model_dequant import convert_gptq_file

    return convert_gptq_file(folder / "model.safetensors", torch.float32, settings, "cpu")


def decode_fp8(folder, settings):
    config = transformers.FineGrainedFP8Config.from_dict(settings | {"dequantize": True})
    # AutoFP8, which wrote the checkpoints that have no blocks, had another name for the scale.
    tensors = load_file(folder / "model.safetensors")
    renamed = {re.sub("weight_scale$", "weight_scale_inv", key): it for key, it in tensors.items()}
    save_file(renamed, folder / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, quantization_config=config
    )
    return model.state_dict()


def decode_compressed_tensors(folder, settings):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    compressor = ModelCompressor(quantization_config=QuantizationConfig.model_validate(settings))
    config = transformers.AutoConfig.from_pretrained(folder)
    del config.quantization_config
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    apply_quantization_config(model, compressor.quantization_config)
    compressor.compress_model(model)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    compressor.decompress_model(model)
    return model.state_dict()


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        settings = json.loads((folder / "config.json").read_text())["quantization_config"]
        decode = globals()["decode_" + settings["quant_method"].replace("-", "_")]
        weights = {k: v for k, v in decode(folder, settings).items() if k.endswith(".weight")}
        torch.save(
            {name: weight.float() for name, weight in weights.items()}, folder / "decoded.pt"
        )
