"""Random replies under a schema's masks meet it, or else the schema is refused by name."""

import json

import pytest

from tests.grammar.schemas import BOOLEAN, EVERYDAY, INTEGER, SHORT, STRING, record, violations

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}

# XGrammar alone lets invalid replies through for most of these.
AWKWARD = {
    "control characters under a length": {"type": "string", "minLength": 3, "maxLength": 9},
    "a wildcard pattern": {"type": "string", "pattern": "^a.{3}\\S[^a]$"},
    "a wildcard beside other scripts": {"type": "string", "pattern": "é.[^x]😀"},
    "optional groups": {"pattern": r"^a(\.\d+)?Z(b+c)??(d{1,3}e*)?$"},
    "a long repeat": {"pattern": "^a[b-c]{2,200}$"},
    "anchors in alternatives": {"type": "string", "pattern": "^a+$|^b\\-\\/$"},
    "required but not listed": {"properties": {"a": BOOLEAN}, "required": ["b"]},
    "required of a dictionary": {"additionalProperties": BOOLEAN, "required": ["b"]},
    "properties named like annotations": record(
        a={"properties": {"title": INTEGER}, "required": ["title"]},
        b={"properties": {"title": BOOLEAN}, "required": ["title"]},
        c={"const": {"default": 1}},
        d={"const": {"default": 2}},
    ),
    "beside $ref": {"$defs": {"n": INTEGER}, "$ref": "#/$defs/n", "minimum": 3, "maximum": 5},
    "beside anyOf": {
        **record(a=BOOLEAN),
        "anyOf": [record(b=INTEGER), {"properties": {"a": {"const": True}}}],
    },
    "beside enum": {"type": "string", "enum": ["a", "long", 1, None], "maxLength": 2},
    "no type": record(a={"minimum": 4}, b={"maxLength": 1}, c={"minItems": 2}),
    "allOf with bounds": {"allOf": [{"type": "number", "minimum": 1}, INTEGER, {"maximum": 3}]},
    "allOf with a closed part": {
        "allOf": [
            {"properties": {"a": INTEGER}, "additionalProperties": False},
            {"properties": {"b": INTEGER}},
        ]
    },
    "oneOf by type": {"oneOf": [INTEGER, SHORT, record(a=BOOLEAN), record(b=BOOLEAN)]},
    "fractions as bounds": {"type": "integer", "exclusiveMinimum": -1.5, "maximum": 2.5},
    "narrow numbers": {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 0.001},
    "multiples of a number": {"type": "number", "multipleOf": 3},
    "escaped pointers": {"$defs": {"a/b c": BOOLEAN}, "$ref": "#/$defs/a~1b%20c"},
    "recursion to the root": {"type": "array", "items": {"$ref": "#"}, "maxItems": 1},
    "a forbidden property": {"properties": {"a": False, "b": BOOLEAN}},
    "others beside those listed": {"properties": {"a": INTEGER}, "additionalProperties": BOOLEAN},
    "counted properties": {
        "properties": dict.fromkeys("abcd", BOOLEAN),
        "minProperties": 2,
        "maxProperties": 3,
    },
    "property names": {"propertyNames": {"enum": ["x", "y"]}, "additionalProperties": INTEGER},
    "short property names": {"type": "object", "propertyNames": {"maxLength": 2}},
    "names that need escapes": record(**{'a"b\\c\n': BOOLEAN, "": BOOLEAN, "/": BOOLEAN}),
    "a tuple": {"prefixItems": [INTEGER, BOOLEAN], "items": SHORT, "minItems": 3, "maxItems": 4},
    "a tuple cut short": {"prefixItems": [INTEGER, BOOLEAN, SHORT], "maxItems": 2},
    "a draft 7 tuple": {**DRAFT_7, "items": [INTEGER, BOOLEAN], "additionalItems": False},
    "unevaluated": {"allOf": [record(a=BOOLEAN)], "unevaluatedProperties": False},
    "anything": {},
    "any object": {"type": "object"},
    **{
        name: {"type": "string", "format": name}
        for name in ("date", "time", "date-time", "duration", "ipv6", "uuid4", "hostname", "uri")
    },
    **{
        name: {"type": "string", "format": name}
        for name in ("uri-reference", "json-pointer", "relative-json-pointer")
    },
}

