"""Turn a 16-bit checkpoint into a quantised one, laid out as such checkpoints are published.

    python -m tools.pack_checkpoint out/qwen out/qwen-awq --format awq
    python -m tools.pack_checkpoint out/tiny out/gptq --format gptq --act-order --twin out/twin

The twin is the same model with its weights decoded again, which transformers can run as the
reference. These are for tests and benchmarks: weights are only rounded, with no calibration.
"""

import argparse
import dataclasses
import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import safetensors
import torch

from tools.pack_configs import Config, Exceptions, quantization_config
from tools.pack_formats import WHOLE, Scheme, pack_matrix

FP8 = Scheme("fp8", bits=8, is_fp8=True, group_size=WHOLE)
COMPRESSED_FP8 = dataclasses.replace(FP8, method="compressed-tensors")
FORMATS = {
    "awq": Scheme("awq", symmetric=False),
    "gptq": Scheme("gptq"),
    "gptq-v2": Scheme("gptq", gptq_version=2),
    "fp8-block": dataclasses.replace(FP8, group_size=128, group_rows=128),
    "fp8-channel": FP8,
    "fp8-tensor": dataclasses.replace(FP8, group_rows=WHOLE),
    "compressed-int": Scheme("compressed-tensors"),
    "compressed-fp8-block": dataclasses.replace(COMPRESSED_FP8, group_size=128, group_rows=128),
    "compressed-fp8-channel": COMPRESSED_FP8,
    "compressed-fp8-tensor": dataclasses.replace(COMPRESSED_FP8, group_rows=WHOLE),
}
# What published checkpoints leave in 16 bits, beside the embedding table and the head.
USUALLY_LEFT_OUT = ("visual", "mtp", "in_proj_a", "in_proj_b")
ROUTER = ".mlp.gate.weight"  # left so too, which their configs often do not say

INDEX_FILE = "model.safetensors.index.json"
STORED_DTYPES = {
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.int32: "I32",
    torch.int64: "I64",
}
HEADER_BYTES_PER_SOURCE = 1536  # for up to five tensors with long names


class ShardWriter:
    """Holds one tensor at a time: the header goes last, into room that was left for it."""

    def __init__(self, file: BinaryIO, source_count: int) -> None:
        self.file = file
        self.entries: Config = {}
        self.size_bytes = 0
        self.header_bytes = HEADER_BYTES_PER_SOURCE * (source_count + 1)
        file.seek(8 + self.header_bytes)

    def add(self, name: str, tensor: torch.Tensor) -> None:
        end = self.size_bytes + tensor.numel() * tensor.element_size()
        self.entries[name] = {
            "dtype": STORED_DTYPES[tensor.dtype],
            "shape": list(tensor.shape),
            "data_offsets": [self.size_bytes, end],
        }
        self.file.write(tensor.flatten().view(torch.uint8).cpu().numpy().data)
        self.size_bytes = end

    def finish(self) -> None:
        text = json.dumps({"__metadata__": {"format": "pt"}} | self.entries).encode()
        if len(text) > self.header_bytes:
            raise ValueError(f"the tensors' names are too long for the header of {self.file.name}")
        self.file.seek(0)
        self.file.write(self.header_bytes.to_bytes(8, "little") + text.ljust(self.header_bytes))


@dataclasses.dataclass(frozen=True)
class Packer:
    scheme: Scheme
    exceptions: Exceptions
    twin_dtype: torch.dtype
    packs_routers: bool

    def scheme_of(self, name: str, tensor: torch.Tensor) -> Scheme | None:
        if tensor.ndim != 2 or not name.endswith(".weight") or "embed_tokens" in name:
            return None
        if name.endswith(ROUTER) and not self.packs_routers:
            return None
        return next((it for part, it in self.exceptions.items() if part in name), self.scheme)

    def pack_shard(self, source: Path, folders: list[Path]) -> list[ShardWriter]:
        """Writes the shard of that name in the first folder, and its twin in the second."""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        with ExitStack() as stack:
            shard = stack.enter_context(safetensors.safe_open(source, "pt"))
            names = shard.keys()
            files = [stack.enter_context((folder / source.name).open("wb")) for folder in folders]
            packed, *twins = writers = [ShardWriter(file, len(names)) for file in files]
            for name in names:
                tensor = shard.get_tensor(name)
                if scheme := self.scheme_of(name, tensor):
                    parts, rounded = pack_matrix(name[: -len(".weight")], tensor.to(device), scheme)
                    for part in parts.items():
                        packed.add(*part)
                    for twin in twins:
                        twin.add(name, rounded.decoded().to(self.twin_dtype))
                    continue
                if self.is_in_float16 and tensor.dtype == torch.bfloat16:
                    tensor = tensor.to(device).half()
                for writer in writers:
                    writer.add(name, tensor)
            for writer in writers:
                writer.finish()
        return writers

    @property
    def is_in_float16(self) -> bool:
        return self.scheme.method in ("awq", "gptq")


