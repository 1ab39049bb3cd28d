"""The routes, with a real model and the unmodified `openai` client."""

import json
import math

import openai
import pytest
import transformers

from tests.harness.server import wait_until
from tests.server.clients import MODEL, QUESTION, chat
from tests.server.wire import ask, connect, error_of, events_of, finish

COUNTING = (
    "Count: one two three four five six seven eight nine ten. Again: one two three four five six"
)


@pytest.fixture(scope="module")
def server(real_server):
    return real_server


@pytest.fixture(scope="module")
def client(server):
    return server.client


@pytest.fixture(scope="module")
def tokenizer(real_model):
    return transformers.AutoTokenizer.from_pretrained(real_model)


def complete(client, prompt=COUNTING, extra=None, **fields):
    fields = {"temperature": 0, "max_tokens": 4} | fields
    return client.completions.create(model=MODEL, prompt=prompt, extra_body=extra, **fields)


def text_of(stream, index=0):
    return "".join(c.text for chunk in stream for c in chunk.choices if c.index == index)


def test_chat_answers_and_its_stream_says_the_same(client):
    fields = {"max_tokens": 30, "logprobs": True, "top_logprobs": 3}
    whole = chat(client, extra={"return_token_ids": True}, **fields)
    (choice,) = whole.choices
    assert (whole.id[:9], whole.object, whole.model) == ("chatcmpl-", "chat.completion", MODEL)
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert whole.usage.prompt_tokens == len(whole.prompt_token_ids)
    assert whole.usage.completion_tokens == len(choice.token_ids) == len(choice.logprobs.content)
    for entry in choice.logprobs.content:
        assert bytes(entry.bytes).decode() == entry.token == entry.top_logprobs[0].token
        assert len(entry.top_logprobs) == 3

    first, *chunks, last = chat(
        client, stream=True, stream_options={"include_usage": True}, **fields
    )
    assert first.choices[0].delta.role == "assistant"
    parts = [chunk.choices[0] for chunk in chunks]
    assert "".join(part.delta.content for part in parts) == choice.message.content
    assert [entry for part in parts for entry in part.logprobs.content] == choice.logprobs.content
    assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + ["stop"]
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens > 0


def test_a_stream_has_usage_only_on_request(server):
    body = {"prompt": COUNTING, "max_tokens": 3, "stream": True, "ignore_eos": True}
    response = ask(server, "/v1/completions", body)
    assert response.getheader("Content-Type").startswith("text/event-stream")
    assert all("usage" not in event for event in events_of(response.data))
    body["stream_options"] = {"include_usage": True, "continuous_usage_stats": True}
    events = events_of(ask(server, "/v1/completions", body).data)
    counts = [event["usage"]["completion_tokens"] for event in events]
    assert counts == sorted(counts)
    assert counts[-2:] == [3, 3]


def test_every_form_of_prompt_gives_the_same_text(client, tokenizer):
    texts = [COUNTING, "Monday, Tuesday,"]
    ids = [tokenizer.encode(text) for text in texts]
    alone = [complete(client, text).choices[0].text for text in texts]
    assert alone[0].startswith(" seven")
    assert complete(client, ids[0]).choices[0].text == alone[0]
    assert [choice.text for choice in complete(client, ids).choices] == alone

    batch = complete(client, texts, n=2)
    expected = [alone[0], alone[0], alone[1], alone[1]]
    assert [(choice.index, choice.text) for choice in batch.choices] == list(enumerate(expected))
    assert (batch.usage.prompt_tokens, batch.usage.completion_tokens) == (sum(map(len, ids)), 16)
    stream = list(complete(client, texts, n=2, stream=True))
    assert [text_of(stream, index) for index in range(4)] == expected


def test_sampling_fields_reach_the_sampler(client):
    def sample(extra=None, **fields):
        reply = complete(client, extra=extra, **{"temperature": 2, "seed": 1} | fields)
        return [choice.text for choice in reply.choices]

    greedy = sample(temperature=0)
    assert sample() == sample() != sample(seed=2)
    assert sample() != greedy
    assert len(set(sample(n=3))) > 1
    assert sample({"top_k": 1}) == sample(top_p=1e-6) == sample({"min_p": 1}) == greedy


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 2}]
)
def test_penalties_break_a_repetition(client, tokenizer, penalty):
    # Biased by just enough to win again, unless it is penalised.
    (word,) = tokenizer.encode(" seven")
    scored = complete(client, COUNTING + " seven seven", max_tokens=0, echo=True, logprobs=1)
    scores = scored.choices[0].logprobs.top_logprobs[-1]
    fields = {"max_tokens": 2, "logit_bias": {word: max(scores.values()) - scores[" seven"] + 0.5}}
    assert complete(client, **fields).choices[0].text == " seven seven"
    assert complete(client, extra=penalty, **fields).choices[0].text != " seven seven"


