"""Compares ids and text with the `tokenizers` library."""

import itertools
import json
import random
import unicodedata

import pytest
from tokenizers import Tokenizer

from tests.tokenizer.samples import EDGES, PROSE, random_texts
from tests.tokenizer.styles import (
    STYLES,
    add_token,
    byte_level,
    metaspace,
    replace,
    split,
    step,
    trained,
)

REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "FacebookAI/roberta-base"]
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]


def reference_for(document):
    return Tokenizer.from_str(json.dumps(document))


def random_ids(reference, count):
    """Mostly low ids, where the single bytes are, and high ones, which run past the last token."""
    rng = random.Random(2)
    size = reference.get_vocab_size()
    ranges = [(0, 300), (0, 300), (0, size), (size - 8, size + 2)]
    return [
        [rng.randint(*rng.choice(ranges)) for _ in range(rng.randint(0, 8))] for _ in range(count)
    ]


def compare(probe, document, count=100, texts=None):
    reference = reference_for(document)
    if texts is None:
        added = [token["content"] for token in document["added_tokens"]]
        texts = PROSE + EDGES + random_texts(1, count, added)
    requests, expected = [], []
    id_lists = random_ids(reference, count)
    for text, special in zip(texts, itertools.cycle([True, False])):
        requests.append({"encode": text, "special": special})
        expected.append(reference.encode(text, add_special_tokens=special).ids)
        ids = expected[-1]
        id_lists += [ids[:500], ids[1:-1][:500]]
    for ids, special in itertools.product(id_lists, [True, False]):
        requests.append({"decode": ids, "special": special})
        expected.append(reference.decode(ids, skip_special_tokens=not special))
    loaded, *replies = probe(document, requests)
    assert loaded["size"] == reference.get_vocab_size()
    for request, reply, wanted in zip(requests, replies, expected, strict=True):
        if reply != wanted:
            pytest.fail(f"{request!a:.600}\n  gave {reply!a:.600}\n  not  {wanted!a:.600}")


def showing_borders(pre_tokenizer):
    """A tokenizer whose ids differ wherever the borders between words do: each word is a token."""
    document = trained("mistral")
    document["pre_tokenizer"] = pre_tokenizer
    document["model"]["ignore_merges"] = True
    vocab = document["model"]["vocab"]
    splitter = reference_for(document).pre_tokenizer
    texts = PROSE + EDGES + random_texts(3, 60)
    for text in texts:
        for word, _ in splitter.pre_tokenize_str(text):
            vocab.setdefault(word, len(vocab))
    document["added_tokens"] = []
    return document, texts


@pytest.mark.parametrize("name", REAL + STYLES)
def test_family(probe, document_of, name):
    compare(probe, document_of(name), count=600)


