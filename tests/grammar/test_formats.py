"""The kinds of format other than JSON schemas, and special tokens."""

import json
import re

import pytest

from tests.grammar.schemas import INTEGER, SHORT, STRING, record, violations

SPECIAL = "<reponame>"  # one of the vocabulary's special tokens


def replies(ask, kind, source="", **question):
    answer = ask(kind, source, walks=60, **question)
    assert "error" not in answer
    assert len(answer["replies"]) > 30
    return answer["replies"]


def call_tag(begin, schema):
    content = {"type": "json_schema", "json_schema": schema}
    return {"type": "tag", "begin": begin, "content": content, "end": "</call>"}


def test_json_object(ask):
    values = [json.loads(reply) for reply in replies(ask, "json_object")]
    assert {type(value) for value in values} == {dict}
    assert any(values)


@pytest.mark.parametrize("regex", [r"\d{3}-[a-f]+\.(com|org)", r"^yes$|^no$", r"é[^a-z]\-\w?"])
def test_regex(ask, regex):
    for reply in replies(ask, "regex", regex):
        assert re.fullmatch(regex, reply)


def test_choices_are_taken_literally(ask):
    choices = ['say "a|b"', "back\\slash", "two\nlines\x01", "né😀", "n", ""]
    assert set(replies(ask, "choice", choices=choices)) == set(choices)


@pytest.mark.parametrize(
    "grammar",
    [
        '# sums: of digits\nroot ::= digit ("+" digit)*\ndigit ::= [0-9]',
        '// sums\nstart: DIGIT ("+" DIGIT)*\nDIGIT: /[0-9]/',
        '?sum: digit | digit "+" sum\ndigit: "0".."9"',
    ],
)
def test_ebnf_and_lark(ask, grammar):
    written = replies(ask, "grammar", grammar)
    assert all(re.fullmatch(r"\d(\+\d)*", reply) for reply in written)
    assert any("+" in reply for reply in written)


@pytest.mark.parametrize(
    ("kind", "source", "words"),
    [
        ("regex", "(a", "compiling the regex failed"),
        ("regex", "a(?!b)", "Lookahead"),
        ("regex", "a$b", "cannot be enforced"),
        ("regex", "\\Qa", "cannot be enforced"),
        ("regex", "a\0b", "NUL"),
        ("grammar", "root ::= missing", "missing"),
        ("grammar", "start: missing", "missing"),
        ("grammar", "", "compiling the grammar failed"),
        ("choice", "", "empty"),
        ("structural_tag", {"format": {"type": "unheard_of"}}, "unheard_of"),
        ("structural_tag", {"structures": [{}], "triggers": []}, "begin"),
        ("structural_tag", {"format": call_tag("<call>", {"not": {}})}, '"not"'),
    ],
)
def test_a_bad_format_is_explained(ask, kind, source, words):
    answer = ask(kind, source)
    assert words in answer["error"]
    assert answer["is_invalid_input"]


def test_schemas_in_a_tag_are_enforced(ask):
    schema = record(a=SHORT, b={"allOf": [INTEGER, {"minimum": 7}]})
    for reply in replies(ask, "structural_tag", {"format": call_tag("<call>", schema)}):
        assert violations(schema, re.fullmatch("<call>(.*)</call>", reply, re.DOTALL)[1]) == []


def test_both_forms_of_tag_leave_other_text_free(ask):
    schema = record(a=INTEGER)
    triggered = {"type": "triggered_tags", "triggers": ["<c"], "tags": [call_tag("<call>", schema)]}
    structure = {"begin": "<call>", "schema": schema, "end": "</call>"}
    texts = ["Hi", 'So <call>{"a": 1}</call> it is', '<call>{"a": "1"}</call>', "<call>"]
    for tag in ({"format": triggered}, {"structures": [structure], "triggers": ["<c"]}):
        answer = ask("structural_tag", {"type": "structural_tag", **tag}, texts=texts)
        assert answer["accepted"] == [True, True, False, False]


def test_no_string_or_wildcard_takes_a_special_token(ask):
    texts = ['"a"', f'"{SPECIAL}"', '"<|im_start|>"', '"<|im_end|>"']
    for kind, source in (("json", STRING), ("regex", ".*"), ("grammar", "root ::= [^x]*")):
        assert ask(kind, source, texts=texts)["accepted"] == [True, False, False, False]


def test_a_tag_may_use_a_special_token_that_it_names(ask):
    call = call_tag(SPECIAL, STRING)
    free = {"type": "triggered_tags", "triggers": [SPECIAL], "tags": [call]}
    texts = [f'{SPECIAL}"a"</call>', f'{SPECIAL}"{SPECIAL}"</call>', "<|im_start|>"]
    for tag in (call, free):
        assert ask("structural_tag", {"format": tag}, texts=texts)["accepted"] == [
            True,
            False,
            False,
        ]
