"""Each way to ask for structured output, with a real model and the `openai` client."""

import json
import re
from typing import Literal

import pydantic
import pytest

from tests.server.clients import MODEL, QUESTION, chat, refusal

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "<a>Lima</a>"}}
LIMA = r'\{\s*"city"\s*:\s*"Lima"\s*\}'


class Answer(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    is_certain: bool


@pytest.fixture(scope="module")
def client(real_server):
    return real_server.client


def content(client, extra):
    (choice,) = chat(client, extra=extra, max_tokens=60).choices
    assert choice.finish_reason == "stop"
    return choice.message.content


@pytest.mark.parametrize(
    ("name", "value", "pattern"),
    [
        ("json", SCHEMA, LIMA),
        ("json", json.dumps(SCHEMA), LIMA),
        ("regex", r"\d{3}-x", r"\d{3}-x"),
        ("choice", ["Lima", "Oslo"], "Lima|Oslo"),
        ("grammar", 'root ::= "<" [a-c] ">"', "<[a-c]>"),
    ],
)
def test_a_constraint_binds_under_its_new_and_its_old_name(client, name, value, pattern):
    text = content(client, {"structured_outputs": {name: value}})
    assert re.fullmatch(pattern, text)
    assert content(client, {f"guided_{name}": value}) == text


def test_each_type_of_response_format(client):
    named = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}}
    assert re.fullmatch(LIMA, content(client, {"response_format": named}))
    assert content(client, {"response_format": TAG}) == "<a>Lima</a>"
    as_text = {"structured_outputs": {"structural_tag": json.dumps(TAG)}}
    assert content(client, as_text) == "<a>Lima</a>"
    assert "Paris" in content(client, {"response_format": {"type": "text"}})
    reply = chat(client, response_format={"type": "json_object"}, max_tokens=2)
    assert reply.choices[0].message.content.startswith("{")


def test_whitespace_can_be_fixed(client):
    extra = {"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": True}}
    assert content(client, extra) == '{"city": "Lima"}'


def test_a_completion_takes_a_constraint_too(client):
    extra = {"guided_choice": ["Lima"]}
    reply = client.completions.create(model=MODEL, prompt=["a", "b"], n=2, extra_body=extra)
    assert [choice.text for choice in reply.choices] == ["Lima"] * 4


def test_the_parse_and_stream_helpers(client):
    fields = {"model": MODEL, "messages": QUESTION, "temperature": 0, "max_tokens": 60}
    parsed = client.chat.completions.parse(response_format=Answer, **fields).choices[0].message
    assert parsed.parsed.city == "Paris"
    with client.chat.completions.stream(response_format=Answer, **fields) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed.parsed


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "constraint", [{"regex": "(a"}, {"grammar": "root ::= missing"}, {"json": "{"}]
)
def test_a_bad_grammar_gets_a_400(client, constraint, stream):
    error = refusal(client, {"structured_outputs": constraint, "stream": stream})
    assert error.response.headers["X-Plimsoll-Error-Kind"] == "invalid_input"


def test_tokens_and_words_can_be_barred(client, real_server):
    assert "Paris" not in chat(client, extra={"bad_words": ["Paris"]}, max_tokens=12).to_json()
    (token,) = real_server.request("/tokenize", {"prompt": " seven"})["tokens"]
    reply = chat(client, extra={"allowed_token_ids": [token]}, max_tokens=2)
    assert reply.choices[0].message.content == " seven seven"
