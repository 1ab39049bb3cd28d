"""The quantization_config that each method's own tool writes."""

from collections.abc import Mapping
from typing import Any

from tools.pack_formats import WHOLE, Scheme

Config = dict[str, Any]
# By a part of a module's name. None leaves such modules unquantised.
Exceptions = Mapping[str, Scheme | None]


def gptq_fields(scheme: Scheme) -> Config:
    return {
        "bits": scheme.bits,
        "group_size": scheme.group_size,
        "sym": scheme.symmetric,
        "desc_act": scheme.act_order,
    }


def config_group(scheme: Scheme, target: str) -> Config:
    weights: Config = {
        "num_bits": scheme.bits,
        "type": "float" if scheme.is_fp8 else "int",
        "symmetric": scheme.symmetric,
        "dynamic": False,
        "actorder": "group" if scheme.act_order else None,
    }
    if scheme.group_size == WHOLE:
        weights["strategy"] = "tensor" if scheme.group_rows == WHOLE else "channel"
    elif scheme.group_rows == 1:
        weights |= {"strategy": "group", "group_size": scheme.group_size}
    else:
        weights |= {"strategy": "block", "block_structure": [scheme.group_rows, scheme.group_size]}
    activations = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
    return {
        "targets": [target],
        "format": "float-quantized" if scheme.is_fp8 else "pack-quantized",
        "weights": weights,
        "input_activations": activations if scheme.is_fp8 else None,
    }


def quantization_config(scheme: Scheme, exceptions: Exceptions) -> Config:
    left_out = [part for part, other in exceptions.items() if other is None]
    changed = {part: other for part, other in exceptions.items() if other is not None}
    config: Config = {"quant_method": scheme.method}
    if scheme.method == "gptq":
        dynamic: Config = {f"-:.*{part}": {} for part in left_out if part != "lm_head"}
        return config | {
            **gptq_fields(scheme),
            "checkpoint_format": "gptq" if scheme.gptq_version == 1 else "gptq_v2",
            "lm_head": "lm_head" not in left_out,
            "dynamic": dynamic | {f"+:.*{part}": gptq_fields(it) for part, it in changed.items()},
        }
    if scheme.method == "compressed-tensors":
        groups = [config_group(scheme, "Linear")]
        groups += [config_group(other, f"re:.*{part}") for part, other in changed.items()]
        formats = {group["format"] for group in groups}
        return config | {
            "format": formats.pop() if len(formats) == 1 else "mixed-precision",
            "config_groups": {f"group_{index}": group for index, group in enumerate(groups)},
            "ignore": [f"re:.*{part}" for part in left_out],
            "quantization_status": "compressed",
        }
    if changed:
        raise ValueError(f"{scheme.method} cannot say that {', '.join(changed)} is another scheme")
    config["modules_to_not_convert"] = left_out
    if scheme.method == "awq":
        return config | {
            "bits": scheme.bits,
            "group_size": scheme.group_size,
            "version": "gemm",
            "zero_point": True,
        }
    if scheme.group_size != WHOLE:
        config["weight_block_size"] = [scheme.group_rows, scheme.group_size]
    is_static = scheme.group_rows == WHOLE
    return config | {"fmt": "e4m3", "activation_scheme": "static" if is_static else "dynamic"}
