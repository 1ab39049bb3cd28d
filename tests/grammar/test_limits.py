"""A costly grammar fails alone, and the resident set stays under what is charged."""

import json

import pytest

from tests.grammar.schemas import long_schema, record
from tests.harness.sanitizers import is_sanitized
from tests.harness.server import MIB

CODE_BYTES = 4 * MIB  # XGrammar's own pages, which the program's allowance covers


def check_resident_set(answer):
    if not is_sanitized():  # whose own memory would be measured
        assert answer["highest_added_bytes"] < answer["highest_charged_bytes"] + CODE_BYTES


def chain(rules):
    return (
        "root ::= r0\n"
        + "".join(f'r{n} ::= r{n + 1} "a"\n' for n in range(rules))
        + (f'r{rules} ::= "b"')
    )


def doubling(levels):
    """Each level offers a choice beside all the earlier ones."""
    return {
        "allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"minProperties": 0}]} for n in range(levels)]
    }


COSTLY = {
    "nested repeats": ("regex", "((((a{200}){200}){200}){200}){200}"),
    "a long wildcard": ("json", {"type": "string", "pattern": "(.{1,100}x){100}y.{100}"}),
    "deep groups": ("regex", "(" * 100_000 + "a" + ")" * 100_000),
    "deep groups in a pattern": ("json", {"pattern": "(" * 100_000 + "a" + ")" * 100_000}),
    "deep groups in EBNF": ("grammar", "root ::= " + "(" * 100_000 + '"a"' + ")" * 100_000),
    "deep groups in Lark": ("grammar", "start: " + "(" * 100_000 + '"a"' + ")" * 100_000),
    "a chain of rules": ("grammar", chain(80_000)),
    "doubling terminals": (
        "grammar",
        "start: T0\n" + "".join(f"T{n}: T{n + 1} T{n + 1}\n" for n in range(60)) + 'T60: "a"',
    ),
    "doubling branches": ("json", doubling(40)),
    "a chain of references": (
        "json",
        {
            "$defs": {f"d{n}": {"items": {"$ref": f"#/$defs/d{n + 1}"}} for n in range(20_000)}
            | {"d20000": {}},
            "$ref": "#/$defs/d0",
        },
    ),
    "many optional properties": ("json", {"properties": {f"p{n}": {} for n in range(20_000)}}),
    "a huge repeat": ("grammar", 'root ::= ("a" | [^b]){1000000000}'),
    "a rule that only calls itself": ("grammar", "root ::= root"),
    "a reference to itself": ("json", {"anyOf": [{"$ref": "#"}]}),
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_format_ends_within_its_limits(start_probe, name):
    with start_probe() as ask:
        answer = ask(*COSTLY[name], seconds=1, bytes=96 * MIB)
        assert answer.get("is_invalid_input", True)
        check_resident_set(answer)
        assert answer["highest_charged_bytes"] < (96 + 16) * MIB
        assert ask("regex", "a+", texts=["aa", "b"])["accepted"] == [True, False]


def test_each_limit_is_named(start_probe):
    with start_probe() as ask:
        assert "limit of 0.05 s" in ask("json", long_schema(60), seconds=0.05)["error"]
    with start_probe() as ask:
        assert "limit of 4 MiB" in ask("json", long_schema(60), bytes=4 * MIB)["error"]


def test_a_schema_of_a_thousand_lines_is_compiled_and_charged(start_probe):
    schema = long_schema(25)
    assert json.dumps(schema, indent=1).count("\n") > 1000
    with start_probe() as ask:
        answer = ask("json", schema)
    assert "error" not in answer
    check_resident_set(answer)


def test_a_grammar_that_is_dropped_for_room_does_not_pay_for_another(ask):
    alone = ask("json", long_schema(2))["compiled_bytes"]
    assert ask("json", long_schema(4), is_cached=True)["compiled_bytes"] > alone
    assert ask("json", long_schema(2))["compiled_bytes"] == pytest.approx(alone, rel=0.05)


@pytest.mark.parametrize(
    "limits",
    [{"token_seconds": 0.05}, pytest.param({}, marks=pytest.mark.slow)],
    ids=["low", "usual"],
)
def test_an_ambiguous_grammar_is_stopped_while_matching(start_probe, limits):
    names = [f"r{n}" for n in range(150)]
    rules = [f'{name} ::= "a" root root root | "a"' for name in names]
    grammar = "\n".join([f"root ::= {' | '.join(names)}", *rules])
    with start_probe() as ask:
        answer = ask("grammar", grammar, texts=["a" * 100_000], **limits)
        assert "following the format takes" in answer["error"]
        assert answer["is_invalid_input"]
        assert ask("json", record(), texts=["{}"])["accepted"] == [True]
