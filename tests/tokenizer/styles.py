"""Small tokenizers, trained in the style of model families, as the content of tokenizer.json."""

import functools
import json

from tokenizers import Tokenizer, pre_tokenizers, trainers

from tests.tokenizer.samples import EDGES, PROSE, random_texts

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
WORD_PATTERNS = {
    "qwen2": [CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}", SIGNS + r"[\r\n]*", SPACES],
    "qwen3.5": [
        CONTRACTIONS,
        LEAD + r"[\p{L}\p{M}]+",
        r"\p{N}",
        r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
        SPACES,
    ],
    # GLM splits as Llama 3 does.
    "llama3": [CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}{1,3}", SIGNS + r"[\r\n]*", SPACES],
    "tekken": [
        f"{LEAD}{UPPER}*{LOWER}+",
        f"{LEAD}{UPPER}+{LOWER}*",
        r"\p{N}",
        SIGNS + r"[\r\n/]*",
        SPACES,
    ],
}
STYLES = [*WORD_PATTERNS, "llama2", "mistral"]


def step(kind, **settings):
    return {"type": kind, **settings}


def byte_level(add_prefix_space=False, use_regex=False):
    return step(
        "ByteLevel", add_prefix_space=add_prefix_space, use_regex=use_regex, trim_offsets=False
    )


def metaspace(prepend_scheme, split):
    return step("Metaspace", replacement="▁", prepend_scheme=prepend_scheme, split=split)


def split(pattern, behavior="Isolated", invert=False):
    return step("Split", pattern=pattern, behavior=behavior, invert=invert)


def replace(old, new):
    return step("Replace", pattern={"String": old}, content=new)


def add_token(document, content, **flags):
    vocab, added = document["model"]["vocab"], document["added_tokens"]
    next_id = max([len(vocab), *(token["id"] + 1 for token in added)])
    defaults = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    added.append({"id": vocab.get(content, next_id), "content": content, **defaults, **flags})
    return added[-1]["id"]


def starting_with(token, token_id):
    first = {"SpecialToken": {"id": token, "type_id": 0}}
    a, b = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return step(
        "TemplateProcessing",
        single=[first, a],
        pair=[first, a, b],
        special_tokens={token: {"id": token, "ids": [token_id], "tokens": [token]}},
    )


def train(normalizer, pre_tokenizer, **options):
    model = step("BPE", vocab={}, merges=[])
    blank = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "model": model}
    tokenizer = Tokenizer.from_str(json.dumps(blank))
    trainer = trainers.BpeTrainer(vocab_size=2000, show_progress=False, **options)
    tokenizer.train_from_iterator(PROSE * 3 + EDGES + random_texts(0, 200), trainer)
    return json.loads(tokenizer.to_str())


def train_byte_level(style):
    words = split({"Regex": "|".join(WORD_PATTERNS[style])})
    is_qwen = style.startswith("qwen")
    document = train(
        step("NFC") if is_qwen else None,
        step("Sequence", pretokenizers=[words, byte_level()]),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    document["decoder"] = document["post_processor"] = byte_level()
    start = add_token(document, "<|start|>", special=True)
    add_token(document, "<|end|>", special=True)
    for content in ["<think>", "</think>", "<｜tool▁call｜>", "<é>"]:
        add_token(document, content)
    if not is_qwen:
        model = document["model"]
        model["ignore_merges"] = True
        del model["merges"][-300:]  # leaves tokens that only ignore_merges reaches
        processors = [byte_level(), starting_with("<|start|>", start)]
        document["post_processor"] = step("Sequence", processors=processors)
    return document


def train_sentencepiece(style):
    reserved = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    document = train(None, metaspace("always", True), special_tokens=reserved, limit_alphabet=400)
    del document["added_tokens"][3:]
    model = document["model"]
    model.update(unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    for left, right in [("▁", "▁"), ("▁▁", "▁▁"), ("▁▁", "▁")]:
        model["vocab"].setdefault(left + right, len(model["vocab"]))
        model["merges"].append([left, right])
    decoders = [replace("▁", " "), step("ByteFallback"), step("Fuse")]
    decoders.append(step("Strip", content=" ", start=1, stop=0))
    document["decoder"] = step("Sequence", decoders=decoders)
    document["post_processor"] = starting_with("<s>", 1)
    add_token(document, "<think>")
    if style == "llama2":
        normalizers = [step("Prepend", prepend="▁"), replace(" ", "▁")]
        document.update(normalizer=step("Sequence", normalizers=normalizers), pre_tokenizer=None)
        model["merges"] = [" ".join(pair) for pair in model["merges"]]
    else:
        document["pre_tokenizer"] = metaspace("first", False)
    return document


@functools.cache
def trained_text(style):
    trainer = train_byte_level if style in WORD_PATTERNS else train_sentencepiece
    return json.dumps(trainer(style))


def trained(style):
    return json.loads(trained_text(style))
