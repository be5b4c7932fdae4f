import pytest

from tests.support.mixes import REASONS, call, tool
from votive import Question, Text
from votive.answers.reader import Reader


def not_compared(name, value, schema="string", about=""):
    reader = Reader(Question("Go.", tools=[tool("act", about, **{name: schema})]), Text())
    with pytest.raises(StopIteration) as end:
        next(reader.read([call("act", **{name: value})]))
    return reader.not_compared(end.value.value[0]) == (f"act.{name}",)


def agree(name, first, second, schema="string", about=""):
    reader = Reader(Question("Go.", tools=[tool("act", about, **{name: schema})]), Text())
    with pytest.raises(StopIteration) as end:
        next(reader.read([call("act", **{name: value}) for value in (first, second)]))
    one, other = end.value.value
    assert one.choice is not None
    return one.choice == other.choice


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("reason", reason) for reason in REASONS[::7]),
        ("reason", "damaged"),
        ("reasonForRefund", "Item(s) broken; customer wants $20 back (see photo)."),
        ("reason", "商品が破損していました"),
        ("reasoning", "Two ladders at 120 each, so the total = 240."),
        ("summary", "The user can't log in after the update - urgent."),
        ("summary", "Select All does nothing when opened from the menu."),
        ("summary", "Crash in parse() when the list is empty."),
        ("search_query", "weather in Paris today"),
        ("query", "import duties on wine"),
        ("query", "how to kill a process"),
        ("email_body", "Hi Ann,\n\nThanks for your note.\n- one ladder\n\nBest,\nBo"),
        ("subject", "Your refund"),
        ("motivo", "el paquete llegó roto y el cliente quiere su dinero"),
    ],
)
def test_free_text_is_left_out_and_named(name, value):
    assert not_compared(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("query", "SELECT * FROM orders"),
        ("query", "select name from users where age is not null"),
        ("query", "delete from orders"),
        ("query", "drop table users"),
        ("query", "-- tidy up\ndelete from orders"),
        ("query", "MATCH (n) DETACH DELETE n"),
        ("query", "status:open assignee:bo"),
        ("query", "{ user(id: 1) { name } }"),
        ("query", "ORD-1234"),
        ("input", "rm -rf build and dist and all the rest"),
        ("input", "git push origin main topic other more"),
        ("text", "cat notes | mail bo"),
        ("text", "sudo reboot now"),
        ("content", "def f():\n    return 1"),
        ("content", "x = 1"),
        ("note", "DROP TABLE users;"),
        ("note", "rm -rf /"),
        ("command", "make the thing build with all of its parts"),
        ("sql_query", "vacuum the whole of it please and thanks"),
        ("path", "my files/all of the old tax returns from before"),
        ("message", "https://example.com/a"),
        ("message", "bo@example.com"),
        ("reason", "wrong_item"),
        ("reason_code", "damaged"),
        ("city", "New York"),
        ("subject", "Maths"),
        ("ship_to", "221B Baker Street, Marylebone, London NW1 6XE, United Kingdom"),
        ("title", "The Curious Incident of the Dog in the Night-Time"),
        ("answer", "the mill was built by a farmer from the next valley"),
        ("due", "on the first day of the next month"),
    ],
)
def test_ids_names_and_code_are_compared(name, value):
    assert not not_compared(name, value)


@pytest.mark.parametrize(
    "schema", [{"enum": ["arrived damaged"]}, {"pattern": "^arr"}, {"format": "custom"}]
)
def test_a_constrained_string_is_compared_whatever_its_name(schema):
    assert not not_compared("reason", "arrived damaged", {"type": "string"} | schema)


def test_descriptions_tell_code_from_wording():
    assert not not_compared("query", "vacuum orders", about="Run a statement on PostgreSQL.")
    assert not not_compared("query", "vacuum orders", {"description": "A SQL statement"})
    assert not_compared("reason", "it is slow", about="Run a statement on PostgreSQL.")
    assert not_compared("grund", "kaputt", {"type": "string", "description": "Free text."})


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("https://example.com/pay", "https://example.net/pay"),
        ("example.com", "example.net"),
        ("ann@example.com", "bo@example.com"),
        ("/srv/a", "/srv/b"),
        (r"C:\old", r"C:\new"),
    ],
)
def test_addresses_inside_free_text_must_agree(one, other):
    assert agree("message", f"Please use {one}.", f"Go to ({one}) today")
    assert not agree("message", f"Please use {one}.", f"Please use {other}.")
    assert not agree("message", f"Please use {one}.", "Please use it.")


@pytest.mark.parametrize(
    ("name", "more", "unordered"),
    [
        ("tags", {}, True),
        ("order_ids", {}, True),
        ("crew", {"uniqueItems": True}, True),
        ("crew", {"description": "In any order."}, True),
        ("sides", {"items": {"enum": ["a", "b"]}}, True),
        ("moves", {"items": {"enum": ["a", "b"]}}, False),
        ("ranked_ids", {"uniqueItems": True}, False),
        ("names", {"description": "Sorted by age."}, False),
        ("steps", {}, False),
        ("args", {}, False),
        ("words", {}, False),
    ],
)
def test_order_counts_unless_the_schema_shows_a_set(name, more, unordered):
    assert agree(name, ["a", "b"], ["b", "a"], {"type": "array"} | more) is unordered


def test_repeats_count_in_an_unordered_list():
    assert not agree("items", ["a", "a", "b"], ["a", "b", "b"], "array")