@pytest.mark.parametrize("style", ["qwen2", "tekken", "llama2"])
def test_long_runs(probe, style):
    runs = ["a", "A", " ", "\n ", "7", "-", "载重线", "\u0315\u0300\u0323", "loadline"]
    compare(probe, trained(style), 0, [run * (20_000 // len(run)) + "x" for run in runs])


def test_merges_before_the_vocabulary(probe):
    compare(probe, json.loads(json.dumps(trained("llama3"), sort_keys=True)))


@pytest.mark.parametrize("scheme", ["always", "first", "never"])
@pytest.mark.parametrize("splits", [True, False])
def test_metaspace(probe, scheme, splits):
    document = trained("mistral")
    document["pre_tokenizer"] = document["decoder"] = metaspace(scheme, splits)
    compare(probe, document)


@pytest.mark.parametrize("unknown", ["<unk>", None])
@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("fallback", [True, False])
def test_missing_characters(probe, unknown, fuse, fallback):
    document = trained("llama2")
    model = document["model"]
    model.update(unk_token=unknown, fuse_unk=fuse, byte_fallback=fallback)
    model["vocab"]["not a byte"] = model["vocab"].pop("<0xE2>")
    compare(probe, document)


@pytest.mark.parametrize("behavior", BEHAVIORS)
@pytest.mark.parametrize("invert", [True, False])
@pytest.mark.parametrize("pattern", [{"String": "-"}, {"Regex": r"\s|\d*"}], ids=str)
def test_split(probe, pattern, behavior, invert):
    document, texts = showing_borders(split(pattern, behavior, invert))
    compare(probe, document, 0, texts)


@pytest.mark.parametrize(
    "steps",
    [
        [step("Digits", individual_digits=True)],
        [step("Digits", individual_digits=False)],
        [step("Whitespace")],
        [step("WhitespaceSplit"), metaspace("first", True)],
        [step("CharDelimiterSplit", delimiter="é")],
        [
            step("Punctuation", behavior="Contiguous"),
            byte_level(True, True),
            split({"String": "a"}),
        ],
        [split({"Regex": r"\p{Han}+|[\u3041-\u3096]+|^.|\s+$"})],
        [split({"Regex": r"\w+|[^\S\n]+"})],
        [split({"Regex": r"\d{1,3}(?=(?:\d{3})*\z)|[]\[]|\x41|\p{^L}"})],
    ],
    ids=lambda steps: "+".join(each["type"] for each in steps),
)
def test_pre_tokenizer(probe, steps):
    document, texts = showing_borders(step("Sequence", pretokenizers=steps))
    compare(probe, document, 0, texts)


@pytest.mark.parametrize(
    "normalizer",
    [
        *map(step, ["NFC", "NFD", "NFKC", "NFKD", "Lowercase"]),
        step("Strip", strip_left=True, strip_right=False),
        step("Strip", strip_left=False, strip_right=True),
        step("Replace", pattern={"Regex": r"\s+"}, content=" "),
        step("Sequence", normalizers=[replace("a", ""), step("Prepend", prepend="a")]),
    ],
    ids=lambda normalizer: normalizer["type"],
)
def test_normalizer(probe, normalizer):
    compare(probe, trained("mistral") | {"normalizer": normalizer}, count=200)


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_every_character_that_normalizes(probe, form):
    characters = [
        character
        for character in map(chr, range(0x30000))
        if unicodedata.combining(character) or unicodedata.decomposition(character)
    ]
    texts = [f"a\u0345{each}\u0334 {unicodedata.normalize('NFD', each)}" for each in characters]
    batches = [" ".join(texts[start : start + 20]) for start in range(0, len(texts), 20)]
    compare(probe, trained("mistral") | {"normalizer": step(form)}, 0, batches)


def test_letters_newer_than_the_regex_library_lose_nothing(probe):
    """Kawi and Garay (Unicode 15 and 16) may split otherwise than in `tokenizers`."""
    document = trained("llama3")
    text = "a\U00011f12's \U00010d50\U00010d41\U00031350.\n"
    _, ids = probe(document, [{"encode": text, "special": False}])
    assert reference_for(document).decode(ids) == text


@pytest.mark.parametrize(
    "decoder",
    [
        None,
        step("Fuse"),
        step("ByteFallback"),
        step("Sequence", decoders=[metaspace("always", True), step("ByteFallback")]),
        step("Sequence", decoders=[step("Fuse"), step("Strip", content="▁", start=2, stop=0)]),
    ],
)
def test_decoder(probe, decoder):
    compare(probe, trained("mistral") | {"decoder": decoder})


@pytest.mark.parametrize("style", ["qwen2", "llama2", "mistral"])
@pytest.mark.parametrize("normalized", [True, False])
def test_added_token_flags(probe, style, normalized):
    document = trained(style)
    for index, flags in enumerate(itertools.product([True, False], repeat=3)):
        named = dict(zip(["lstrip", "rstrip", "single_word"], flags, strict=True))
        add_token(document, f"tag{index}", normalized=normalized, **named)
    for content in ["tag", "tag1x", "g2", "cafe\u0301", "load line", "\t\t", "a"]:
        add_token(document, content, normalized=normalized)
    compare(probe, document, count=400)


def test_added_tokens_take_the_next_free_id(probe):
    document = trained("qwen2")
    document["added_tokens"][-1]["id"] += 50
    compare(probe, document)


@pytest.mark.parametrize("name", [REAL[0], *STYLES])
def test_spans(probe, document_of, name):
    """Wherever a text is cut, the template's spans act as one string, and so do the caller's,
    but without their special tokens."""
    document = document_of(name)
    usual = reference_for(document)
    # Training on the text "<unk>" gives merges that reach that token, which a caller's must not.
    specials = {token["content"] for token in document["added_tokens"] if token["special"]}
    merges = document["model"]["merges"]
    safe = [merge for merge in merges if "".join(merge).replace(" ", "") not in specials]
    guarded = reference_for(document | {"model": document["model"] | {"merges": safe}})
    guarded.encode_special_tokens = True
    rng = random.Random(4)
    requests, expected = [], []
    for text in random_texts(5, 100, [token["content"] for token in document["added_tokens"]]):
        cuts = [0, *sorted(rng.randint(0, len(text)) for _ in range(4)), len(text)]
        for from_caller, reference in [(False, usual), (True, guarded)]:
            spans = [[text[begin:end], from_caller] for begin, end in itertools.pairwise(cuts)]
            requests.append({"spans": spans, "special": True})
            expected.append(reference.encode(text).ids)
    assert probe(document, requests)[1:] == expected
