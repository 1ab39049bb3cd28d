"""Qwen3.5's state through prefix reuse, preemption and sleep. On the CPU, none may change a bit."""

import os
from random import Random

import pytest
from safetensors.torch import load_file, save_file

from tests.harness.checkpoints import edited_copy
from tests.harness.devices import CPU
from tests.harness.load import complete_all, completion, random_tokens, spread, vocabulary_size
from tests.harness.server import plan, serve, wait_until
from tests.server.wire import Stream, control

FLAGS = (*CPU.flags, "--max-model-len", 768, "--kv-slab-size", "2MiB", "--language-model-only")

# As Qwen's does, it opens a reasoning that the next turn's prompt lacks.
TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant\n<think>\n"
)


@pytest.fixture(scope="module")
def model(tiny_checkpoint):
    return tiny_checkpoint("Qwen3.5-9B")


@pytest.fixture(scope="module")
def cached(bin_dir, model):
    # Out of the others' sight, since a starting engine asks its neighbours to drop their caches.
    env = {"PLIMSOLL_NAMESPACE": os.environ["PLIMSOLL_NAMESPACE"] + "-cached"}
    with serve(bin_dir, model, *FLAGS, "--chat-template", TEMPLATE, env=env) as server:
        yield server


@pytest.fixture(scope="module")
def uncached(bin_dir, model):
    flags = ("--chat-template", TEMPLATE, "--no-enable-prefix-caching")
    with serve(bin_dir, model, *FLAGS, *flags) as server:
        yield server


def words(seed, count):
    return " ".join(Random(seed).choices(["the", "class", "of", "a", "name", "is"], k=count))


def chat_on_both(cached, uncached, texts, **options):
    """`texts` are the system's message and then the turns. Returns the usage."""
    roles = ["system", *["user", "assistant"] * len(texts)]
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    body = {"messages": messages, "max_tokens": 12, "seed": 1, "logprobs": True} | options
    found, expected = (
        server.request("/v1/chat/completions", body) for server in (cached, uncached)
    )
    assert found["choices"] == expected["choices"]
    assert found["choices"][0]["logprobs"]["content"]
    assert expected["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return found["usage"]["prompt_tokens"], found["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_it_says_that_only_text_is_served_and_where_replies_end(cached):
    assert cached.log.count("Only text is served") == 1
    assert "has no use for" not in cached.log
    assert "Replies end at: <|endoftext|> <|im_end|>" in cached.log


def test_the_next_turn_reuses_the_prompt(cached, uncached):
    texts = [words(1, 5), words(2, 90)]
    prompt_tokens, cached_tokens = chat_on_both(cached, uncached, texts)
    assert cached_tokens == 0
    for turn in range(3):
        texts += [words(10 + turn, 20), words(20 + turn, 30 + turn)]
        earlier_tokens = prompt_tokens
        prompt_tokens, cached_tokens = chat_on_both(cached, uncached, texts)
        assert earlier_tokens - 24 < cached_tokens < earlier_tokens


def test_another_chat_reuses_the_system_prompt(cached, uncached):
    chat_on_both(cached, uncached, [words(3, 100), words(4, 80)])
    _, cached_tokens = chat_on_both(cached, uncached, [words(3, 100), words(5, 80)], n=3)
    assert cached_tokens == 96


def test_a_prompt_that_repeats_a_reply_reuses_it(cached, uncached, model):
    prompt = random_tokens(Random(1), 20, vocabulary_size(model))
    (first,) = complete_all(cached.url, [completion(prompt, 140, temperature=1, seed=1)])
    body = completion(prompt + first.tokens + [7, 8, 9], 8)
    (found,), (expected,) = (complete_all(server.url, [body]) for server in (cached, uncached))
    assert found == expected
    assert found.cached_tokens == 128


def crowd(model):
    random = Random(2)
    return [
        completion(random_tokens(random, length, vocabulary_size(model)), 200)
        for length in spread(random, 6, 100, 250)
    ]


@pytest.fixture(scope="module")
def answers_alone(uncached, model):
    return [complete_all(uncached.url, [body])[0] for body in crowd(model)]


def test_preemption_changes_no_answer(bin_dir, model, answers_alone):
    # One more slab of states, so that more requests start than the KV cache can finish.
    flags = (*FLAGS, "--max-num-batched-tokens", 40)
    limit = plan(bin_dir, model, *flags)["floor_bytes"] + 3 * 2**20
    with serve(bin_dir, model, *flags, "--memory-limit", limit) as server:
        assert complete_all(server.url, crowd(model)) == answers_alone
        assert server.memory()["engine"]["preemptions"] > 0


def test_states_are_charged_and_outlive_no_sleep_or_rest(bin_dir, model, answers_alone):
    with serve(bin_dir, model, *FLAGS, "--idle-release", 0.5) as server:

        def state_bytes():
            return server.pool("host")["accounts"]["recurrent_state"]

        stream = Stream(server, crowd(model)[0])
        control(server, "/sleep?level=0&mode=keep")
        assert server.sequences() == 1
        assert state_bytes() > 0
        control(server, "/sleep?level=1&mode=keep")
        assert state_bytes() == 0
        control(server, "/wake_up")
        assert stream.tokens() == answers_alone[0].tokens
        wait_until(lambda: state_bytes() == 0, 30, "the states were kept")


def test_a_checkpoint_of_the_text_model_alone(bin_dir, model, tmp_path, answers_alone):
    def keep_text(config):
        text = config["text_config"]
        config.clear()
        config.update(text, architectures=["Qwen3_5ForCausalLM"])

    text_only = edited_copy(model, tmp_path / "model", keep_text)
    tensors = {
        name.replace("model.language_model.", "model."): tensor
        for name, tensor in load_file(model / "model.safetensors").items()
        if not name.startswith(("model.visual.", "mtp."))
    }
    (text_only / "model.safetensors").unlink()
    save_file(tensors, text_only / "model.safetensors")
    with serve(bin_dir, text_only, *FLAGS) as server:
        assert complete_all(server.url, crowd(model)[:1]) == answers_alone[:1]
        assert "Only text is served" not in server.log
