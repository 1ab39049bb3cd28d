"""The inputs that each fuzz target starts from. Every one is valid."""

import base64
import gzip
import json
import struct
import tempfile
from pathlib import Path

import gguf
import numpy as np

from tests.chat.test_language import EXPRESSIONS, STATEMENTS
from tests.harness.gguf_files import writer_with
from tests.image.files import bmp, exif, noise, picture, png, saved
from tests.tokenizer.styles import byte_level, metaspace, replace, split, starting_with, step

TESTS = Path(__file__).resolve().parent.parent
TEXT = " ab a<s>É\u0301 ﬁ1 <b> 😀\r\n가"


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def safetensors_file():
    for dtype, size in [("BF16", 12), ("F16", 12), ("F32", 24), ("F8_E4M3", 6), ("F4", 3)]:
        header = {
            "__metadata__": {"format": "pt"},
            "a": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, size]},
            "b": {"dtype": "F32", "shape": [0, 7], "data_offsets": [size, size]},
        }
        # With room to spare, a longer number needs no new length.
        yield struct.pack("<Q", 224) + compact(header).ljust(224) + bytes(size)


def written_gguf(architecture, fields, vocabulary, tensors):
    sizes = {"block_count": 1, "context_length": 8, "embedding_length": 32}
    sizes |= {"feed_forward_length": 32, "attention.head_count": 8, "attention.head_count_kv": 1}
    metadata = {"general.architecture": architecture, "general.sampling.temp": 0.5}
    metadata |= {f"{architecture}.{key}": it for key, it in (sizes | fields).items()}
    metadata |= {f"tokenizer.ggml.{key}": it for key, it in vocabulary.items()}
    with tempfile.NamedTemporaryFile() as file:
        writer = writer_with(file.name, metadata)
        for name, (type_name, *shape) in ({"token_embd.weight": ("F16", 6, 2)} | tensors).items():
            kind = gguf.GGMLQuantizationType[type_name]
            stored = np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
            if type_name == "F32":
                stored = np.full(shape, -1 if name.endswith("ssm_a") else 1, np.float32)
            writer.add_tensor(name, stored, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return file.read()


def gguf_file():
    common = {"token_type": [1, 1, 1, 3, 2, 4], "bos_token_id": 3, "eos_token_id": 3}
    common["tokens"] = ["a", "b", "ab", "<|im_end|>", "<unk>", "<|im_start|>"]
    merged = common | {"model": "gpt2", "pre": "smollm", "merges": ["a b"]}
    scored = common | {"model": "llama", "scores": [0.0, 0.0, -1.0, 0.0, 0.0, 0.0]}
    yarn = {"rope.scaling.type": "yarn", "rope.scaling.factor": 2.0, "rope.dimension_count": 4}
    llama = {"blk.0.attn_q.weight": ("Q4_0", 4, 32), "rope_freqs.weight": ("F32", 2)}
    yield written_gguf("llama", yarn | {"attention.key_length": 4}, scored, llama)
    for kind in ["Q8_0", "Q4_K", "Q5_K", "Q6_K"]:
        yield written_gguf("qwen3", {}, merged, {"blk.0.ffn_up.weight": (kind, 1, 256)})
    delta_net = {"ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 8}
    delta_net |= {"ssm.state_size": 1, "ssm.conv_kernel": 2, "nextn_predict_layers": 0}
    hybrid = {
        "blk.0.attn_qkv.weight": ("BF16", 12, 1),
        "blk.0.ssm_out.weight": ("F16", 2, 8),
        "blk.0.ssm_a": ("F32", 4),
        "blk.0.attn_norm.weight": ("F32", 2),
    }
    yield written_gguf("qwen35", delta_net, merged, hybrid)


def tokenizer_file():
    spellings = ["a", "b", "ab", "▁", "▁a", "Ġ", "<0xC3>", "<0x89>", "?"]
    model = {"vocab": {it: index for index, it in enumerate(spellings)}, "merges": ["a b", "▁ a"]}
    added = [
        {"id": 9, "content": "<s>", "special": True, "lstrip": True, "normalized": False},
        {"id": 10, "content": "<b>", "single_word": True, "rstrip": True, "normalized": True},
    ]
    strip = step("Strip", content=" ", start=1, stop=0)
    decoders = [replace("▁", " "), step("ByteFallback"), step("Fuse"), strip]
    normalizers = [step("NFKC"), step("Lowercase"), step("Prepend", prepend="▁"), replace(" ", "▁")]
    words = split({"Regex": r"(?i:'s)|[^\r\p{L}]?\p{L}+|\p{N}{1,3}|\s+(?!\S)|\w"})
    splitters = [step("Digits", individual_digits=True), split({"String": " "}, "MergedWithNext")]
    variants = [
        {"pre_tokenizer": byte_level(True, True), "decoder": byte_level()},
        {"pre_tokenizer": metaspace("first", True), "decoder": metaspace("always", True)},
        {"pre_tokenizer": words, "post_processor": starting_with("<s>", 9)},
        {"pre_tokenizer": step("Sequence", pretokenizers=splitters)},
        {"normalizer": step("Strip", strip_left=True, strip_right=True)},
        {"normalizer": step("Replace", pattern={"Regex": " *"}, content="b")},
        {"model": model | {"merges": [["a", "b"]], "ignore_merges": True}},
        {
            "normalizer": step("Sequence", normalizers=normalizers),
            "decoder": step("Sequence", decoders=decoders),
            "model": model | {"byte_fallback": True, "unk_token": "?", "fuse_unk": True},
        },
    ]
    for sections in variants:
        yield compact({"added_tokens": added, "model": model} | sections) + b"\0" + TEXT.encode()


def tokenizer_text():
    return [bytes([choice]) + TEXT.encode() for choice in range(4)]


def jinja_template():
    templates = [path.read_text() for path in sorted(TESTS.glob("*/templates/*.jinja"))]
    return [
        it.encode()
        for it in [*(f"{{{{ [{it}] }}}}" for it in EXPRESSIONS), *STATEMENTS, *templates]
    ]


def data_url():
    yield b"image/png;base64," + base64.encodebytes(bytes(range(100)))
    yield b";charset=x;BASE64 ,-_8%2B%2Fw%3D%3D"


def image_file():
    size = (9, 7)
    for mode in ["1", "P", "RGB", "RGBA"]:
        yield saved(picture(size, mode), "BMP")
    yield bmp((4, 2), 8, b"\2\1\0\2\1\0\0\0\0\3\1\2\3\0\1\1\0\1", compression=1, colours=4)
    yield bmp((4, 1), 4, b"\4\x12\0\1", compression=2, colours=4)
    yield bmp((2, -2), 16, bytes(8), compression=3, header_bytes=56, masks=(31, 992, 31744))
    yield saved(picture(size, "P"), "GIF", transparency=1)
    yield saved(picture((16, 16), "1"), "GIF", interlace=True)
    yield png(noise(7, 9, 1, below=4), 0, 2, interlaced=True)
    yield saved(picture(size, "RGBA"), "PNG", exif=exif(6))
    yield saved(picture(size), "JPEG", exif=exif(5, ">"), restart_marker_blocks=1)
    yield saved(picture(size, "CMYK"), "JPEG", progressive=True)
    for lossless in [False, True]:
        yield saved(picture(size, "RGBA"), "WEBP", lossless=lossless, exif=exif(8))
    yield saved(picture(size), "WEBP", save_all=True, append_images=[picture(size, seed=1)])


def kserve_body():
    for datatype, data in [("UINT8", [[1], [255]]), ("FP16", [0.5, -2e3]), ("BOOL", [True, False])]:
        tensor = {"name": "x", "datatype": datatype, "shape": [2, 1], "data": data}
        yield b"i" + compact({"id": "1", "inputs": [tensor], "parameters": {"timeout": 5}})
    yield b"z" + gzip.compress(compact({"inputs": [tensor]}), mtime=0)
    for datatype in ["INT64", "FP64"]:
        raw = {"name": "y", "datatype": datatype, "shape": [1, 1]}
        raw["parameters"] = {"binary_data_size": 8}
        output = {"name": "z", "parameters": {"binary_data": True, "classification": 0}}
        yield b"i" + compact({"inputs": [raw, tensor], "outputs": [output]}) + b"\0" + bytes(8)
    yield b"x" + compact({"ready": True})
    yield b"l" + compact({"parameters": {"config": "{}"}})
    yield b"u" + compact({"parameters": {"unload_dependents": False}})


def model_reply():
    arguments = r"""{"text": "é\u00e9\ud83d\ude00\n", "list": [-1.5e30, {"a": null}, true]}"""
    pair = "<arg_key>list</arg_key><arg_value>[{'a': None}]</arg_value>"
    # In the order of ToolFormat.
    replies = [
        "plain",
        f'a<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>',
        "<tool_call>\n<function=f>\n<parameter=text>\né\n</parameter>\n<parameter=note>\n1\n"
        "</parameter>\n<parameter=unit> C </parameter></function>\n</tool_call>",
        f'<|python_tag|>{{"parameters": {arguments}, "name": "f"}}; {{"name": "f"}}',
        f"<tool_call>f\n{pair}\n</tool_call>",
        f"<tool_call>f{pair}</tool_call>",
    ]
    for tool_format, reply in enumerate(replies):
        yield bytes([6 + tool_format]) + f"<think>\nso\n</think>\n\n{reply}".encode()
        yield bytes([132 + tool_format]) + (reply * 2).encode()


SEEDS = {
    make.__name__: make
    for make in [
        safetensors_file,
        gguf_file,
        tokenizer_file,
        tokenizer_text,
        jinja_template,
        data_url,
        image_file,
        kserve_body,
        model_reply,
    ]
}


def write_inputs(inputs, folder):
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, content in enumerate(inputs):
        paths.append(folder / f"seed-{index}")
        paths[-1].write_bytes(content)
    return paths