REFUSED = [
    ("not", {"not": STRING}),
    ("if", {"if": STRING, "then": SHORT}),
    ("uniqueItems", {"type": "array", "items": INTEGER, "uniqueItems": True}),
    ("contains", {"type": "array", "contains": INTEGER}),
    ("dependentRequired", {**record(a=INTEGER), "dependentRequired": {"a": ["b"]}}),
    ("multipleOf", {"type": "number", "multipleOf": 0.5}),
    ("multipleOf", {"type": "integer", "multipleOf": 7, "minimum": 3}),
    ("multipleOf", {"type": "integer", "multipleOf": 100_000}),
    ("format", {"type": "string", "format": "colour"}),
    ("maxLength", {"type": "string", "pattern": "a+", "maxLength": 3}),
    ("minLength", {"type": "string", "format": "email", "minLength": 30}),
    ("pattern", {"type": "string", "pattern": "(?=a)b"}),
    ("pattern", {"type": "string", "pattern": "(a)\\1"}),
    ("pattern", {"type": "string", "pattern": 'say "hi"'}),
    ("pattern", {"type": "string", "pattern": "a^b"}),
    ("pattern", {"enum": ["a", "b"], "pattern": "a"}),
    ("pattern", {"allOf": [{"pattern": "a"}, {"pattern": "b"}]}),
    ("oneOf", {"oneOf": [INTEGER, {"type": "number"}]}),
    ("minProperties", {"type": "object", "minProperties": 2}),
    ("patternProperties", {**record(ab=INTEGER), "patternProperties": {"^a": BOOLEAN}}),
    ("propertyNames", {**record(ab=INTEGER), "propertyNames": {"maxLength": 1}}),
    ("$ref", {"$ref": "other.json"}),
    ("$ref", {"$ref": "#/$defs/missing"}),
    ("type", {"type": "text"}),
    ("required", {"type": "object", "required": True}),
    ("minItems", {"type": "array", "minItems": "2"}),
]


@pytest.mark.parametrize("name", EVERYDAY | AWKWARD)
def test_random_replies_meet_the_schema(ask, name):
    schema = (EVERYDAY | AWKWARD)[name]
    answer = ask("json", schema, walks=60)
    assert "error" not in answer
    assert len(answer["replies"]) > 30
    for reply in answer["replies"]:
        assert violations(schema, reply) == [], reply
        assert "\ufffd" not in reply


@pytest.mark.parametrize(("keyword", "schema"), REFUSED)
def test_what_is_not_enforced_is_refused_by_name(ask, keyword, schema):
    answer = ask("json", {"$defs": {"unused": {"not": {}}}, **record(outer=schema)})
    assert f'"{keyword}" at #/properties/outer' in answer["error"]
    assert answer["is_invalid_input"]


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ("{", "not valid JSON"),
        ("[]", "must be an object or a boolean"),
        ("false", "no value can meet"),
        (record(a={"type": "string", "enum": [1]}), "no value can meet"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "minimum greater than maximum"),
    ],
)
def test_a_broken_schema_is_explained(ask, schema, words):
    assert words in ask("json", schema)["error"]


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"type": "object", "title": "Any"}, [{}, {"a": [1, {"b": None}]}]),
        ({"type": "array"}, [[], [1, "a"]]),
        (STRING, ['a "quoted"\nline\\', "é😀"]),
        ({"type": "string", "format": "date"}, ["2024-02-29", "2000-02-29", "1999-12-31"]),
        (EVERYDAY["recursive tree"], [{"value": 1, "children": [{"value": 2, "children": []}]}]),
        (EVERYDAY["discriminated union"], [{"pet": {"kind": "dog", "barks": True}}]),
        (EVERYDAY["allOf"], [{"name": "a", "year": 5}]),
        ({"enum": ["a/b"]}, ["a/b"]),
    ],
)
def test_valid_values_are_allowed(ask, schema, values):
    texts = [
        json.dumps(value, ensure_ascii=False, **style)
        for value in values
        for style in ({}, {"indent": 4}, {"separators": (",", ":")})
    ]
    assert ask("json", schema, texts=texts)["accepted"] == [True] * len(texts)


def test_impossible_dates_are_barred(ask):
    texts = ['"2023-02-29"', '"1900-02-29"', '"2023-04-31"', '"0000-01-01"']
    assert ask("json", {"format": "date"}, texts=texts)["accepted"] == [False] * 4


def test_whitespace_ends(ask):
    texts = ['{"a":' + " " * count + "1}" for count in (0, 1, 32, 33)]
    for kind in ("json", "json_object"):
        assert ask(kind, record(a=INTEGER), texts=texts)["accepted"] == [True, True, True, False]
        compact = ask(kind, record(a=INTEGER), texts=texts, any_whitespace=False)
        assert compact["accepted"] == [False, True, False, False]
