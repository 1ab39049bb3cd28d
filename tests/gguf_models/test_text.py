"""A file's tokenizer against the one that it was made from, and the built-in templates."""

import json

import pytest
from gguf import TokenType
from tokenizers import Tokenizer

from tests.gguf_models.test_ollama_store import rendered
from tests.harness.gguf_files import tokenizer_metadata
from tests.harness.server import serve
from tests.tokenizer.samples import random_texts
from tests.tokenizer.styles import add_token, metaspace, trained

ROWS = 2304
SPLITTERS = {"qwen2": "qwen2", "qwen3.5": "qwen35", "llama3": "llama-bpe", "tekken": "tekken"}
CHAT = [
    {"role": "system", "content": "S"},
    {"role": "user", "content": "U"},
    {"role": "assistant", "content": "A"},
    {"role": "user", "content": "V"},
]
CHAT_ML = (
    "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n"
    "<|im_start|>assistant\nA<|im_end|>\n<|im_start|>user\nV<|im_end|>\n<|im_start|>assistant\n"
)
LLAMA3_MARKS = ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
TOOL_CHAT = [
    {"role": "user", "content": "U"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "R"},
]
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def metadata_of(document, style, folder):
    """As converters write a tokenizer of that style."""
    start, end = ("<|start|>", "<|end|>") if style in SPLITTERS else ("<s>", "</s>")
    (folder / "tokenizer.json").write_text(json.dumps(document))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": end}))
    fields = tokenizer_metadata(folder, ROWS)
    tokens = fields["tokenizer.ggml.tokens"]
    fields["tokenizer.ggml.bos_token_id"] = tokens.index(start)
    fields["tokenizer.ggml.pre"] = SPLITTERS.get(style, "default")
    if style in SPLITTERS:
        return fields
    ranks = {}
    for rank, pair in enumerate(fields["tokenizer.ggml.merges"]):
        ranks.setdefault(pair.replace(" ", ""), rank)
    kinds = fields["tokenizer.ggml.token_type"]
    kinds[0], kinds[3:259] = int(TokenType.UNKNOWN), [int(TokenType.BYTE)] * 256
    return fields | {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.merges": None,
        "tokenizer.ggml.scores": [-float(ranks.get(token, len(tokens))) for token in tokens],
    }


def with_every_cut(document):
    """The merges that transformers derives from a SentencePiece model."""
    model = document["model"]
    pieces = dict.fromkeys("".join(pair) for pair in model["merges"])
    model["merges"] = [
        [piece[:cut], piece[cut:]]
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in model["vocab"] and piece[cut:] in model["vocab"]
    ]
    return document


@pytest.mark.parametrize("style", [*SPLITTERS, "mistral"])
def test_tokens_are_the_originals(bin_dir, gguf_file, tmp_path, style):
    document = trained(style)
    texts = random_texts(1, 100, ["<|end|>", "<think>"])
    if style == "mistral":
        document = with_every_cut(document) | {"pre_tokenizer": metaspace("always", False)}
    original = Tokenizer.from_str(json.dumps(document))
    path = gguf_file(metadata=metadata_of(document, style, tmp_path))
    with serve(bin_dir, path, "--device", "cpu") as server:
        for text in texts:
            tokens = server.request("/tokenize", {"prompt": text})["tokens"]
            assert tokens == original.encode(text).ids, text
            decoded = server.request("/detokenize", {"tokens": tokens})["prompt"]
            assert decoded == original.decode(tokens, skip_special_tokens=False)


def test_another_tokenizer_stands_in_for_an_unknown_one(bin_dir, small_llama, gguf_file):
    path = gguf_file(metadata={"tokenizer.ggml.model": "none", "tokenizer.ggml.tokens": None})
    with serve(bin_dir, path, "--device", "cpu", "--tokenizer", small_llama) as server:
        assert rendered(server, CHAT) == CHAT_ML


@pytest.mark.parametrize(
    ("name", "opening", "call"),
    [
        ("Qwen2.5-7B-Instruct", "", '{"name": "add", "arguments": {"a": 1}}'),
        ("Qwen3-0.6B", "", '{"name": "add", "arguments": {"a": 1}}'),
        ("Qwen3.5-9B", "<think>\n", "<function=add>\n<parameter=a>\n1\n</parameter>\n</function>"),
    ],
    ids=["qwen2", "qwen3", "qwen3.5"],
)
def test_qwens_templates(bin_dir, tiny_checkpoint, gguf_file, name, opening, call):
    folder = tiny_checkpoint(name, **({} if opening else {"layers": 1}))
    path = gguf_file(folder=folder, metadata={"tokenizer.chat_template": None})
    with serve(bin_dir, path, "--device", "cpu") as server:
        assert f"the built-in one for {name.split('-')[0].replace('2.5', '2')} is" in server.log
        assert rendered(server, CHAT) == CHAT_ML + opening
        plain = rendered(server, CHAT, chat_template_kwargs={"enable_thinking": False})
        assert plain == CHAT_ML + ("<think>\n\n</think>\n\n" if "Qwen3" in name else "")
        text = rendered(server, TOOL_CHAT, tools=TOOLS)
        assert f"<tools>\n{json.dumps(TOOLS[0])}\n</tools>" in text
        assert f"assistant\n<tool_call>\n{call}\n</tool_call><|im_end|>\n" in text
        assert "<|im_start|>user\n<tool_response>\nR\n</tool_response><|im_end|>\n" in text
        assert ("qwen3_coder" if opening else "hermes") in server.log


def llama3_turn(role, text="", end="<|eot_id|>"):
    return f"<|start_header_id|>{role}<|end_header_id|>\n\n{text}{end}"


@pytest.mark.parametrize(
    ("style", "marks", "positions", "expected"),
    [
        ("qwen2", ["<|im_start|>", "<|im_end|>"], 8192, CHAT_ML),
        (
            "llama3",
            LLAMA3_MARKS,
            8192,
            "<|start|>"
            + "".join(llama3_turn(it["role"], it["content"]) for it in CHAT)
            + llama3_turn("assistant", end=""),
        ),
        ("tekken", ["[INST]"], 8192, "<|start|>[INST]S\n\nU[/INST]A<|end|>[INST]V[/INST]"),
        ("mistral", ["[INST]", "[/INST]"], 8192, "<s>[INST] S\n\nU[/INST] A</s>[INST] V[/INST]"),
        ("mistral", [], 8192, "<s> [INST] S\n\nU [/INST] A</s> [INST] V [/INST]"),
        (
            "mistral",
            [],
            4096,
            "<s> [INST] <<SYS>>\nS\n<</SYS>>\n\nU [/INST] A </s><s> [INST] V [/INST]",
        ),
    ],
    ids=["chatml", "llama3", "nemo", "mistral-v3", "mistral-v1", "llama2"],
)
def test_llamas_templates(bin_dir, gguf_file, tmp_path, style, marks, positions, expected):
    document = trained(style)
    for mark in marks:
        add_token(document, mark, special=True)
    metadata = metadata_of(document, style, tmp_path) | {"llama.context_length": positions}
    with serve(bin_dir, gguf_file(metadata=metadata), "--device", "cpu") as server:
        assert rendered(server, CHAT) == expected
        if style == "llama3":
            text = rendered(server, TOOL_CHAT, tools=TOOLS)
            call = llama3_turn("assistant", '{"name": "add", "parameters": {"a": 1}}')
            assert call + llama3_turn("ipython", "R") in text
            assert "llama3_json" in server.log
            assert "Replies end at: <|end|> <|eot_id|>" in server.log
