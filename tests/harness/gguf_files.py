"""Writes GGUF files as llama.cpp's and Ollama's converters do, and reads them back as folders."""

import hashlib
import json
import re
import shutil

import gguf
import numpy as np
import safetensors.torch
import torch
from gguf import GGMLQuantizationType as Type

from tools.make_checkpoint import text_of

ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "qwen3_5": gguf.MODEL_ARCH.QWEN35,
}
LAYER_PREFIX = "application/vnd.ollama.image."


def in_units(values, largest):
    """Each block's unit as fp16, and its values as whole numbers of that."""
    unit = (np.abs(values).max(axis=1, keepdims=True) / largest).astype(np.float16)
    return unit, np.rint(values / np.maximum(unit.astype(np.float32), 1e-12)).astype(np.int32)


def pack_with_minimums(weights, bits):
    """Q4_K or Q5_K. The gguf package reads K-quants, but does not write them."""
    groups = weights.reshape(-1, 8, 32)
    lowest = np.minimum(groups.min(axis=2), 0)
    unit, scales = in_units((groups.max(axis=2) - lowest) / (2**bits - 1), 63)
    minimum_unit, minimums = in_units(-lowest, 63)
    steps = np.maximum(unit.astype(np.float32) * scales, 1e-12)[..., None]
    raised = groups + (minimum_unit.astype(np.float32) * minimums)[..., None]
    codes = np.clip(np.rint(raised / steps), 0, 2**bits - 1).astype(np.int32)
    parts = [
        scales[:, :4] | (scales[:, 4:] >> 4 << 6),
        minimums[:, :4] | (minimums[:, 4:] >> 4 << 6),
        (scales[:, 4:] & 15) | ((minimums[:, 4:] & 15) << 4),
    ]
    if bits == 5:
        parts.append((codes >> 4 << np.arange(8)[:, None]).sum(axis=1))
    parts.append(((codes[:, ::2] & 15) | ((codes[:, 1::2] & 15) << 4)).reshape(-1, 128))
    units = [unit.view(np.uint8), minimum_unit.view(np.uint8)]
    return np.hstack([*units, *(part.astype(np.uint8) for part in parts)])


def pack_q6_k(weights):
    groups = weights.reshape(-1, 16, 16)
    extremes = np.take_along_axis(groups, np.abs(groups).argmax(axis=2)[..., None], 2)[..., 0]
    unit, scales = in_units(extremes / -32, 127)
    steps = (unit.astype(np.float32) * scales)[..., None]
    codes = np.clip(np.rint(groups / np.where(steps == 0, 1, steps)), -32, 31).astype(np.int32)
    codes = (codes + 32).reshape(-1, 2, 4, 32)
    nibbles = ((codes[:, :, :2] & 15) | ((codes[:, :, 2:] & 15) << 4)).reshape(-1, 128)
    pairs = (codes >> 4 << 2 * np.arange(4)[:, None]).sum(axis=2).reshape(-1, 64)
    parts = [part.astype(np.uint8) for part in (nibbles, pairs, scales)]
    return np.hstack([*parts, unit.view(np.uint8)])


def quantise(weights, kind):
    packers = {
        Type.Q4_K: lambda: pack_with_minimums(weights, 4),
        Type.Q5_K: lambda: pack_with_minimums(weights, 5),
        Type.Q6_K: lambda: pack_q6_k(weights),
    }
    if kind in packers:
        return packers[kind]().reshape(len(weights), -1)
    return gguf.quantize(weights, kind)


