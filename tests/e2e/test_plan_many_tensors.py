"""A checkpoint with as many tensors as the largest models have, but of almost no size."""

import json
import math

import pytest

from tests.harness.checkpoints import edited_copy
from tests.harness.server import MIB, plan, serve, status_bytes

LAYERS, EXPERTS, WIDTH = 46, 128, 32
SIZES = {
    "num_hidden_layers": LAYERS,
    "num_experts": EXPERTS,
    "hidden_size": WIDTH,
    "moe_intermediate_size": WIDTH,
    "head_dim": WIDTH,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": WIDTH, "modules_to_not_convert": []}
PLAIN_PARTS = {"weight": ("BF16", [WIDTH, WIDTH])}
AWQ_PARTS = {
    "qweight": ("I32", [WIDTH, WIDTH // 8]),
    "qzeros": ("I32", [1, WIDTH // 8]),
    "scales": ("F16", [1, WIDTH]),
}


def list_tensors(vocabulary_size, parts):
    for name in ("model.embed_tokens", "lm_head"):
        yield f"{name}.weight", "BF16", [vocabulary_size, WIDTH]
    yield "model.norm.weight", "BF16", [WIDTH]
    norms = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")
    matrices = [f"self_attn.{kind}" for kind in "qkvo"]
    for expert in range(EXPERTS):
        matrices += [f"mlp.experts.{expert}.{kind}" for kind in ("gate", "up", "down")]
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        yield f"{layer}.mlp.gate.weight", "BF16", [EXPERTS, WIDTH]
        for norm in norms:
            yield f"{layer}.{norm}.weight", "BF16", [WIDTH]
        for matrix in matrices:
            for part, (dtype, shape) in parts.items():
                yield f"{layer}.{matrix}_proj.{part}", dtype, shape


def write_zeros(path, tensors):
    header, end = {}, 0
    for name, dtype, shape in tensors:
        start, end = end, end + math.prod(shape) * (4 if dtype == "I32" else 2)
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


@pytest.mark.parametrize(
    ("settings", "parts", "flags"),
    [
        (None, PLAIN_PARTS, ()),
        (None, PLAIN_PARTS, ("--pipeline-parallel-size", 2)),
        pytest.param(AWQ, AWQ_PARTS, (), marks=pytest.mark.slow),
    ],
)
def test_the_lists_of_tensors_are_inside_the_floor(
    bin_dir, tiny_checkpoint, tmp_path, settings, parts, flags
):
    model = edited_copy(
        tiny_checkpoint("Qwen3-30B-A3B"),
        tmp_path / "model",
        lambda config: config.update(
            SIZES, num_local_experts=EXPERTS, quantization_config=settings
        ),
    )
    for file in model.glob("*.safetensors*"):
        file.unlink()
    vocabulary_size = json.loads((model / "config.json").read_text())["vocab_size"]
    write_zeros(model / "model.safetensors", list_tensors(vocabulary_size, parts))

    flags = ("--device", "cpu", "--max-model-len", 64, "--fit", "off", *flags)
    planned = plan(bin_dir, model, *flags)
    with serve(bin_dir, model, *flags, "--memory-limit", planned["floor_bytes"]) as server:
        pools = server.memory()["pools"]
        plans = [planned["leader"] or planned["device"], *(r["device"] for r in planned["ranks"])]
        for pool, pool_plan in zip(pools, plans, strict=True):
            # No request has come, so nothing else may have been taken.
            accounts = pool_plan["accounts"].items()
            later = ("requests", "kv_cache", "scratch")
            allowed_bytes = sum(line["floor_bytes"] for name, line in accounts if name not in later)
            peak_bytes = status_bytes(pool["pid"], "VmHWM")
            print(f"{pool['id']} peaks at {peak_bytes // MIB} of {allowed_bytes // MIB} MiB")
            assert peak_bytes <= allowed_bytes