def start_folder(source: Path, out: Path, edit: Callable[[Config], None]) -> None:
    if out.exists() and any(out.iterdir()):
        raise ValueError(f"{out} is not empty: choose another folder")
    out.mkdir(parents=True, exist_ok=True)
    for file in source.iterdir():
        if file.is_file() and ".safetensors" not in file.name:
            shutil.copyfile(file, out / file.name)
    config = json.loads((source / "config.json").read_text())
    edit(config)
    (out / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def set_dtype(config: Config, dtype: str) -> None:
    config["torch_dtype" if "torch_dtype" in config else "dtype"] = dtype
    if "text_config" in config:
        set_dtype(config["text_config"], dtype)


def write_index(folder: Path, shards: dict[str, ShardWriter]) -> None:
    index = {
        "metadata": {"total_size": sum(shard.size_bytes for shard in shards.values())},
        "weight_map": {name: file for file, shard in shards.items() for name in shard.entries},
    }
    (folder / INDEX_FILE).write_text(json.dumps(index, indent=2) + "\n")


def pack_checkpoint(
    source: str | Path,
    out: str | Path,
    scheme: Scheme | str,
    *,
    twin: str | Path | None = None,
    twin_dtype: str = "float32",
    exceptions: Exceptions | None = None,
    packs_head: bool = False,
    packs_routers: bool = False,
) -> Path:
    """Writes the checkpoint to the folder `out`, and returns that folder.

    `scheme` may be a name from FORMATS. `exceptions` maps a part of a module's name, such as
    "k_proj", to another scheme of the same method, or to None for 16 bits. Only float32 holds a
    twin's weights exactly.
    """
    source, out = Path(source), Path(out)
    usual = FORMATS[scheme] if isinstance(scheme, str) else scheme
    if usual.method == "awq" and (usual.bits != 4 or usual.act_order):
        raise ValueError("AWQ has 4 bits, and no act-order")
    if usual.is_fp8 and (usual.bits != 8 or usual.act_order or not usual.symmetric):
        raise ValueError("FP8 has 8 bits, no act-order and no zero points")
    shards = sorted(source.glob("*.safetensors"))
    if not shards or "quantization_config" in json.loads((source / "config.json").read_text()):
        raise ValueError(f"{source} holds no unquantised safetensors checkpoint")
    left_out = [*USUALLY_LEFT_OUT, *([] if packs_head else ["lm_head"])]
    packer = Packer(
        usual,
        {**dict.fromkeys(left_out), **(exceptions or {})},
        getattr(torch, twin_dtype),
        packs_routers,
    )

    def describe_packing(config: Config) -> None:
        config["quantization_config"] = quantization_config(usual, packer.exceptions)
        if packer.is_in_float16:
            set_dtype(config, "float16")

    folders = [out]
    start_folder(source, out, describe_packing)
    if twin is not None:
        folders.append(Path(twin))
        start_folder(source, Path(twin), lambda config: set_dtype(config, twin_dtype))
    with ThreadPoolExecutor(max_workers=8 if torch.cuda.is_available() else 1) as pool:
        written = list(pool.map(lambda shard: packer.pack_shard(shard, folders), shards))
    if (source / INDEX_FILE).exists():
        for folder, writers in zip(folders, zip(*written, strict=True), strict=True):
            write_index(folder, {s.name: writer for s, writer in zip(shards, writers, strict=True)})
    torch.cuda.empty_cache()
    return out


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", help="the folder of a 16-bit checkpoint")
    parser.add_argument("out", help="the folder to write")
    parser.add_argument("--format", choices=FORMATS, required=True)
    parser.add_argument("--bits", type=int, choices=(4, 8))
    parser.add_argument("--group-size", type=int, help="columns, or -1 for the whole row")
    parser.add_argument("--asymmetric", dest="symmetric", action="store_const", const=False)
    parser.add_argument("--act-order", action="store_const", const=True)
    parser.add_argument("--twin", metavar="FOLDER", help="also write the decoded weights there")
    parser.add_argument("--twin-dtype", choices=("float32", "float16"), default="float32")
    arguments = parser.parse_args()
    fields = {key: vars(arguments)[key] for key in ("bits", "group_size", "symmetric", "act_order")}
    changes = {key: value for key, value in fields.items() if value is not None}
    try:
        out = pack_checkpoint(
            arguments.source,
            arguments.out,
            dataclasses.replace(FORMATS[arguments.format], **changes),
            twin=arguments.twin,
            twin_dtype=arguments.twin_dtype,
        )
    except (ValueError, OSError) as error:
        parser.exit(1, f"error: {error}\n")
    size_bytes = sum(path.stat().st_size for path in out.glob("*.safetensors"))
    print(f"{out}: {size_bytes / 2**20:,.1f} MiB in {arguments.format}")


if __name__ == "__main__":
    main()
