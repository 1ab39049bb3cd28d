"""Schemas that users send, many as pydantic writes them."""

import datetime
import enum
import json
import re
import uuid
from typing import Annotated, Literal

import jsonschema
from pydantic import BaseModel, Field, HttpUrl

STRING = {"type": "string"}
SHORT = {"type": "string", "maxLength": 24}
INTEGER = {"type": "integer"}
BOOLEAN = {"type": "boolean"}

# Without further packages, jsonschema does not check these two as RFC 3339 has them.
FORMATS = jsonschema.FormatChecker()
FORMATS.checks("date-time", ValueError)(
    lambda text: datetime.datetime.strptime(re.sub(r"\.\d+", "", text), "%Y-%m-%dT%H:%M:%S%z")
)
FORMATS.checks("time")(lambda text: FORMATS.conforms(f"2000-01-01T{text}", "date-time"))


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def violations(schema, text):
    """What jsonschema holds against a reply, formats included."""
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    validator = kind(schema, format_checker=FORMATS)
    return [error.message for error in validator.iter_errors(json.loads(text))]


def long_schema(sections):
    """Valid, and 45 lines a section once indented."""
    return record(
        **{
            f"section_{index}": record(
                **{
                    f"name_{index}": {"type": "string", "minLength": 1, "maxLength": 20 + index},
                    f"code_{index}": {"type": "string", "pattern": f'[^"]{{{index + 2}}}-[0-9]+'},
                    f"count_{index}": {"type": "integer", "minimum": -index, "maximum": 9 * index},
                    f"kind_{index}": {"enum": [f"{letter}{index}" for letter in "abcdef"]},
                    f"tags_{index}": {"type": "array", "items": STRING, "maxItems": index + 1},
                }
            )
            for index in range(sections)
        }
    )


class Colour(str, enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue/grey"


class Address(BaseModel):
    city: str = Field(max_length=20)
    postcode: str = Field(pattern=r"^\d{5}$")


class Person(BaseModel):
    name: str = Field(min_length=1, max_length=20)
    age: int = Field(ge=0, le=120)
    home: Address = Field(description="Where they live")
    work: Address | None = None
    colour: Colour = Colour.RED


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    barks: bool


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]


class Tree(BaseModel):
    value: int = Field(ge=0, lt=100)
    children: list["Tree"] = Field(default=[], max_length=2)


class Event(BaseModel):
    id: uuid.UUID
    day: datetime.date
    at: datetime.datetime


class Bookmark(BaseModel):
    link: HttpUrl
    place: tuple[int, bool]


EVERYDAY = {
    "person": Person.model_json_schema(),
    "discriminated union": Owner.model_json_schema(),
    "recursive tree": Tree.model_json_schema(),
    "dates and ids": Event.model_json_schema(),
    "link and tuple": Bookmark.model_json_schema(),
    "free strings": record(city=STRING, country=STRING),
    "sentiment": record(
        label={"enum": ["positive", "negative", "neutral"]},
        score={"type": "number", "minimum": 0, "maximum": 1},
    ),
    "list of words": {"type": "array", "items": SHORT, "minItems": 2, "maxItems": 4},
    "list of records": {
        "type": "array",
        "items": record(item=SHORT, price={"type": "number", "exclusiveMinimum": 0}),
        "minItems": 1,
        "maxItems": 3,
    },
    "matrix": {
        "type": "array",
        "items": {"type": "array", "items": {"enum": [0, 1]}, "minItems": 3, "maxItems": 3},
        "minItems": 3,
        "maxItems": 3,
    },
    "bare integer": {"type": "integer", "minimum": 1900, "maximum": 2100},
    "multiples": record(n={"type": "integer", "multipleOf": 5, "minimum": 5, "maximum": 100}),
    "nullable": record(note={"type": ["string", "null"], "maxLength": 10}, done=BOOLEAN),
    "optional members": {"type": "object", "properties": {"a": INTEGER, "b": BOOLEAN, "c": SHORT}},
    "dictionary": {"type": "object", "additionalProperties": BOOLEAN, "maxProperties": 3},
    "keys by pattern": {
        "type": "object",
        "patternProperties": {"^[a-z]{2,6}$": INTEGER},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 3,
    },
    "allOf": {
        "$defs": {"Named": record(name=SHORT)},
        "allOf": [{"$ref": "#/$defs/Named"}, record(year={"type": "integer", "minimum": 0})],
    },
    "constants": record(version={"const": 2}, value={"enum": [None, 1.5, "é\n", [1], {"a": 1}]}),
    "other scripts": record(名前={"type": "string", "pattern": "^[ぁ-ん]{1,5}$"}),
    "addresses": record(
        ip={"type": "string", "format": "ipv4"}, mail={"type": "string", "format": "email"}
    ),
}