class Conversion:
    """What converters do to one checkpoint's tensors."""

    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.text = text = text_of(self.config)
        self.architecture = ARCHITECTURES[self.config["model_type"]]
        self.is_hybrid = self.architecture == gguf.MODEL_ARCH.QWEN35
        self.head_size = text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"]
        self.names = gguf.get_tensor_name_map(self.architecture, text["num_hidden_layers"])
        self.weights = {}
        for file in folder.glob("*.safetensors"):
            self.weights |= safetensors.torch.load_file(file)

    def stored_name(self, name):
        """None for a tensor of the vision tower or the draft layer."""
        name = name.replace("language_model.", "").replace("dt_bias", "dt_proj.bias")
        if name.startswith(("mtp.", "model.visual.")):
            return None
        return self.names.get_name(name, try_suffixes=(".weight", ".bias"))

    def stored_order(self, name, shape):
        """An axis, and the checkpoint's index at each of its stored places."""
        axis = 1 if "out_proj" in name else 0
        order = np.arange(shape[axis])
        if self.architecture == gguf.MODEL_ARCH.LLAMA and re.search(r"\.[qk]_proj", name):
            order = order.reshape(-1, 2, self.head_size // 2).swapaxes(1, 2).ravel()
        elif "linear_attn" in name and "norm" not in name:
            keys, values = self.text["linear_num_key_heads"], self.text["linear_num_value_heads"]
            has_keys = "qkv" in name or "conv1d" in name
            first = 2 * keys * self.text["linear_key_head_dim"] if has_keys else 0
            order[first:] = order[first:].reshape(keys, values // keys, -1).swapaxes(0, 1).ravel()
        return axis, order

    def has_one_added(self, name):
        return self.is_hybrid and name.endswith("norm.weight") and "linear_attn" not in name

    def convert(self, name):
        values = self.weights[name].float().numpy().squeeze()
        axis, order = self.stored_order(name, values.shape)
        values = np.take(values, order, axis)
        return -np.exp(values) if name.endswith("A_log") else values + self.has_one_added(name)

    def undo(self, name, values):
        axis, order = self.stored_order(name, values.shape)
        values = np.take(values, np.argsort(order), axis)
        values = np.log(-values) if name.endswith("A_log") else values - self.has_one_added(name)
        return torch.from_numpy(values).reshape(self.weights[name].shape).contiguous()


def model_metadata(conversion):
    text = conversion.text
    rope = text.get("rope_parameters") or text
    fields = {
        "block_count": text["num_hidden_layers"],
        "context_length": text["max_position_embeddings"],
        "embedding_length": text["hidden_size"],
        "feed_forward_length": text["intermediate_size"],
        "attention.head_count": text["num_attention_heads"],
        "attention.head_count_kv": text["num_key_value_heads"],
        "attention.key_length": conversion.head_size,
        "attention.layer_norm_rms_epsilon": text["rms_norm_eps"],
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if conversion.config["model_type"] == "mistral":
        fields["attention.sliding_window"] = text["sliding_window"]
    if (scaling := text.get("rope_scaling") or {}).get("type") == "yarn":
        fields["rope.scaling.type"] = "yarn"
        fields["rope.scaling.factor"] = scaling["factor"]
        fields["rope.scaling.original_context_length"] = scaling["original_max_position_embeddings"]
    if conversion.is_hybrid:
        fields |= {
            "rope.dimension_count": int(conversion.head_size * rope["partial_rotary_factor"]),
            "ssm.conv_kernel": text["linear_conv_kernel_dim"],
            "ssm.group_count": text["linear_num_key_heads"],
            "ssm.time_step_rank": text["linear_num_value_heads"],
            "ssm.state_size": text["linear_key_head_dim"],
            "ssm.inner_size": text["linear_num_value_heads"] * text["linear_value_head_dim"],
        }
    name = gguf.MODEL_ARCH_NAMES[conversion.architecture]
    return {"general.architecture": name} | {f"{name}.{key}": it for key, it in fields.items()}


def tokenizer_metadata(folder, rows):
    layout = json.loads((folder / "tokenizer.json").read_text())
    tokens, kinds = [f"[PAD{row}]" for row in range(rows)], [gguf.TokenType.UNUSED] * rows
    for spelling, token in layout["model"]["vocab"].items():
        tokens[token], kinds[token] = spelling, gguf.TokenType.NORMAL
    for added in layout["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = [it if isinstance(it, str) else " ".join(it) for it in layout["model"]["merges"]]
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    template = folder / "chat_template.jinja"
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [int(kind) for kind in kinds],
        "tokenizer.ggml.merges": merges,
        "tokenizer.ggml.eos_token_id": tokens.index(settings["eos_token"]),
        "tokenizer.chat_template": template.read_text() if template.exists() else None,
    }


def llama3_pair_factors(conversion):
    scaling, size = conversion.text["rope_scaling"], conversion.head_size
    radians = conversion.text["rope_theta"] ** (-np.arange(0, size, 2) / size)
    turns = scaling["original_max_position_embeddings"] * radians / (2 * np.pi)
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype(np.float32)


def writer_with(path, fields, **options):
    writer = gguf.GGUFWriter(path, fields.pop("general.architecture"), **options)
    for key, value in fields.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    return writer


def write_gguf(folder, path, types="F16", *, as_ollama=False, metadata=None, edit=None, **options):
    """`types` is one type's name, or maps patterns of stored names to such; the first match holds.

    `metadata` replaces keys, and removes those that it sets to None. `edit` may change the map of
    names to (array, type). `options` are the writer's.
    """
    conversion = Conversion(folder)
    patterns = {"": types} if isinstance(types, str) else types
    tensors = {}
    if (conversion.text.get("rope_scaling") or {}).get("rope_type") == "llama3":
        tensors["rope_freqs.weight"] = llama3_pair_factors(conversion), Type.F32
    for name in conversion.weights:
        if stored := conversion.stored_name(name):
            values = conversion.convert(name)
            kind = Type[next(it for key, it in patterns.items() if re.search(key, stored))]
            if values.ndim == 1 or "conv1d" in name:
                kind = Type.F32
            tensors[stored] = quantise(values, kind), kind
    fields = model_metadata(conversion) | tokenizer_metadata(folder, conversion.text["vocab_size"])
    if as_ollama and conversion.is_hybrid:
        tensors = {name.replace("ssm_dt.bias", "ssm_dt"): it for name, it in tensors.items()}
        for name in ("v.pos_embed.weight", "mtp.fc.weight"):
            tensors[name] = np.zeros((4, 32), np.float16), Type.F16
        heads = conversion.text["num_key_value_heads"]
        counts = [heads * (it == "full_attention") for it in conversion.text["layer_types"]]
        fields |= {"qwen35.attention.head_count_kv": counts, "qwen35.ssm.v_head_reordered": True}
    fields |= metadata or {}
    if edit:
        edit(tensors)
    writer = writer_with(path, fields, **options)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_dequantised(path, original, out):
    """A float32 copy of the folder `original`, with the weights that the gguf package reads."""
    conversion = Conversion(original)
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    weights = conversion.weights
    for name, before in weights.items():
        if stored_name := conversion.stored_name(name):
            tensor = stored.get(stored_name) or stored[stored_name.removesuffix(".bias")]
            values = gguf.dequantize(tensor.data, tensor.tensor_type).astype(np.float32)
            weights[name] = conversion.undo(name, values)
            # Or else this reading of the file could be wrong in the same way as the engine's.
            assert (weights[name] - before).norm() <= 0.2 * before.float().norm(), name
    out.mkdir()
    safetensors.torch.save_file(weights, out / "model.safetensors", {"format": "pt"})
    for section in (conversion.config, conversion.text):
        section.pop("torch_dtype", None)
        section["dtype"] = "float32"
    (out / "config.json").write_text(json.dumps(conversion.config))
    for file in original.glob("token*.json"):
        shutil.copyfile(file, out / file.name)
    return out


def add_to_store(store, name, **layers):
    """`name` is "HOST/NAMESPACE/MODEL/TAG", and each layer is bytes. Returns the blobs' paths."""
    blobs, listed = {}, {}
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    for kind, content in {"config": b"{}", **layers}.items():
        digest = hashlib.sha256(content).hexdigest()
        blobs[kind] = store / "blobs" / f"sha256-{digest}"
        blobs[kind].write_bytes(content)
        listed[kind] = {
            "mediaType": LAYER_PREFIX + kind,
            "digest": f"sha256:{digest}",
            "size": len(content),
        }
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True, exist_ok=True)
    config = listed.pop("config")
    manifest.write_text(json.dumps({"config": config, "layers": list(listed.values())}))
    return blobs
