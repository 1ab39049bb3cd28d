"""Reasoning, through the whole server, with a model that recites it."""

import pytest

from tests.server.clients import (
    IGNORED,
    MODEL,
    QUESTION,
    TEMPLATES,
    chat_headers,
    rendered,
    serve_with_client,
)

THOUGHT = "France is in Europe, and its seat of government is on the Seine."
ANSWER = "It is Paris; </think> is only a tag."


@pytest.fixture(scope="module", params=["hermes", "qwen_xml"], ids=["model-opens", "prompt-opens"])
def server(request, bin_dir, make_reciter):
    opening = "<think>\n" if request.param == "hermes" else ""
    scripts = {"think": f"{opening}{THOUGHT}\n</think>\n\n{ANSWER}", "plain": "Simply Paris."}
    template = TEMPLATES / f"{request.param}.jinja"
    reciter = make_reciter(scripts, template=template, special=["<think>"] if opening else [])
    with serve_with_client(bin_dir, reciter.folder, "--max-model-len", 1024) as running:
        running.reciter, running.script = reciter, scripts["think"]
        yield running


def think(server, **fields):
    return server.reciter.say(server.client, "think", **fields)


def joined(stream, name):
    deltas = [choice.delta for chunk in stream for choice in chunk.choices]
    return "".join(getattr(delta, name, None) or "" for delta in deltas)


def test_reasoning_is_split_from_content(server):
    assert "Reasoning parser: qwen3." in server.log
    message = think(server).choices[0].message
    assert (message.reasoning, message.content) == (THOUGHT, ANSWER)
    stream = list(think(server, stream=True))
    assert (joined(stream, "reasoning"), joined(stream, "content")) == (THOUGHT, ANSWER)


def test_a_stream_counts_and_scores_every_token(server):
    count = server.reciter.length("think") + 1
    usage = {"stream": True, "stream_options": {"include_usage": True}}
    assert list(think(server, **usage))[-1].usage.completion_tokens == count
    _, *chunks = think(server, stream=True, logprobs=True)
    tokens = [entry.token for chunk in chunks for entry in chunk.choices[0].logprobs.content]
    assert (len(tokens), "".join(tokens[:-1])) == (count, server.script)


def test_reasoning_can_be_left_out(server):
    extra = {"include_reasoning": False}
    message = think(server, extra=extra).choices[0].message
    assert (message.reasoning, message.content) == (None, ANSWER)
    stream = list(think(server, extra=extra, stream=True))
    assert (joined(stream, "reasoning"), joined(stream, "content")) == ("", ANSWER)


def test_a_reply_that_ends_while_reasoning_has_no_content(server):
    (choice,) = think(server, max_tokens=8).choices
    assert (choice.finish_reason, choice.message.content) == ("length", None)
    assert THOUGHT.startswith(choice.message.reasoning)


def test_effort_sets_the_templates_switch(server):
    off = rendered(server, chat_template_kwargs={"enable_thinking": False})
    assert rendered(server, reasoning_effort="none") == off != rendered(server)
    assert rendered(server, reasoning_effort="high") == rendered(server)
    both = {"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}}
    assert rendered(server, **both) == off
    assert IGNORED not in chat_headers(server.client, both)
    message = server.reciter.say(server.client, "plain", reasoning_effort="none").choices[0].message
    assert (message.reasoning, message.content) == (None, "Simply Paris.")


def test_a_format_binds_the_content_and_not_the_reasoning(server):
    message = think(server, extra={"structured_outputs": {"choice": ["Lyon"]}}).choices[0].message
    assert (message.reasoning, message.content) == (THOUGHT, "Lyon")


def test_a_budget_ends_the_reasoning(server):
    extra = {"thinking_token_budget": 6, "structured_outputs": {"choice": ["Lyon"]}}
    message = think(server, extra=extra).choices[0].message
    assert THOUGHT.startswith(message.reasoning)
    assert (len(message.reasoning) < len(THOUGHT) / 2, message.content) == (True, "Lyon")


# The reciter's prompts have a token a byte, so the marks come at many distances from the end.
@pytest.mark.parametrize("is_closed", [False, True])
def test_a_long_message_is_continued_in_the_part_where_it_stopped(server, is_closed):
    for length in range(30, 150, 7):
        begun = f"<think>{'a' * length}{'</think>' * is_closed}{'b' * length}"
        messages = [*QUESTION, {"role": "assistant", "content": begun}]
        extra = {"continue_final_message": True}
        message = (
            server.reciter.say(server.client, "plain", messages, extra=extra).choices[0].message
        )
        expected = (None, "Simply Paris.") if is_closed else ("Simply Paris.", None)
        assert (message.reasoning, message.content) == expected, length


def test_a_completion_is_not_split(server):
    fields = {"model": MODEL, "prompt": "a", "temperature": 0} | server.reciter.cue("think")
    reply = server.client.completions.create(extra_body={"skip_special_tokens": False}, **fields)
    assert reply.choices[0].text == server.script


def test_a_model_that_does_not_reason_says_what_has_no_effect(real_server):
    extra = {"reasoning_effort": "high", "thinking_token_budget": 5, "include_reasoning": False}
    headers = chat_headers(real_server.client, extra)
    assert headers[IGNORED] == "reasoning_effort, thinking_token_budget"