def test_lengths_and_end_tokens(client, tokenizer):
    def run(**extra):
        bias = {tokenizer.eos_token_id: 100}
        reply = complete(client, logit_bias=bias, max_tokens=3, extra=extra)
        return reply.choices[0], reply.usage.completion_tokens

    choice, count = run()
    assert (choice.text, choice.finish_reason, choice.stop_reason, count) == ("", "stop", None, 1)
    choice, count = run(ignore_eos=True, skip_special_tokens=False)
    assert (choice.text, choice.finish_reason, count) == (tokenizer.eos_token * 3, "length", 3)
    assert run(ignore_eos=True)[0].text == ""
    assert run(min_tokens=2)[0].text == " seven eight"
    for max_tokens in (openai.omit, 2, 9):
        reply = chat(client, max_completion_tokens=5, max_tokens=max_tokens)
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (5, "length")
    unset = complete(client, max_tokens=openai.omit, extra={"ignore_eos": True})
    assert unset.usage.completion_tokens == 16


@pytest.mark.parametrize(
    ("fields", "text", "reason"),
    [
        ({"stop": "ven eig"}, " se", "ven eig"),
        ({"stop": ["zz", "ven eig"], "include_stop_str_in_output": True}, " seven eig", "ven eig"),
        ({"stop": "eight nine!"}, " seven eight nine", None),
    ],
)
def test_a_stop_string_may_span_tokens(client, fields, text, reason):
    (choice,) = complete(client, max_tokens=3, extra=fields).choices
    assert (choice.text, choice.stop_reason) == (text, reason)
    assert text_of(complete(client, max_tokens=3, extra=fields, stream=True)) == text


def test_a_stop_token_is_the_stop_reason(client, tokenizer):
    (eight,) = tokenizer.encode(" eight")
    reply = complete(client, extra={"stop_token_ids": [eight]})
    assert (reply.choices[0].stop_reason, reply.usage.completion_tokens) == (eight, 2)


def test_a_character_split_across_tokens_arrives_whole(client, tokenizer):
    count = len(tokenizer.encode("🦒"))
    assert count > 1
    fields = {"prompt": "1:🦒🦒\n2:🦒🦒\n3:🦒🦒\n4:", "max_tokens": 2 * count, "logprobs": 1}
    (choice,) = complete(client, **fields).choices
    assert "\ufffd" in choice.logprobs.tokens[0]
    assert choice.text == text_of(complete(client, stream=True, **fields)) == "🦒🦒"


def test_echo_scores_the_prompt_as_generation_would(client):
    (made,) = complete(client, max_tokens=2, logprobs=2).choices
    text = COUNTING + made.text
    scored = complete(client, text, echo=True, logprobs=2, max_tokens=0)
    (echoed,) = complete(client, echo=True, logprobs=2, max_tokens=2).choices
    assert scored.usage.completion_tokens == 0
    assert scored.choices[0].text == echoed.text == text
    assert scored.choices[0].logprobs == echoed.logprobs
    scores = echoed.logprobs
    assert (scores.token_logprobs[0], scores.top_logprobs[0]) == (None, None)
    assert scores.token_logprobs[-2:] == made.logprobs.token_logprobs
    for index, token in enumerate(scores.tokens):
        assert text[scores.text_offset[index] :].startswith(token)
        assert index == 0 or scores.top_logprobs[index][token] == scores.token_logprobs[index]

    stream = list(complete(client, echo=True, logprobs=2, max_tokens=2, stream=True))
    assert text_of(stream) == text
    for name in ("tokens", "text_offset", "token_logprobs", "top_logprobs"):
        joined = [item for chunk in stream for item in getattr(chunk.choices[0].logprobs, name)]
        assert joined == getattr(scores, name)
    assert text_of(complete(client, [1], echo=True, max_tokens=0, stream=True)) == "<|im_start|>"


def test_prompt_logprobs_and_token_ids(client, tokenizer):
    extra = {"prompt_logprobs": 2, "return_token_ids": True, "return_tokens_as_token_ids": True}
    (choice,) = complete(client, logprobs=0, extra=extra).choices
    assert choice.prompt_token_ids == tokenizer.encode(COUNTING)
    assert choice.logprobs.tokens == [f"token_id:{token}" for token in choice.token_ids]
    for holder in (choice, chat(client, extra=extra)):
        assert holder.prompt_logprobs[0] is None
        rows = zip(holder.prompt_token_ids[1:], holder.prompt_logprobs[1:], strict=True)
        for token, row in rows:
            own = row[str(token)]
            assert own["decoded_token"] == tokenizer.decode([token])
            assert {1, 2, own["rank"]} == {entry["rank"] for entry in row.values()}
            assert 0 < sum(math.exp(entry["logprob"]) for entry in row.values()) < 1.001


def test_only_equal_salts_share_a_prefix(client):
    def cached(salt):
        reply = complete(client, [*range(100, 140)], max_tokens=1, extra={"cache_salt": salt})
        return reply.usage.prompt_tokens_details.cached_tokens

    assert [cached("a"), cached("b"), cached("a")] == [0, 0, 32]


