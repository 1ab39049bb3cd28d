"""llama.cpp's quantised weights, made by its own llama-quantize, for bench/quality.py."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import gguf
import torch


def gguf_names(model: Any) -> dict[str, torch.Tensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    return {
        str(names.get_name(name, try_suffixes=(".weight", ".bias"))): parameter
        for name, parameter in model.named_parameters()
    }


def write_bf16(model: Any, path: Path) -> None:
    """The file is only fit to be quantised: it has no tokenizer, and q's and k's rows are not
    permuted for llama.cpp's RoPE. Each row is quantised by itself, so neither matters."""
    config = model.config
    if config.model_type != "llama":
        sys.exit(
            f"error: llama.cpp's formats are measured on llama models, not {config.model_type}"
        )
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for name, values in gguf_names(model).items():
        if values.ndim == 1:
            writer.add_tensor(name, values.numpy())
        else:
            stored = values.bfloat16().view(torch.uint8).numpy()
            writer.add_tensor(name, stored, raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def read_into(model: Any, path: Path) -> float:
    parameters = gguf_names(model)
    head = model.get_output_embeddings().weight
    bits = weights = 0
    for tensor in gguf.GGUFReader(path).tensors:
        parameter = parameters.pop(tensor.name)
        parameter.copy_(torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type)))
        if parameter is head or (parameter.ndim == 2 and tensor.name.startswith("blk.")):
            bits += 8 * int(tensor.n_bytes)
            weights += parameter.numel()
    if parameters:
        sys.exit(f"error: llama-quantize left out {', '.join(parameters)}")
    return bits / weights


def quantise(model: Any, kind: str, program: str, threads: int) -> float:
    """Replaces the model's weights by what `kind` keeps of them. Returns the bits a weight."""
    with tempfile.TemporaryDirectory(prefix="plimsoll-quality-") as folder:
        source, target = Path(folder, "bf16.gguf"), Path(folder, "quantised.gguf")
        write_bf16(model, source)
        command = [program, str(source), str(target), kind, str(threads)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{result.stderr[-2000:]}\nerror: {program} could not make {kind}")
        return read_into(model, target)
