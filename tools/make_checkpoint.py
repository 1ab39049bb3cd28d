#!/usr/bin/env python3
"""Make a Hugging Face checkpoint with random weights, for tests and benchmarks.

    make_checkpoint.py Qwen2.5-7B-Instruct out/qwen              # published shape
    make_checkpoint.py Qwen3-8B out/short --layers 4             # published widths
    make_checkpoint.py Mistral-7B-v0.1 out/tiny --tiny --set sliding_window=24

A freshly initialised model is a poor test: with zero biases, unit norm scales and nearly uniform
attention, a wrong engine gives nearly the right answer. These weights are spread so that such a
fault moves log-probabilities much further than bf16 rounding does.
"""

import argparse
import copy
import functools
import json
import math
import os
import re
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import tokenizers
import torch
import transformers

Config = dict[str, Any]

CONFIGS = Path(__file__).resolve().parent / "configs"
MARKER_FILE = "RANDOM_WEIGHTS.txt"
STORED_DTYPES = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}
CHOICE_BIAS = "e_score_correction_bias"
FLOAT_TENSORS = ("linear_attn.A_log", "linear_attn.norm.weight", CHOICE_BIAS)  # whatever the dtype
EXPERT_COUNT_KEYS = ("num_experts", "num_local_experts", "n_routed_experts")
STAGING_BYTES = 16 * 2**20

# Published embedding tables are padded, so an engine must cope with ids that have no token.
SPARE_ROWS = 64
LEARNED_TOKENS = 2000
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
# Qwen2's, which transformers uses for that family whatever tokenizer.json says.
WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# For `content`. Like SmolVLM's, it shows nothing of a plain string.
PARTS_TEMPLATE = (
    "{% for part in message.content %}"
    "{% if part.type == 'image' %}IMAGE{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
    "{% endfor %}"
)
TOWER_PREFIXES = ("visual.", "model.visual.", "model.vision_model.", "model.connector.")


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    dtype: str

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * int(getattr(torch, self.dtype).itemsize)


def text_of(config: Config) -> Config:
    """The section that describes the language model."""
    text: Config = config.get("text_config", config)
    return text


def is_hybrid(config: Config) -> bool:
    return "linear_num_value_heads" in text_of(config)


def vision_of(config: Config) -> Config:
    """A vision family's tokens, its processor and its tiny sizes. Empty for a text model."""
    if "vision_config" not in config:
        return {}
    path = CONFIGS / "vision" / f"{config['model_type']}.json"
    if not path.is_file():
        raise ValueError(f"no vision tower can be made for the model_type {config['model_type']}")
    family: Config = json.loads(path.read_text())
    return family


def read_config(model: str | Path) -> Config:
    for path in (CONFIGS / f"{model}.json", Path(model) / "config.json", Path(model)):
        if path.is_file():
            config: Config = json.loads(path.read_text())
            break
    else:
        names = ", ".join(sorted(path.stem for path in CONFIGS.glob("*.json")))
        raise ValueError(f"{model} is neither a config file nor one of: {names}")
    if "quantization_config" in config | text_of(config):
        raise ValueError(f"{path} has quantization_config, but only 16-bit models can be made")
    vision_of(config)
    return config


def reshape(published: Config, tiny: bool, layers: int | None, overrides: Config) -> Config:
    whole = copy.deepcopy(published)
    config = text_of(whole)
    if tiny:
        # Heads keep their width, so the kernels and rotary frequencies are the real model's.
        head_width = (
            config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        )
        heads = 4 if "head_dim" in config | overrides else overrides.get("num_attention_heads", 4)
        config.update(
            hidden_size=heads * head_width,
            intermediate_size=768,
            num_attention_heads=heads,
            num_key_value_heads=2,
            vocab_size=2304,
        )
        if is_hybrid(config):
            key_heads = 4 * config["linear_num_key_heads"] // config["linear_num_value_heads"]
            config.update(hidden_size=512, linear_num_key_heads=key_heads, linear_num_value_heads=4)
        for key in config.keys() & EXPERT_COUNT_KEYS:
            config.update({key: 8}, num_experts_per_tok=4, moe_intermediate_size=256)
        whole.get("vision_config", {}).update(vision_of(whole).get("tiny", {}))
    if layers is None and tiny:
        layers = 4
    if layers is not None:
        if layers < 1:
            raise ValueError(f"a model needs at least one layer, not {layers}")
        config["num_hidden_layers"] = layers
        if "max_window_layers" in config:
            config["max_window_layers"] = layers
        if "layer_types" in config:
            config["layer_types"] = config["layer_types"][:layers]
    config.update(overrides)
    if "out_hidden_size" in whole.get("vision_config", {}):
        whole["vision_config"]["out_hidden_size"] = config["hidden_size"]
    return whole