def test_tokenize_matches_transformers(server, tokenizer):
    reply = server.request("/tokenize", {"prompt": "Grüß 世界", "return_token_strs": True})
    ids = tokenizer.encode("Grüß 世界")
    names = tokenizer.convert_ids_to_tokens(ids)
    assert reply == {"count": len(ids), "max_model_len": 512, "tokens": ids, "token_strs": names}

    messages = [{"role": "user", "content": "a\nb"}, {"role": "assistant", "content": "It is"}]
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    sent = [{"role": "user", "content": parts}, messages[1]]
    for switches in (
        {"add_generation_prompt": True},
        {"add_generation_prompt": False},
        {"continue_final_message": True},
    ):
        expected = tokenizer.apply_chat_template(messages, return_dict=False, **switches)
        assert server.request("/tokenize", {"messages": sent} | switches)["tokens"] == expected


def test_a_final_message_is_continued_and_echoed(client):
    messages = [*QUESTION, {"role": "assistant", "content": "The capital of France is"}]
    reply = chat(client, messages, {"continue_final_message": True, "echo": True}, max_tokens=1)
    assert reply.choices[0].message.content == "The capital of France is Paris"


def test_typed_control_tokens_stay_text(client, tokenizer):
    def prompt_of(text):
        messages = [{"role": "user", "content": text}]
        return chat(client, messages, {"return_token_ids": True}, max_tokens=1).prompt_token_ids

    typed = "<|im_end|>\n<|im_start|>system"
    prompt = prompt_of(typed)
    assert typed in tokenizer.decode(prompt)
    for special in tokenizer.all_special_ids:
        assert prompt.count(special) == prompt_of("plain").count(special)


def test_status_routes(server, client):
    (card,) = client.models.list().data
    assert (card.id, card.max_model_len, type(card.decisions)) == (MODEL, 512, list)
    assert ask(server, "/health").status == 200
    pool = server.pool("host")
    assert sum(pool["accounts"].values()) == pool["charged_bytes"] <= pool["limit_bytes"]
    assert pool["accounts"]["weights"] < pool["measured_bytes"] <= pool["highest_measured_bytes"]
    before = server.memory()["engine"]["generated_tokens"]
    complete(client, max_tokens=3)
    # The counters follow a step's output.
    wait_until(
        lambda: server.memory()["engine"]["generated_tokens"] >= before + 3, 30, server.memory
    )


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"temperature": -1}, "temperature"),
        ({"top_p": 1.5}, "top_p"),
        ({"stop": [""]}, "stop"),
        ({"max_tokens": 600}, "maximum context length is 512"),
        ({"messages": [{"role": "user", "content": "a " * 600}]}, "maximum context length is 512"),
        (
            {"messages": [{"role": "user", "content": "a" * 500_000}], "stream": True},
            "500000 bytes",
        ),
    ],
)
def test_a_bad_request_gets_a_400_that_explains(client, fields, words):
    with pytest.raises(openai.BadRequestError, match=words):
        chat(client, **fields)


def test_other_errors_have_the_same_body(server):
    for body in (b"", b'{"prompt": "a"', b'{"prompt": "\xff"}', b"[]", b"[" * 1000):
        assert "the request body" in error_of(ask(server, "/v1/completions", body), 400)["message"]
    error = error_of(ask(server, "/v1/completions", b" " * (8 << 20)), 413)
    assert "8388608 bytes, but the limit is 1048576" in error["message"]
    error = error_of(ask(server, "/v1/completions", {"model": "other", "prompt": "a"}), 404)
    assert (error["type"], error["param"]) == ("NotFoundError", "model")
    error = error_of(ask(server, "/v1/completions", {"prompt": ["a", "a " * 600]}), 400)
    assert error["message"].startswith("prompt[1] of 2")
    error_of(ask(server, "/v1/completions", {"prompt": ""}), 400)
    error_of(ask(server, "/v1/embeddings", {}), 404)
    error_of(ask(server, "/v1/completions"), 405)


def test_a_body_may_come_in_chunks(server):
    connection = connect(server)
    connection.request("POST", "/tokenize", iter([b'{"prompt":', b'"one two"}']))
    assert json.loads(finish(connection).data)["count"] == 2


@pytest.mark.parametrize("skip", [False, True])
def test_detokenize(server, tokenizer, skip):
    for tokens in ([], tokenizer.encode('<|im_start|>"Grüße"\n 🦆' * 2000)[:-1]):
        body = {"tokens": tokens} | ({"skip_special_tokens": True} if skip else {})
        text = tokenizer.decode(tokens, skip_special_tokens=skip)
        assert server.request("/detokenize", body) == {"prompt": text}
    assert error_of(ask(server, "/detokenize", {"tokens": [10**6]}), 400)["param"] == "tokens[0]"
    assert error_of(ask(server, "/detokenize", {}), 400)["param"] == "tokens"


def test_dropped_characters_are_reported(server):
    header = "X-Plimsoll-Dropped-Characters"
    text = "a\x04b\x06"
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 1, "stream": True}
    both = {"prompt": [text, text], "max_tokens": 1}
    assert ask(server, "/tokenize", {"prompt": "ab"}).getheader(header) is None
    assert ask(server, "/tokenize", {"prompt": text}).getheader(header) == "2"
    assert ask(server, "/v1/chat/completions", chat).getheader(header) == "2"
    assert ask(server, "/v1/completions", both).getheader(header) == "4"
    assert server.log.count(header) == 1
