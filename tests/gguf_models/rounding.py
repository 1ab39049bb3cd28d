"""What docs/gguf.md says is done to a Q4_K tensor that stays in 4 bits."""

import re

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.harness.gguf_files import write_dequantised

# The tensors that form one matrix.
STACKS = [r"attn_[qkv]\.", r"ffn_(gate|up)\.", r"attn_(qkv|gate)\."]


def stays_in_4_bits(name, types):
    stack = next((pattern for pattern in STACKS if re.search(pattern, name)), None)
    layer = name.rsplit(".", 2)[0] + "."
    mates = [it for it in types if stack and it.startswith(layer) and re.search(stack, it)]
    is_gate = "ssm_alpha" in name or "ssm_beta" in name
    return not is_gate and all(
        types[it] in (Type.Q4_K, Type.Q4_0) for it in mates if "weight" in it
    )


def with_rounded_zeros(path, original, out):
    """As write_dequantised(), but each group's minimum is a whole number of quarter steps."""
    types = {tensor.name: tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors}

    def dequantise(tensor):
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        if tensor.tensor_type != Type.Q4_K or not stays_in_4_bits(tensor.name, types):
            return values
        blocks = np.array(tensor.data).reshape(-1, 144)
        units = blocks[:, :4].copy().view(np.float16).astype(np.float32)
        scales, minimums = gguf.quants.Q4_K.get_scale_min(blocks[:, 4:16])
        steps, minimums = units[:, :1] * scales, units[:, 1:] * minimums
        rounded = np.floor(4 * minimums / np.maximum(steps, 1e-30) + 0.5) * steps / 4
        shifts = np.where(steps > 0, minimums - rounded, 0)
        return (values.reshape(-1, 8, 32) + shifts[..., None]).reshape(values.shape)

    return write_dequantised(path, original, out, dequantise)