@functools.cache
def learn_bpe(token_count: int) -> str:
    """A byte-level BPE as JSON, learned from the English help texts that ship with Python."""
    pre = tokenizers.pre_tokenizers
    words = tokenizers.Regex(WORD_PATTERN)
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.normalizer = tokenizers.normalizers.NFC()
    bpe.pre_tokenizer = pre.Sequence(
        [pre.Split(words, "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    bpe.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=token_count, initial_alphabet=pre.ByteLevel.alphabet(), show_progress=False
    )
    bpe.train_from_iterator(topics.values(), trainer)
    return str(bpe.to_str())


def chat_template(vision: Config) -> str:
    if not vision:
        return CHAT_TEMPLATE
    plain = "{{ message.content }}"
    parts = PARTS_TEMPLATE.replace("IMAGE", vision["image"])
    if "video_token_id" in vision["tokens"]:  # Qwen's takes both
        parts = f"{{% if message.content is string %}}{plain}{{% else %}}{parts}{{% endif %}}"
    return CHAT_TEMPLATE.replace(plain, parts)


def write_tokenizer(out: Path, vocab_size: int, vision: Config) -> Config:
    """Writes the tokenizer's files and returns the config fields that name its tokens."""
    image_tokens = vision.get("tokens", {})
    special_tokens = [*SPECIAL_TOKENS, *vision.get("marks", []), *image_tokens.values()]
    first_special = vocab_size - SPARE_ROWS - len(special_tokens)
    if first_special < 256:
        least = vocab_size - first_special + 256
        raise ValueError(f"vocab_size must be at least {least}, not {vocab_size}")
    layout = json.loads(learn_bpe(min(LEARNED_TOKENS, first_special)))
    vocabulary = layout["model"]["vocab"]
    # No merge leads to these, but they let every id that the model samples decode to a word.
    for token_id in range(len(vocabulary), first_special):
        vocabulary[f"Ġw{token_id}"] = token_id
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(layout))
    tokenizer.add_special_tokens(special_tokens)
    tokenizer.save(str(out / "tokenizer.json"), pretty=False)

    end_of_text, _, end_of_turn = SPECIAL_TOKENS
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": end_of_turn,
        "pad_token": end_of_text,
    }
    write_json(out / "tokenizer_config.json", settings)
    (out / "chat_template.jinja").write_text(chat_template(vision))
    named = {"bos_token_id": end_of_text, "eos_token_id": end_of_turn, **image_tokens}
    return {field: tokenizer.token_to_id(token) for field, token in named.items()}


def list_weights(out: Path, dtype: str) -> list[Weight]:
    """What is published for the config in `out`. A tied head is not listed."""
    with torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(out)
        if hasattr(config, "vision_config"):
            model = transformers.AutoModelForImageTextToText.from_config(config)
        else:
            model = transformers.AutoModelForCausalLM.from_config(config)
    biases = [(name, bias) for name, bias in model.named_buffers() if name.endswith(CHOICE_BIAS)]
    fused = [
        Weight(name, tuple(tensor.shape), "float32" if name.endswith(FLOAT_TENSORS) else dtype)
        for name, tensor in [*model.named_parameters(), *biases]
    ]
    weights = [part for weight in fused for part in split_experts(weight)]
    if config.model_type == "qwen2_5_vl":  # published with older names
        older = re.compile(r"^model\.(?=visual\.)|(?<=^model\.)language_model\.")
        weights = [replace(weight, name=older.sub("", weight.name)) for weight in weights]
    if getattr(config.get_text_config(), "mtp_num_hidden_layers", 0):
        weights += list_draft_layer(weights, config.get_text_config().hidden_size, dtype)
    return weights


