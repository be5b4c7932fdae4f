"""A schema gets the verdicts that jsonschema gives, and none can keep a check running."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.heavy_requests import doubling
from votive import ConfigError, Structured
from votive.support import json_schema
from votive.support.json_schema import SchemaValidator

# Python's `re` would need centuries for either.
SLOW = {r"^(\w+\s?)*$": "word " * 30 + "!", "^(a|aa)+$": "a" * 90 + "!"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(json_schema, "_PATTERN_SECONDS", 0.05)


@pytest.mark.parametrize(
    "schema",
    [
        {"pattern": r"^(?!\.)[a-z.]+@\w{2,}$"},
        {"uniqueItems": True},
        {"uniqueItems": False},
        {"patternProperties": {"^x": {"type": "integer"}}, "additionalProperties": False},
        {"properties": {"x": {}}, "additionalProperties": {"type": "string"}},
        {"allOf": [{"properties": {"x": {}}}], "unevaluatedProperties": False},
        {"type": ["array", "integer"], "items": {"$ref": "#"}},
        {"anyOf": [{"type": "integer"}, {"items": {"$ref": "#/anyOf/0"}}]},
    ],
)
def test_the_verdicts_are_jsonschemas(schema):
    values = ["a@bc", ".a@bc", 1, [1, 1.0], [1, True], [[0], [False]], [[1], [1]], ["1", 1]]
    values += [[{"a": 1, "b": 2}, {"b": 2, "a": 1}], {"x": 1}, {"x": "1"}, {"y": "1"}, {"y": 1}]
    validator = SchemaValidator(schema)
    validator.check_schema()
    expected = list(map(Draft202012Validator(schema).is_valid, values))
    assert list(map(validator.is_valid, values)) == expected


@pytest.mark.parametrize(("pattern", "text"), SLOW.items())
def test_a_pattern_that_backtracks_ends_wherever_it_stands(pattern, text):
    keys = {"patternProperties": {pattern: {}}}
    for schema, value in [
        ({"pattern": pattern}, text),
        ({"propertyNames": {"pattern": pattern}}, {text: 1}),
        ({"additionalProperties": False, **keys}, {text: 1}),
        ({"unevaluatedProperties": False, **keys, "required": ["b"]}, {text: 1}),
        ({"items": {"$schema": DRAFT_7, "pattern": pattern}}, [text]),
        ({"$schema": DRAFT_7, "items": {"$ref": "#"}, "pattern": pattern}, [text]),
    ]:
        assert not SchemaValidator(schema).is_valid(value)
    answer = Structured({"type": "object", "properties": {"a": {"pattern": pattern}}})
    assert answer.read(f'{{"a": "{text}"}}') is None
    assert answer.read('{"a": "aa"}') == {"a": "aa"}


def test_references_that_double_the_work_at_each_level_still_give_the_right_verdict():
    assert Structured(doubling(60)).read("{}") == {}
    assert not SchemaValidator(doubling(60)).is_valid(1)
    branch = {"type": "array", "items": {"$ref": "#"}}
    union = SchemaValidator({"anyOf": [branch | {"minItems": 2}, branch, {"type": "integer"}]})
    for leaf, fits in (("1", True), ("null", False)):
        assert union.is_valid(json.loads("[" * 40 + leaf + "]" * 40)) is fits


def test_work_that_still_doubles_meets_the_time_limit(monkeypatch):
    monkeypatch.setattr(json_schema, "_SECONDS", 0.1)
    schema = doubling(60) | {"unevaluatedProperties": False}
    assert not SchemaValidator(schema).is_valid({})


def test_a_reference_to_itself_makes_a_reply_unreadable():
    assert Structured({"anyOf": [{"$ref": "#"}]}).read('{"a": 1}') is None


def test_many_objects_are_checked_for_repeats_within_the_time_limit():
    items = [{"id": number} for number in range(20_000)]
    assert SchemaValidator({"uniqueItems": True}).is_valid(items)
    assert not SchemaValidator({"uniqueItems": True}).is_valid([*items, {"id": 0}])


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "string", "description": "a" * 1_000_000}, "1,000,000 characters"),
        ({"type": "string", "pattern": "((a{999}){999}){999}"}, "repeats written out"),
        ({"type": "string", "pattern": "(" * 40 + "a" + ")+" * 40}, "repeats written out"),
        ({"type": "string", "pattern": "(a{999}(?#()){999}"}, "no such kind of group"),
        ({"type": "string", "pattern": "a" * 1001}, "1,000 characters"),
        ({"type": "object", "patternProperties": {"(": {}}}, "cannot be used"),
    ],
)
def test_a_schema_past_a_limit_is_refused_with_that_limit(schema, message):
    with pytest.raises(ConfigError, match=message):
        Structured(schema)


def test_what_schema_libraries_write_is_within_the_limits():
    uuid = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
    for pattern in (uuid, r"^\p{L}{1,5000}$", r"^(?<year>\d{4})$", r"(?i)^[(\]]x$"):
        Structured({"type": "string", "pattern": pattern})


def test_endless_recursion_is_an_ordinary_exception_from_any_depth(monkeypatch):
    monkeypatch.setattr("votive.support.json_schema._SECONDS", 60)  # the time limit must not end it
    validator = SchemaValidator({"oneOf": [{}, {"$ref": "#"}]})

    def check(depth):
        return check(depth - 1) if depth else validator.is_valid(1)

    for depth in range(16):
        with pytest.raises(RecursionError):
            check(depth)
