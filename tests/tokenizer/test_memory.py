"""Holds the bounds that memory is planned with against the heap's measured use."""

import random

import pytest
from tokenizers import pre_tokenizers

from tests.tokenizer.samples import PROSE
from tests.tokenizer.styles import add_token, step, trained

MIB = 1 << 20


def large_document(token_count=152_000, merge_count=280_000):
    """Qwen's number of tokens with Llama 3's number of merges."""
    rng = random.Random(0)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocab = {character: index for index, character in enumerate(alphabet)}
    merges = []
    while len(vocab) < token_count:
        word = "".join(rng.choices(alphabet, k=11))
        for length in range(2, len(word) + 1):
            for start in range(len(word) - length + 1):
                token = word[start : start + length]
                if token not in vocab:
                    vocab[token] = len(vocab)
                    merges += [[token[:cut], token[cut:]] for cut in {1, length - 1}]
    document = trained("qwen2")
    document["model"].update(vocab=vocab, merges=merges[:merge_count])
    document["added_tokens"] = []
    add_token(document, "<|end|>", special=True)
    return document


def assert_within_bounds(loaded):
    assert 0 < loaded["held_bytes"] <= loaded["resident_bound"]
    assert loaded["held_bytes"] < loaded["peak_bytes"] <= loaded["loading_bound"]


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "qwen2", "llama2"])
def test_loading(probe, document_of, name):
    assert_within_bounds(probe(document_of(name))[0])


def test_loading_bounds_are_true_and_tight_for_a_large_vocabulary(probe):
    (loaded,) = probe(large_document())
    assert_within_bounds(loaded)
    assert loaded["resident_bound"] < 2 * loaded["held_bytes"]
    assert loaded["loading_bound"] < 2 * loaded["peak_bytes"]


def test_loading_many_added_tokens(probe, document_of):
    document = document_of("openai-community/gpt2")
    last = document["added_tokens"][-1]
    document["added_tokens"] += [
        last | {"id": last["id"] + index, "content": f"<|reserved_special_token_{index}|>"}
        for index in range(1, 8200)
    ]
    assert_within_bounds(probe(document)[0])


@pytest.mark.parametrize("style", ["qwen2", "llama2", "mistral"])
def test_encoding(probe, style):
    runs = [" ".join(PROSE), "a", " ", "\u0344", "\U0001d160", "<think>a"]
    texts = ["", "a", *(run * (MIB // 4 // len(run.encode())) for run in runs)]
    for reply in probe(trained(style), [{"measure": text} for text in texts])[1:]:
        assert reply["peak_bytes"] <= reply["bound"]


def test_encoding_bound_is_tight_for_text_that_triples(probe):
    """NFC makes three characters of this note, and the pattern leaves them all in one word."""
    _, reply = probe(trained("qwen2"), [{"measure": "\U0001d160" * (MIB // 4)}])
    assert reply["bound"] / 1.5 < reply["peak_bytes"] <= reply["bound"]


def test_text_that_would_outgrow_the_bound_is_refused(probe):
    document = trained("qwen2") | {"normalizer": step("NFKC")}
    _, reply = probe(document, [{"measure": "ﷺ" * 10_000}])
    assert "expands the text of 30000 bytes" in reply["error"]