def split_experts(weight: Weight) -> list[Weight]:
    """transformers holds a layer's experts in two tensors, but they are published one by one."""
    prefix, _, kind = weight.name.rpartition(".")
    if not prefix.endswith(".experts"):
        return [weight]
    count, rows, columns = weight.shape
    modules = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    return [
        Weight(f"{prefix}.{expert}.{module}.weight", (rows // len(modules), columns), weight.dtype)
        for expert in range(count)
        for module in modules
    ]


def list_draft_layer(weights: list[Weight], width: int, dtype: str) -> list[Weight]:
    """Qwen3.5 is published with one more layer of attention, which transformers skips."""
    norms = ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
    draft = [Weight(f"mtp.{norm}.weight", (width,), dtype) for norm in norms]
    draft.append(Weight("mtp.fc.weight", (width, 2 * width), dtype))
    for weight in weights:
        if ".layers.3." in weight.name:
            name = "mtp.layers.0." + weight.name.partition(".layers.3.")[2]
            draft.append(replace(weight, name=name))
    return draft


def tower_deviation(weight: Weight, vision: Config) -> float:
    module = weight.name.split(".")[-2]
    if module in ("pos_embed", "position_embedding"):
        return 0.5
    gain = 1.4 if module in ("qkv", "q_proj", "k_proj") else 1.0
    ends_block = module in ("proj", "out_proj", "down_proj", "fc2", "linear_fc2")
    if ends_block and re.search(r"\.(blocks|layers)\.", weight.name):
        gain = 1.5 / math.sqrt(vision.get("depth") or vision["num_hidden_layers"])
    return gain / math.sqrt(math.prod(weight.shape[1:]))


def mean_and_deviation(weight: Weight, config: Config) -> tuple[float, float]:
    module, kind = weight.name.split(".")[-2:]
    if kind == "bias":
        return 0.0, 0.2
    if kind == CHOICE_BIAS:
        return 0.0, 0.1  # it changes many choices, and leaves every expert some
    if weight.name.startswith(TOWER_PREFIXES):
        is_norm = len(weight.shape) == 1
        return (1.0, 0.2) if is_norm else (0.0, tower_deviation(weight, config["vision_config"]))
    if kind in ("A_log", "dt_bias"):
        return -1.5, 0.9  # decays slow enough for the recurrent state to matter
    if weight.name.endswith("linear_attn.norm.weight"):
        return 1.0, 0.2
    offset = 1.0 if is_hybrid(config) else 0.0  # the other norms of Qwen3.5 add it to their weights
    if module == "norm":
        return -offset, 1.0  # with scales of one sign, a tied head would only echo its input
    if module == "q_norm":
        return 1.7 - offset, 0.2  # the norm cancels q_proj's gain, so the gain goes here
    if len(weight.shape) == 1:
        return 1.0 - offset, 0.2
    # Rounding errors must not grow with depth.
    into_residual = 0.5 / math.sqrt(text_of(config)["num_hidden_layers"])
    gains = {
        "embed_tokens": 3.0,  # a few likely tokens, as in a trained model
        "lm_head": 3.0,
        "q_proj": 1.4,  # attention that favours a few positions
        "k_proj": 1.4,
        # A hybrid's attention layers are few and gated, yet must count.
        "o_proj": into_residual * (6 if is_hybrid(config) else 1),
        "out_proj": into_residual,
        "down_proj": into_residual,
        # Rounding swaps the last chosen expert, so a softmax should give that one little weight.
        "gate": 1.0 if "n_routed_experts" in text_of(config) else 2.0,
    }
    return 0.0, gains.get(module, 1.0) / math.sqrt(math.prod(weight.shape[1:]))


def draw(weight: Weight, config: Config, seed: int) -> torch.Tensor:
    """Seeded by name, so the values depend on neither the sharding nor the stored type."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {weight.name}".encode()))
    values = torch.empty(weight.shape, dtype=torch.float32, device=device)
    values.normal_(*mean_and_deviation(weight, config), generator=generator)
    # So that a reference which loads these in bf16 loses nothing.
    return values.bfloat16() if weight.name.endswith(FLOAT_TENSORS) else values


def split_into_shards(weights: list[Weight], max_shard_bytes: int) -> dict[str, list[Weight]]:
    shards: list[list[Weight]] = []
    room_bytes = 0
    for weight in weights:
        if weight.size_bytes > room_bytes:
            shards.append([])
            room_bytes = max_shard_bytes
        shards[-1].append(weight)
        room_bytes -= weight.size_bytes
    if len(shards) == 1:
        return {"model.safetensors": weights}
    return {
        f"model-{number:05}-of-{len(shards):05}.safetensors": shard
        for number, shard in enumerate(shards, start=1)
    }


def write_shard(path: Path, weights: list[Weight], config: Config, seed: int) -> None:
    """Holds one tensor at a time, where the safetensors package would hold the whole shard."""
    header: Config = {"__metadata__": {"format": "pt"}}
    offset = 0
    for weight in weights:
        header[weight.name] = {
            "dtype": STORED_DTYPES[weight.dtype],
            "shape": weight.shape,
            "data_offsets": [offset, offset + weight.size_bytes],
        }
        offset += weight.size_bytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    # Pinned, and used again: fresh pages would take longer than all the rest.
    staging = torch.empty(STAGING_BYTES, dtype=torch.uint8, pin_memory=torch.cuda.is_available())
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for weight in weights:
            values = draw(weight, config, seed).to(getattr(torch, weight.dtype))
            for piece in values.flatten().view(torch.uint8).split(STAGING_BYTES):
                file.write(staging[: len(piece)].copy_(piece).numpy().data)


def write_weights(out: Path, dtype: str, max_shard_bytes: int, config: Config, seed: int) -> None:
    weights = list_weights(out, dtype)
    shards = split_into_shards(weights, max_shard_bytes)
    with ThreadPoolExecutor(max_workers=len(os.sched_getaffinity(0))) as pool:
        jobs = [
            pool.submit(write_shard, out / name, shard, config, seed)
            for name, shard in shards.items()
        ]
    for job in jobs:
        job.result()
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": sum(weight.size_bytes for weight in weights)},
            "weight_map": {weight.name: name for name in shards for weight in shards[name]},
        }
        write_json(out / "model.safetensors.index.json", index)


def write_json(path: Path, value: Config) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def parse_size(size: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMG])(I?))?B?", str(size).upper())
    if not match:
        raise ValueError(f"'{size}' is not a size: write it like 500KB, 4GB or 2GiB")
    number, prefix, binary = match.groups()
    power = "KMG".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def prepare_folder(out: Path) -> None:
    """Clears the weights of an earlier run, and refuses to touch any other model."""
    old_files = [
        *out.glob("model*.safetensors*"),
        *out.glob("config.json"),
        *out.glob("generation_config.json"),
        *out.glob("preprocessor_config.json"),
    ]
    if old_files and not (out / MARKER_FILE).exists():
        raise ValueError(f"{out} holds a model that this tool did not make: choose another folder")
    for path in old_files:
        path.unlink()
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER_FILE).write_text("These weights are random. make_checkpoint.py drew them.\n")


def make_checkpoint(
    model: str | Path,
    out: str | Path,
    *,
    tiny: bool = False,
    layers: int | None = None,
    dtype: str = "bfloat16",
    max_shard_size: int | str = "4GB",
    overrides: Config | None = None,
    seed: int = 0,
) -> Path:
    """Writes a checkpoint to the folder `out`, and returns that folder.

    `model` is the name of a file in tools/configs, a config file, or a folder with config.json.
    `overrides` replace the language model's fields after `tiny` and `layers` have had their effect.
    A tiny model with no head_dim field widens to keep its head width when they set
    num_attention_heads.
    A seed gives different weights on a GPU than on the CPU.
    """
    if dtype not in STORED_DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(STORED_DTYPES)}, not {dtype}")
    out, overrides, max_shard_bytes = Path(out), overrides or {}, parse_size(max_shard_size)
    config = reshape(read_config(model), tiny, layers, overrides)
    prepare_folder(out)

    text = text_of(config)
    vision = vision_of(config)
    token_ids = write_tokenizer(out, text["vocab_size"], vision)
    if vision:
        image_ids = {field: token_ids.pop(field) for field in vision["tokens"]}
        text |= {
            field: image_ids[field] for field in image_ids.keys() & text
        }  # GLM's has them twice
        config |= image_ids
        config.pop("vision_token_id", None)
        processor = vision["processor"] | (vision["tiny_processor"] if tiny else {})
        write_json(out / "preprocessor_config.json", processor)
    text.pop("pad_token_id", None)
    for section in (config, text):
        section["dtype" if "dtype" in text else "torch_dtype"] = dtype
    # Without a version, transformers warns of a tokenizer fault of older releases.
    config["transformers_version"] = transformers.__version__
    if is_hybrid(config):
        # As published: only the tokenizer names the token that ends a turn.
        text |= {"eos_token_id": token_ids["bos_token_id"]} | overrides
    else:
        text |= token_ids | overrides
        write_json(out / "generation_config.json", {key: text[key] for key in token_ids})
    write_json(out / "config.json", config)
    write_weights(out, dtype, max_shard_bytes, config, seed)
    return out


def parse_override(text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        example = "head_dim=64 or 'hidden_act=\"silu\"'"
        raise argparse.ArgumentTypeError(f"'{text}' is not KEY=JSON, like {example}") from None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a name from tools/configs, a config file or its folder")
    parser.add_argument("out", help="the folder to write")
    parser.add_argument("--tiny", action="store_true", help="four narrow layers, a few MB in all")
    parser.add_argument("--layers", type=int, help="the number of layers")
    parser.add_argument("--dtype", choices=STORED_DTYPES, default="bfloat16")
    parser.add_argument("--max-shard-size", default="4GB", metavar="SIZE")
    parser.add_argument(
        "--set",
        dest="overrides",
        type=parse_override,
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=JSON",
        help="config fields to replace, after --tiny and --layers",
    )
    parser.add_argument("--seed", type=int, default=0)
    arguments = vars(parser.parse_args())
    arguments["overrides"] = dict(arguments["overrides"])
    try:
        out = make_checkpoint(**arguments)
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    size_bytes = sum(path.stat().st_size for path in out.glob("model*.safetensors"))
    print(f"{out}: {size_bytes / 2**20:,.1f} MiB of random weights")


if __name__ == "__main__":
    main()
